"""Dropping or misspelling any feature column is an error, for every kind and on every route."""

import random

import pytest

from pg_automl.client import AutoML, AutomlError, Service
from tests.support.pictures import create_bars
from tests.support.routes import SIGNAL_NET, load, quick_fit, records, row_wise
from tests.support.sql import call, refused, rows, value

KINDS = """
CREATE TABLE kinds AS SELECT *, id % 7 AS whole, x > 0.5 AS flag, date '2024-01-01' + id AS day,
    format('Order %s was rather %s this week', id, side) AS review, ARRAY[side, 'tag'] AS tags,
    jsonb_build_object('plan', side) AS extra, ARRAY[x, -x] AS vector
FROM bars;
CREATE TABLE waves AS SELECT id, y, x, ARRAY(SELECT sin(k * y) FROM generate_series(1, 32) k) AS a,
    ARRAY(SELECT cos(k * x) FROM generate_series(1, 32) k) AS b FROM bars;
CREATE TABLE meter AS SELECT id, y, x, sin(id) AS z FROM bars
"""
CALLS = (
    "automl_predict('m', 'changed', 'p')",
    "automl_evaluate('m', 'changed')",
    "automl_drift('m', 'changed')",
    "automl_feature_importance('m', 'changed')",
    "automl_promote('m', 'live', 'changed')",
    "changed c, automl_predict_value('m', c)",
    "changed c, automl_predict_value('m', to_jsonb(c))",
    "changed c, automl_predict_interval('m', c)",
    "changed c, automl_explain('m', to_json(c)::text)",
)


@pytest.fixture
def db(db):
    create_bars(db, count=60)
    db.execute(KINDS)
    return db


def spoilt(db, source, features):
    """Yield each feature's name while the table `changed` lacks it, or has it misspelt."""
    rng = random.Random(0)
    for name in features:
        place = rng.randrange(len(name))
        misspelt = name[:place] + rng.choice("jq") + name[place:]
        for change in (f"DROP {name}", f"RENAME {name} TO {misspelt}"):
            db.execute(f"CREATE TABLE changed AS TABLE {source}; ALTER TABLE changed {change}")
            yield name
            db.execute("DROP TABLE changed")


@pytest.mark.parametrize(("source", "how", "count"), [("kinds", {}, 10), ("waves", SIGNAL_NET, 3)])
def test_on_every_route(db, dsn, sandbox, source, how, count):
    quick_fit(db, source, "m", **how)
    features = value(db, "SELECT independent_varname FROM m_summary")
    assert len(features) == count
    predictor = load(db, "m")
    with AutoML(dsn, Service(socket=sandbox.socket)) as outside:
        for name in spoilt(db, source, features):
            for text in CALLS:
                with refused(db, "42703", f'"{name}"'):
                    db.execute(f"SELECT * FROM {text}")
            with refused(db, "42703", f'"{name}"'):
                quick_fit(db, source, "n", validation_table="changed", **how)
            row = records(db, "changed")[0]
            with pytest.raises(AutomlError, match=f'"{name}"'):
                predictor.predict([row])
            with pytest.raises(AutomlError, match=f'"{name}"'):
                outside.explain("m", row)
            with pytest.raises(AutomlError, match=f'"{name}"'):
                outside.predict("m", "changed")


def test_in_streams(db):
    stream = {"time_col": "id", "features": "x, z", "window_size": 4}
    quick_fit(db, "meter", "m", **stream)
    quick_fit(db, "meter", "ahead", task="forecast", horizon=2, **stream)
    quick_fit(db, "meter", "odd", task="anomaly", target=None, **stream)
    calls = (
        "automl_predict('m', 'changed', 'p')",
        "automl_detect('odd', 'changed', 'p')",
        "automl_forecast('ahead', 'changed', 'p', future_table => 'meter')",
        "automl_forecast('ahead', 'meter', 'p', future_table => 'changed')",
    )
    for name in spoilt(db, "meter", ["x", "z"]):
        for text in calls:
            with refused(db, "42703", f'"{name}"'):
                db.execute(f"SELECT {text}")


def test_madlibs_prediction_takes_the_models_own_names_in_any_order(db):
    quick_fit(db, "meter", "m")
    call(db, "madlib_keras_predict", "m", "meter", "id", "x, z", "straight")
    call(db, "madlib_keras_predict", "m", "meter", "id", "z, x", "swapped")
    assert rows(db, "TABLE swapped ORDER BY id") == rows(db, "TABLE straight ORDER BY id")


def test_a_picture_in_a_row_where_bytea_is_escaped(db):
    quick_fit(db, "bars", "m")
    expected = row_wise(db, "m", "bars")
    db.execute("SET bytea_output = escape")
    assert (row_wise(db, "m", "bars") == expected).all()
