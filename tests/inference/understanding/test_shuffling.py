"""`automl_feature_importance`."""

import psycopg
import pytest

from pg_automl.client import AutoML
from tests.support.routes import quick_fit
from tests.support.searches import run
from tests.support.sql import call, evaluate, notices, refused, rows, value


@pytest.mark.parametrize("source", [None, "future"])
def test_columns_rank_as_they_were_made_to(known, known_dsn, source):
    with notices(known) as said:
        found = call(known, "automl_feature_importance", "amounts", source)
    assert [row.feature for row in found] == ["a", "kind", "b", "noise"]
    assert "the change in rmse" in said[-1] and ("held-out" in said[-1]) == (source is None)
    # Shuffling `a` adds twice the variance of 3a to the squared error.
    error = evaluate(known, "amounts", "future")["rmse"]
    assert found[0].importance == pytest.approx((error**2 + 1.5) ** 0.5 - error, rel=0.15)
    assert abs(found[-1].importance) < 0.02 and 0 < found[0].spread < 0.15
    with AutoML(known_dsn) as automl:
        assert list(map(tuple, automl.feature_importance("amounts", source))) == found


def test_a_higher_score_is_lost_too(known):
    for options in ({}, {"metric": "auc", "repeats": 2, "max_rows": 500}):
        found = call(known, "automl_feature_importance", "alarms", "future", options)
        assert found[0].feature == "a" and 0.2 < found[0].importance < 1


def test_a_refit_and_a_durable_search_are_measured_on_held_out_rows(known):
    arguments = {"target": "amount", "features": "noise, a", "automl_method": None}
    quick_fit(known, "past", "later", **arguments, automl_params="R=3, refit=true", run=False)
    run(known, "later")
    assert value(known, "SELECT kind FROM later_info WHERE is_best") == "refit"
    assert call(known, "automl_feature_importance", "later")[0].feature == "a"


def test_a_reader_of_a_published_model_may_ask_everything(known, known_dsn, new_role):
    role = new_role()
    call(known, "automl_publish", "amounts", "live")
    known.execute(f"GRANT SELECT ON live, future TO {role}")
    options = "-c default_transaction_read_only=on"
    with psycopg.connect(known_dsn, user=role, autocommit=True, options=options) as reader:
        assert len(call(reader, "automl_feature_importance", "live")) == 4
        assert len(call(reader, "automl_feature_importance", "live", "future")) == 4
        assert len(call(reader, "automl_drift", "live", "future")) == 4
        query = """SELECT * FROM future f, automl_explain('live', f) e,
            automl_predict_interval('live', f) i WHERE id = 1"""
        assert len(rows(reader, query)) == 5
        for model, source in (("amounts", "future"), ("live", "past")):
            for function in ("automl_drift", "automl_feature_importance"):
                with refused(reader, "42501"):
                    call(reader, function, model, source)
    known.execute(f"DROP OWNED BY {role}")


def test_bad_requests(known):
    other = value(known, "SELECT min(mst_key) FROM amounts WHERE NOT is_best")
    known.execute("CREATE TEMP VIEW blind AS SELECT a, b, noise, kind FROM future")
    known.execute("CREATE TEMP VIEW single AS TABLE future LIMIT 1")
    for sqlstate, text, arguments in [
        ("55000", "Pass a source_table", (None, {"mst_key": other})),
        ("22023", "needs a source_table", (None, {"metric": "mae"})),
        ("22023", "auc", ("future", {"metric": "auc"})),
        ("22023", "JSON object", ("future", "[]")),
        ("42703", "amount", ("blind",)),
        ("22000", "two rows", ("single",)),
    ]:
        with refused(known, sqlstate, text):
            call(known, "automl_feature_importance", "amounts", *arguments)
