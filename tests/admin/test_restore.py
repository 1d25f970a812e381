"""A dump carries models to another database."""

import psycopg

from pg_automl.admin import system
from tests.admin.helpers import create_points, fit, predictions


def test_models_survive_dump_and_restore(sandbox, db, dsn, new_database, tmp_path):
    create_points(db)
    fit(db)
    fit(db, "planned", run=False)
    tools, dump = sandbox.installation, tmp_path / "dump"
    system.run([tools.bindir / "pg_dump", "-Fc", "-f", dump, dsn], env=tools.environment())

    with new_database(with_extension=False) as empty:
        restore = [tools.bindir / "pg_restore", "--exit-on-error", "-d", empty, dump]
        system.run(restore, env=tools.environment())
        with psycopg.connect(empty, autocommit=True) as restored:
            expected = predictions(db)
            assert predictions(restored) == expected
            fit(restored, "again")
            assert predictions(restored, "again") == expected
            restored.execute("CALL automl_run('planned')")
            assert predictions(restored, "planned") == expected
