"""A database that an earlier release filled is upgraded in place, and loses nothing."""

import contextlib
import functools

import psycopg
import pytest

from pg_automl import __version__
from pg_automl.admin.release import python_literal
from pg_automl.client import AutoML
from pg_automl.training.predictor import Predictor
from tests.database.durable.make_stored import (
    ALLOWED,
    EXAMPLES,
    FOLDER,
    MODELS,
    MODULE,
    SEARCHES,
    STOPPED_EXAMPLES,
)
from tests.support.madlib import COMPILE, FIT, Script
from tests.support.searches import run, state, wait
from tests.support.sql import call, refused, rows, value

RELEASES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
RELEASES = [name for name in RELEASES if name != __version__]
VIEWS = """
CREATE VIEW scored AS SELECT id, automl_predict_label('serving', s) AS y FROM samples s;
CREATE VIEW figures AS SELECT * FROM automl_evaluate('classes', 'samples');
CREATE VIEW watched AS SELECT * FROM automl_progress;
"""
OWN_RIGHTS = """
REVOKE SELECT ON automl_progress FROM automl_user;
REVOKE EXECUTE ON FUNCTION automl_drop FROM automl_user;
GRANT EXECUTE ON FUNCTION automl_stop TO PUBLIC;
"""


@contextlib.contextmanager
def upgraded_from(version, sandbox, new_database):
    """The release's own extension and tables, with a user's views on them, after the update."""
    folder = FOLDER / version
    extensions = sandbox.installation.own_extensions(sandbox.server.tree)
    script = (folder / "extension.sql").read_text().replace("@library@", python_literal("/gone"))
    (extensions / f"pg_automl--{version}.sql").write_text(script)
    with new_database(with_extension=False) as dsn, psycopg.connect(dsn, autocommit=True) as db:
        # One transaction, or the runner would start the queued job under the old extension.
        with db.transaction():
            db.execute(f"CREATE EXTENSION pg_automl VERSION '{version}' CASCADE")
            db.execute((folder / "tables.sql").read_text())
            db.execute("SET search_path = stored, public")
            db.execute(VIEWS + OWN_RIGHTS)
            db.execute("ALTER EXTENSION pg_automl UPDATE")
        yield db


@pytest.fixture(scope="module")
def database_of(sandbox, new_database):
    """Gives the upgraded database of a release, which all tests share."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda version: stack.enter_context(upgraded_from(version, sandbox, new_database))
        )


@pytest.fixture(params=RELEASES)
def upgraded(request, database_of):
    return database_of(request.param)


@pytest.fixture
def first_release(database_of):
    return database_of("0.1.0")


@pytest.fixture(params=RELEASES[1:])
def later_release(request, database_of):
    """A database that has `EXAMPLES` too."""
    return database_of(request.param)


def predictions(db, table):
    found = rows(db, f"SELECT * FROM {table} ORDER BY id")
    assert len(found) == 48
    return found


def holds_floats(cell):
    return type(cell) in (float, dict) or (type(cell) is list and type(cell[0]) is float)


def about(recorded, tolerance):
    def near(v):
        return pytest.approx(v, rel=tolerance, abs=tolerance) if holds_floats(v) else v

    return [tuple(map(near, row)) for row in recorded]


def routines(db):
    query = """SELECT pg_describe_object(classid, objid, 0) FROM pg_depend WHERE deptype = 'e'
        AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_automl')"""
    return set(rows(db, query))


def test_the_updated_extension_is_like_a_new_one(upgraded, db):
    assert routines(upgraded) == routines(db)


def test_it_has_a_new_ones_rights_and_the_administrators_changes(upgraded, db):
    query = """
        SELECT pg_describe_object(classid, objid, 0), grantee, privilege_type
        FROM (SELECT tableoid, oid, COALESCE(proacl, acldefault('f', proowner)) FROM pg_proc
              UNION ALL SELECT tableoid, oid, relacl FROM pg_class) o(catalog, oid, acl)
        JOIN pg_depend ON classid = catalog AND objid = oid AND deptype = 'e', aclexplode(acl)"""
    db.execute(OWN_RIGHTS)
    assert set(rows(upgraded, query)) == set(rows(db, query))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_predicts_the_same(upgraded, model):
    upgraded.execute(f"SELECT automl_predict('{model}', 'samples', '{model}_now')")
    recorded = predictions(upgraded, f"{model}_predicted")
    found = predictions(upgraded, f"{model}_now")
    if model in ("classes", "numbers"):
        # Rows 7, 9 and 47 have a far value, which 0.2.0 took for the median.
        recorded = [row for row in recorded if row[0] not in (7, 9, 47)]
        found = [row for row in found if row[0] not in (7, 9, 47)]
    assert found == about(recorded, 1e-4)


def test_views_keep_working(upgraded):
    recorded = rows(upgraded, "SELECT id, y FROM classes_predicted ORDER BY id")
    assert rows(upgraded, "TABLE scored ORDER BY id") == recorded
    assert value(upgraded, "SELECT value FROM figures WHERE metric = 'accuracy'") > 0.5


