"""`automl_promote`, `automl_rollback`, and a serving table's history."""

import pytest

from pg_automl.client import AutoML
from pg_automl.database.lifecycle.history import KEPT_MODELS
from tests.support.searches import search
from tests.support.sql import call, evaluate, fit, notices, refused, rows, tables, value

LINEAR = {"family": "linear", "automl_params": "R=3, skip_last=1"}


@pytest.fixture
def db(db):
    """`good` has learnt `base`, and `bad` the opposite."""
    db.execute("CREATE VIEW opposite AS SELECT id, x1, x2, NOT y AS y FROM base")
    fit(db, "base", "good", **LINEAR)
    fit(db, "opposite", "bad", objective="accuracy", **LINEAR)
    return db


def promote(db, model, test="base", live="live", **more):
    return call(db, "automl_promote", model, live, test, **more)[0]


def origin(db):
    return value(db, "SELECT published_from FROM live").removeprefix("public.")


def test_only_a_better_model_is_published(db):
    good, bad = evaluate(db, "good"), evaluate(db, "bad")
    assert promote(db, "bad") == (True, "accuracy", bad["accuracy"], None)
    gain = bad["loss"] - good["loss"]
    assert not promote(db, "good", min_gain=gain * 1.01).promoted
    assert origin(db) == "bad"
    verdict = promote(db, "good", min_gain=gain * 0.99)
    assert verdict == (True, "log_loss", pytest.approx(good["loss"]), pytest.approx(bad["loss"]))
    assert promote(db, "bad") == (False, "accuracy", bad["accuracy"], good["accuracy"])
    assert not promote(db, "good").promoted, "a tie changes nothing"
    assert (origin(db), evaluate(db, "live")) == ("good", good)
    assert promote(db, "bad", "opposite", metric="Recall:true").promoted
    assert promote(db, "good", "opposite", metric="acc", min_gain=-2).promoted


def test_numbers_are_compared_in_their_own_units(db):
    """The wide fit's loss is the smaller, being divided by a larger variance."""
    db.execute("CREATE VIEW wide AS SELECT id, x1, x2, y + 1000 * sin(id) AS y FROM sums")
    search(db, "narrow", source="sums")
    fit(db, "wide", "spread", **LINEAR)
    assert evaluate(db, "spread", "sums")["loss"] < evaluate(db, "narrow", "sums")["loss"]
    assert promote(db, "narrow", "sums").promoted
    assert promote(db, "spread", "sums")[:2] == (False, "rmse")


def test_a_class_that_the_incumbent_lacks_counts_against_it(db):
    labels = {"two": "y::text", "three": "CASE WHEN x1 > 0.5 THEN 'new' ELSE y::text END"}
    for name, label in labels.items():
        db.execute(f"CREATE VIEW {name}_rows AS SELECT id, x1, x2, {label} AS y FROM base")
        fit(db, f"{name}_rows", name, **LINEAR)
        verdict = promote(db, name, f"{name}_rows")
    assert verdict[:2] == (True, "accuracy")


def test_a_forecast_is_backtested(db):
    db.execute("CREATE VIEW meter AS SELECT t, sin(t / 3.0) AS kw FROM generate_series(1, 300) t")
    db.execute("CREATE VIEW earlier AS SELECT * FROM meter WHERE t <= 260")
    for method, promoted in (("last", True), ("linear_map", True), ("last", False)):
        shape = {"task": "forecast", "time_col": "t", "horizon": 4, "family": "baseline"}
        grid = {"method": method}
        fit(db, "earlier", "ahead", target="kw", model_params_grid=grid, replace=True, **shape)
        assert promote(db, "ahead", "meter", metric="MASE")[:2] == (promoted, "mase")
    assert not promote(db, "ahead", "meter").promoted
    worse = promote(db, "ahead", "meter", metric="wape")
    assert not worse.promoted and worse.candidate > worse.incumbent
    listed = "SELECT task, family FROM automl_models WHERE model_table = 'live'"
    assert rows(db, listed) == [("forecast", "baseline")]


