"""A database that an earlier release filled is upgraded in place, and loses nothing."""

import psycopg
import pytest

from pg_automl import __version__
from pg_automl.admin.release import python_literal
from pg_automl.client import AutoML
from tests.database.durable.make_stored import FOLDER, MODELS, SEARCHES
from tests.support.madlib import COMPILE, FIT, Script
from tests.support.searches import run, state
from tests.support.sql import refused, rows, value

RELEASES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
VIEWS = """
CREATE VIEW scored AS SELECT id, automl_predict_label('serving', s) AS y FROM samples s;
CREATE VIEW figures AS SELECT * FROM automl_evaluate('classes', 'samples');
CREATE VIEW watched AS SELECT * FROM automl_progress;
"""


@pytest.fixture(scope="module", params=[name for name in RELEASES if name != __version__])
def upgraded(request, sandbox, new_database):
    """The release's own extension and tables, with a user's views on them, after the update."""
    version, folder = request.param, FOLDER / request.param
    extensions = sandbox.installation.own_extensions(sandbox.server.tree)
    script = (folder / "extension.sql").read_text().replace("@library@", python_literal("/gone"))
    (extensions / f"pg_automl--{version}.sql").write_text(script)
    with new_database(with_extension=False) as dsn, psycopg.connect(dsn, autocommit=True) as db:
        db.execute(f"CREATE EXTENSION pg_automl VERSION '{version}' CASCADE")
        db.execute((folder / "tables.sql").read_text())
        db.execute("SET search_path = stored, public")
        db.execute(VIEWS)
        db.execute("ALTER EXTENSION pg_automl UPDATE")
        yield db


def predictions(db, table):
    found = rows(db, f"SELECT * FROM {table} ORDER BY id")
    assert len(found) == 48
    return found


def about(recorded, tolerance):
    def near(v):
        return pytest.approx(v, rel=tolerance, abs=tolerance) if type(v) in (float, dict) else v

    return [tuple(map(near, row)) for row in recorded]


def routines(db):
    query = """SELECT pg_describe_object(classid, objid, 0) FROM pg_depend WHERE deptype = 'e'
        AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_automl')"""
    return set(rows(db, query))


def test_the_updated_extension_is_like_a_new_one(upgraded, db):
    assert routines(upgraded) == routines(db)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_predicts_the_same(upgraded, model):
    upgraded.execute(f"SELECT automl_predict('{model}', 'samples', '{model}_now')")
    recorded = predictions(upgraded, f"{model}_predicted")
    assert predictions(upgraded, f"{model}_now") == about(recorded, 1e-4)


def test_views_keep_working(upgraded):
    recorded = rows(upgraded, "SELECT id, y FROM classes_predicted ORDER BY id")
    assert rows(upgraded, "TABLE scored ORDER BY id") == recorded
    assert value(upgraded, "SELECT value FROM figures WHERE metric = 'accuracy'") > 0.5


@pytest.mark.parametrize("model", SEARCHES)
def test_a_stopped_search_ends_as_it_would_have(upgraded, model):
    stopped = f"{model}_stopped"
    assert state(upgraded, stopped) == "stopped"
    run(upgraded, stopped)
    # Format 1 holds these signals as float32 near 1,000, so their training follows the processor's
    # rounding: scores differ by 5% between two processors.
    tolerance = 0.15 if model == "pooled" else 1e-3
    trials = "SELECT params, status, iterations, score FROM {}_info"
    trials += " WHERE kind = 'trial' ORDER BY mst_key"
    assert rows(upgraded, trials.format(stopped)) == [
        (*row[:-1], pytest.approx(row.score, rel=tolerance))
        for row in rows(upgraded, trials.format(model))
    ]
    assert value(upgraded, f"SELECT automl_predict('{stopped}', 'samples', '{stopped}_now')") == 48


def test_a_madlib_model_and_its_packed_table(upgraded):
    madlib = Script(upgraded, "public")
    madlib.madlib_keras_predict("keras", "samples", "id", "pair", "keras_now")
    query = "SELECT * FROM {} ORDER BY id, class_value"
    recorded = rows(upgraded, query.format("keras_predicted"))
    assert rows(upgraded, query.format("keras_now")) == about(recorded, 1e-5)

    madlib.madlib_keras_evaluate("keras", "packed", "evaluated_now")
    loss = madlib.row("keras_evaluated")["loss"]
    assert madlib.row("evaluated_now")["loss"] == pytest.approx(loss, rel=1e-5)

    upgraded.execute("SELECT setseed(0.25)")
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 3, warm_start=True)
    assert madlib.row("keras_summary")["training_loss_final"] < loss


def test_an_earlier_search_has_a_report(upgraded):
    with AutoML(f"{upgraded.info.dsn} options=-csearch_path=stored") as automl:
        alone, compared = automl.report("classes"), automl.report("classes", "samples")
    assert "The fit did not measure it" in alone and "The confusion matrix" in alone
    assert "on samples" in compared and "when a column is shuffled" in compared


def test_an_earlier_model_gets_what_needs_nothing_more_stored(upgraded):
    assert rows(upgraded, "SELECT * FROM automl_feature_importance('classes', 'samples')")
    assert 0 < value(upgraded, "SELECT value FROM figures WHERE metric = 'baseline_accuracy'") < 1
    for asked in (
        "samples s, automl_explain('classes', s)",
        "automl_drift('classes', 'samples')",
        "automl_predict('classes', 'samples', 'never', level => 0.9)",
    ):
        with refused(upgraded, "55000", "Release 0.1.0", "Train it again"):
            rows(upgraded, f"SELECT * FROM {asked}")
    with refused(upgraded, "55000", "Pass a source_table"):
        rows(upgraded, "SELECT * FROM automl_feature_importance('classes')")