@pytest.mark.parametrize("model", SEARCHES)
def test_a_stopped_search_keeps_its_trials_and_best_model_and_sweeps_again(upgraded, model):
    stopped = f"{model}_stopped"
    trials = f"SELECT mst_key, params, iterations, score FROM {stopped}_info ORDER BY 1"
    best = f"SELECT mst_key, md5(model_weights) FROM {stopped} WHERE is_best"
    before = rows(upgraded, trials)
    (old_best,) = rows(upgraded, best)
    score = f"SELECT score FROM {stopped}_info WHERE is_best"
    old_score = value(upgraded, score)
    assert state(upgraded, stopped) == "stopped"

    run(upgraded, stopped, max_seconds=0)
    assert value(upgraded, score) <= old_score

    run(upgraded, stopped)
    assert rows(upgraded, trials)[: len(before)] == before
    assert old_best in rows(upgraded, f"SELECT mst_key, md5(model_weights) FROM {stopped}")
    (winner,) = rows(upgraded, f"SELECT * FROM {stopped}_info WHERE is_best")
    assert rows(upgraded, best)[0].mst_key == winner.mst_key > before[-1].mst_key
    assert value(upgraded, f"SELECT sum(weight) FROM {stopped}_info") == pytest.approx(1)
    assert not rows(upgraded, f"SELECT FROM {stopped}_info WHERE status IN ('pending', 'running')")
    searched = "SELECT params FROM {}_info WHERE kind = 'trial' AND mst_key > %s ORDER BY mst_key"
    whole_search = rows(upgraded, searched.format(model), 0)
    assert rows(upgraded, searched.format(stopped), before[-1].mst_key) == whole_search
    assert value(upgraded, f"SELECT automl_predict('{stopped}', 'samples', '{stopped}_now')") == 48


def test_the_trials_of_an_earlier_search_can_be_ranked(upgraded):
    shares = rows(upgraded, "SELECT * FROM automl_importance('classes')")
    assert sum(row.importance for row in shares) == pytest.approx(1)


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


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_task_and_family_gives_what_it_gave(later_release, name):
    EXAMPLES[name].apply(later_release, name, f"{name}_now")
    recorded = rows(later_release, f"TABLE {name}_predicted ORDER BY 1, 2")
    assert len(recorded) >= 21
    assert rows(later_release, f"TABLE {name}_now ORDER BY 1, 2") == about(recorded, 1e-3)


@pytest.mark.parametrize("name", ALLOWED)
def test_a_model_that_needs_leave_gives_what_it_gave(later_release, monkeypatch, name):
    monkeypatch.setenv("PG_AUTOML_MODULES", MODULE)
    predictor = Predictor.load(
        value(later_release, f"SELECT model_weights FROM {name} WHERE is_best")
    )
    records = [row._asdict() for row in rows(later_release, f"TABLE {name}_source ORDER BY id")]
    found = [(result["y"],) for result in predictor.predict(records)]
    assert found == about(rows(later_release, f"SELECT y FROM {name}_predicted ORDER BY id"), 1e-3)


@pytest.mark.parametrize("name", STOPPED_EXAMPLES)
def test_a_stopped_search_of_each_task_keeps_its_trials_and_ends(later_release, name):
    stopped = f"{name}_stopped"
    trials = f"SELECT mst_key, params FROM {stopped}_info ORDER BY 1"
    before = rows(later_release, trials)
    run(later_release, stopped)
    assert value(later_release, f"SELECT state FROM {stopped}_summary") == "finished"
    assert rows(later_release, trials)[: len(before)] == before
    EXAMPLES[name].apply(later_release, stopped, f"{stopped}_now")
    count = "SELECT count(*) FROM {}".format
    assert value(later_release, count(f"{stopped}_now")) == value(
        later_release, count(f"{name}_predicted")
    )


def test_a_queued_job_runs(later_release):
    assert wait(later_release, "job") == "finished"
    assert value(later_release, "SELECT automl_predict('job', 'samples', 'job_now')") == 48


def test_a_served_model_rolls_back_and_is_replaced(later_release):
    def serves(model):
        served = "SELECT id, automl_predict_value('live', o) FROM orders o ORDER BY id"
        recorded = rows(later_release, f"SELECT id, amount FROM {model}_predicted ORDER BY id")
        return rows(later_release, served) == about(recorded, 1e-3)

    assert serves("linear")
    call(later_release, "automl_rollback", "live")
    assert serves("trees")
    call(later_release, "automl_publish", "gaussian_process", "live")
    assert serves("gaussian_process")


def test_an_earlier_model_is_explained_and_has_no_drift_on_its_own_rows(later_release):
    explained = "SELECT sum(contribution) FROM orders o, automl_explain('trees', o) WHERE id = 1"
    recorded = value(later_release, "SELECT amount FROM trees_predicted WHERE id = 1")
    assert value(later_release, explained) == pytest.approx(recorded, rel=1e-3)
    drift = call(later_release, "automl_drift", "trees", "orders")
    assert drift and not any(row.drifted for row in drift)


def test_an_earlier_search_has_a_report(first_release):
    with AutoML(f"{first_release.info.dsn} options=-csearch_path=stored") as automl:
        alone, compared = automl.report("classes"), automl.report("classes", "samples")
    assert "The fit did not measure it" in alone and "The confusion matrix" in alone
    assert "on samples" in compared and "when a column is shuffled" in compared


def test_an_earlier_model_gets_what_needs_nothing_more_stored(first_release):
    assert rows(first_release, "SELECT * FROM automl_feature_importance('classes', 'samples')")
    assert (
        0 < value(first_release, "SELECT value FROM figures WHERE metric = 'baseline_accuracy'") < 1
    )
    for asked in (
        "samples s, automl_explain('classes', s)",
        "automl_drift('classes', 'samples')",
        "automl_predict('classes', 'samples', 'never', level => 0.9)",
    ):
        with refused(first_release, "55000", "The earliest models", "Train it again"):
            rows(first_release, f"SELECT * FROM {asked}")
    with refused(first_release, "55000", "Pass a source_table"):
        rows(first_release, "SELECT * FROM automl_feature_importance('classes')")