def test_what_cannot_be_judged_is_not_published(db):
    db.execute("CREATE VIEW one_class AS SELECT * FROM base WHERE y")
    with refused(db, "22000", "auc has no value", "one_class"):
        promote(db, "good", "one_class", metric="auc")
    promote(db, "bad")
    with refused(db, "22023", "unknown metric", '"accuracy"'):
        promote(db, "good", metric="acuracy")
    with refused(db, "22023", "gives no 'rmse'"):
        promote(db, "good", metric="rmse")
    with refused(db, "22023", "finite"):
        promote(db, "good", min_gain="NaN")
    with refused(db, "42804", "not made by automl_publish"):
        promote(db, "good", live="bad")
    fit(db, "sums", "number", **LINEAR)
    with refused(db, "42804", "could not use this model"):
        promote(db, "number", "sums")
    assert origin(db) == "bad"
    db.execute("UPDATE live SET model_weights = 'damaged'")
    assert promote(db, "good")[::3] == (True, None)


def test_rollback_steps_back_through_the_history(db):
    db.execute("SELECT automl_publish('good', 'live')")
    first = rows(db, "TABLE live")
    with refused(db, "55000", "no earlier model"):
        db.execute("SELECT automl_rollback('live')")
    with refused(db, "42804", "not made by automl_publish"):
        db.execute("SELECT automl_rollback('good')")
    with db.transaction():
        db.execute("SELECT automl_publish('bad', 'live'), automl_publish('good', 'live', 1)")
    db.execute("SELECT automl_drop('bad')")
    with notices(db) as said:
        db.execute("SELECT automl_rollback('live')")
    assert (origin(db), "from public.bad" in said[0]) == ("bad", True)
    assert evaluate(db, "live")["accuracy"] < 0.5
    db.execute("SELECT automl_rollback('live')")
    assert rows(db, "TABLE live") == first
    with refused(db, "55000", "no earlier model"):
        db.execute("SELECT automl_rollback('live')")
    kept = "SELECT published_from, rolled_back FROM live_history ORDER BY version"
    assert rows(db, kept) == [("public.good", True), ("public.bad", True)]
    db.execute("SELECT automl_drop('live'), automl_drop('good')")
    assert tables(db) == {"base"}


def test_a_history_keeps_so_many_weights(db):
    for _ in range(KEPT_MODELS + 3):
        db.execute("SELECT automl_publish('good', 'live', force => true)")
    counts = "SELECT count(*), count(model_weights) AS whole FROM live_history"
    assert rows(db, counts) == [(KEPT_MODELS + 2, KEPT_MODELS)]
    for _ in range(KEPT_MODELS):
        db.execute("SELECT automl_rollback('live')")
    with refused(db, "55000", "no longer kept"):
        db.execute("SELECT automl_rollback('live')")


def test_a_publication_that_cannot_be_recorded_is_refused(db, login):
    db.execute("SELECT automl_publish('bad', 'live')")
    deputy = login("automl_user")
    db.execute(f"GRANT SELECT ON good TO PUBLIC; GRANT ALL ON live TO {deputy.info.user}")
    for attempt in ("publish('good', 'live', force => true)", "promote('good', 'live', 'base')"):
        with refused(db, "42501", "would be lost", "live_history"):
            deputy.execute(f"SELECT automl_{attempt}")
    assert origin(db) == "bad"
    db.execute(f"GRANT SELECT, INSERT, UPDATE ON live_history TO {deputy.info.user}")
    deputy.execute("SELECT automl_publish('good', 'live')")
    db.execute("SELECT automl_rollback('live')")
    assert origin(db) == "bad"
    db.execute("DROP TABLE live_history; CREATE TABLE live_history AS SELECT 1 AS mine")
    with refused(db, "42P07", "is another table"):
        db.execute("SELECT automl_publish('good', 'live')")


def test_from_python_with_a_serving_table_of_the_first_release(db, dsn):
    with AutoML(dsn) as automl:
        assert automl.promote("bad", "live", "base").incumbent is None
        db.execute("ALTER TABLE live DROP source_table, DROP objective, DROP score")
        assert automl.promote("good", "live", "base", metric="auc", min_gain=0.5).promoted
        automl.rollback("live")
        listed = {model.model_table: model.published_from for model in automl.models()}
    assert listed == {"bad": None, "good": None, "live": "public.bad"}
