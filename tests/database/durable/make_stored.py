"""Record this release's tables and its extension's script, for every later release to open.

python -m tests.database.durable.make_stored
"""

import re
import subprocess
from pathlib import Path

import psycopg

from pg_automl import __version__
from pg_automl.admin.release import Release
from tests.support.madlib import COMPILE, FIT, Script, dense
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import plan, run, search

FOLDER = Path(__file__).parent / "stored"
# Untidy on purpose: a later release may read such columns in another way, and must still give
# these models what they were trained on.
_DATA = """
CREATE SCHEMA stored;
SET search_path = stored, public;
CREATE TABLE samples AS
SELECT id, round(sin(n)::numeric, 2)::float8 AS x, n % 2 = 0 AS even, chr(97 + n % 3) AS batch,
       (n % 5)::text || '.0' AS typed, date '2024-01-01' + n AS day,
       CASE n WHEN 7 THEN 1e6 WHEN 8 THEN 1 ELSE 0 END::float8 AS spike,
       ARRAY[n % 4, CASE n WHEN 9 THEN 1e4 ELSE n % 7 END]::real[] AS pair,
       CASE WHEN sin(n) > 0 THEN 'high' ELSE 'low' END AS y,
       CASE n WHEN 3 THEN 9999 ELSE round(exp(sin(n))::numeric, 2) END::float8 AS amount
FROM generate_series(1, 48) id, LATERAL (SELECT id % 40 AS n) copies;
CREATE TABLE readings AS
SELECT id AS sample, t, round((1000 + x + sin(t * (1 + id % 2)))::numeric, 2)::float8 AS level
FROM samples, generate_series(1, 12) t;
"""
_MLP = {"depth": 1, "width": 4, "activation": "relu", "dropout": 0, "norm": "none"}
_SIGNAL = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t", "features": "x"}
_POOLED = {"preset": "pooled", "conv_width": 2, "conv_depth": 1, "conv_kernel_size": 3}
_POOLED |= {"ff_depth": 0, "ff_width": 4, "param_ff_width": 2, "param_ff_depth": 0}
SEARCHES = {
    "classes": {"exclude": "amount", "model_params_grid": _MLP},
    "numbers": {
        "target": "amount",
        "exclude": "y",
        "model_params_grid": _MLP,
        "automl_params": "R=4, eta=2, refit=true, ensemble=2",
    },
    "pooled": {**_SIGNAL, "model_params_grid": _POOLED},
}
"""Each is stored finished, and as `<name>_stopped`."""
MODELS = SEARCHES | {
    "bank": {**_SIGNAL, "model_params_grid": {"preset": "bank", "bank_filters": 16}}
}


def _record_searches(db):
    for name, own in MODELS.items():
        arguments = {"source": "samples", "automl_params": "R=4, eta=2", "keep_models": 1} | own
        search(db, name, **arguments)
        db.execute(f"SELECT automl_predict('{name}', 'samples', '{name}_predicted')")
        if name in SEARCHES:
            plan(db, f"{name}_stopped", **arguments)
            run(db, f"{name}_stopped", max_seconds=0)
    db.execute("SELECT automl_publish('classes', 'serving')")


def _record_madlib(db):
    madlib = Script(db, "public")
    madlib.training_preprocessor_dl("samples", "packed", "y", "pair", None, 10.0)
    madlib.load_keras_model("library", dense(4, 2, inputs=2))
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 3)
    madlib.madlib_keras_predict("keras", "samples", "id", "pair", "keras_predicted")
    madlib.madlib_keras_evaluate("keras", "packed", "keras_evaluated")


def record(sandbox):
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        db.execute(_DATA)
        _record_searches(db)
        _record_madlib(db)
    installation = sandbox.installation
    command = [installation.bindir / "pg_dump", "--schema=stored", "--no-owner"]
    command += ["--rows-per-insert=1000", sandbox.dsn]
    dump = subprocess.check_output(command, env=installation.environment(), text=True)
    # What is left is plain SQL that any supported server takes.
    dump = re.sub(
        r"^(--|\\|SET |SELECT pg_catalog\.set_config|$).*\n", "", dump, flags=re.MULTILINE
    )
    folder = FOLDER / __version__
    folder.mkdir(parents=True, exist_ok=True)
    heading = "-- Recorded by make_stored.py. Never edit it.\n"
    (folder / "tables.sql").write_text(heading + dump)
    scripts = sorted(Release().sql.glob("*.sql"))
    (folder / "extension.sql").write_text(heading + "\n".join(s.read_text() for s in scripts))


if __name__ == "__main__":
    with temporary_sandbox(segments=2) as private:
        record(private)
