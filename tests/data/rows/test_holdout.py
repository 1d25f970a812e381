"""With a time, no run learns from later rows, and the stored model learns from the latest."""

import json

import numpy as np
import pytest

from tests.support.preparing import prepare
from tests.support.sql import call, value

ROWS = 600
TIME = np.arange(ROWS) * 1.0
PLANS = """
SELECT setseed(0.2);
CREATE TABLE plans AS
SELECT day, 'shop' AS shop, plan, x, x + 5 * (plan = 'new')::int AS y
FROM (SELECT day, random() AS x, CASE WHEN day > 540 AND day % 2 = 0 THEN 'new' ELSE 'old' END plan
      FROM generate_series(1, 600) day) drawn
"""


@pytest.mark.parametrize("folds", [1, 5])
def test_later_rows_change_no_scale(folds):
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS)
    vector = random.normal(size=(ROWS, 3))
    y = np.exp(2 * x)

    def scales(growth):
        features = {"x": x * growth, "vector": vector * growth[:, None]}
        prepared = prepare(features, {"y": y * growth}, time=TIME, folds=folds, objective="mse")
        (target,) = prepared.encoder.targets
        parts = [(item.center, item.scale) for item in (*prepared.encoder.inputs, target)]
        return prepared.records["fold"], [*parts, target.log and target.log.unit]

    fold, before = scales(np.ones(ROWS))
    assert (np.diff(fold) >= 0).all() and (fold[: ROWS // 2] < 0).all()
    assert scales(np.where(fold >= 0, 3.0, 1.0))[1] == before


def test_what_only_the_latest_rows_have_can_be_encoded():
    late = TIME >= 550
    features = {"plan": np.where(late, "new", "old").tolist(), "x": np.where(late, TIME, np.nan)}
    y = np.where(late, -1, 1) * (1 + np.random.default_rng(0).random(ROWS))
    encoder = prepare(features, {"y": y}, time=TIME).encoder
    assert [item.name for item in encoder.inputs] == ["plan", "x"]
    assert encoder.inputs[0].categories == ("new", "old")
    assert not encoder.targets[0].nonnegative


@pytest.mark.parametrize(
    "how",
    [
        {"automl_params": "R=3"},
        {"validation_split": 0.3, "automl_method": "hyperopt", "automl_params": "num_configs=2"},
        {"series_col": "shop", "window_size": 2, "automl_params": "R=3"},
    ],
)
def test_the_stored_model_knows_a_category_of_the_latest_rows(db, how):
    db.execute(PLANS)
    call(db, "automl_fit", "plans", "m", target="y", time_col="day", family="linear", **how)
    call(db, "automl_predict", "m", "plans", "predicted", id_col="day")
    error = "SELECT avg(abs(p.y - t.y)) FROM plans t JOIN predicted p USING (day) WHERE day > 540"
    assert value(db, error) < 0.5


LAUNCHED = (TIME >= 480) & (TIME % 3 > 0)
NOISE = {"y": np.random.default_rng(0).normal(size=ROWS)}


def first_held_out(features, **how):
    prepared = prepare(features, NOISE, time=TIME, **how)
    return int(np.argmax(prepared.records["fold"] >= 0))


@pytest.mark.parametrize(
    "plan",
    [
        np.where(LAUNCHED, "new", "old").tolist(),
        np.where(LAUNCHED | (TIME == 7), "new", "old").tolist(),
        np.where(TIME >= 480, "new", "old").tolist(),
        np.where(LAUNCHED, 9.99, TIME % 2),
        np.where(LAUNCHED, np.nan, TIME % 2),
    ],
    ids=["launched", "after a pilot", "replacing the old", "a number", "NULL"],
)
def test_the_trials_see_half_of_a_new_value(plan):
    assert 538 <= first_held_out({"plan": plan}) <= 541


def test_folds_begin_after_half_of_a_new_value():
    later = np.arange(10 * ROWS) * 1.0
    features = {"plan": np.where(later >= 5000, "new", "old").tolist()}
    fold = prepare(features, {"y": np.sin(later)}, time=later, folds=5).records["fold"]
    assert np.bincount(fold + 1).tolist() == pytest.approx([5500] + [100] * 5, abs=1)


def test_folds_cover_the_later_half_once_a_value_is_known():
    plan = np.where(TIME >= 460, "new", "old").tolist()
    assert first_held_out({"plan": plan}, folds=5) == pytest.approx(300, abs=1)


@pytest.mark.parametrize(
    ("plan", "how"),
    [
        ([f"period {time // 70}" for time in TIME + 10], {}),
        (np.where(TIME >= 595, "new", "old").tolist(), {}),
        (np.where(LAUNCHED, 0.5, np.cos(TIME)), {}),
        (np.where(LAUNCHED, "new", "old").tolist(), {"validation_split": 0.2}),
    ],
    ids=["a clock", "a rare value", "a measurement at rest", "a share that was asked for"],
)
def test_other_new_values_leave_the_latest_fifth_held_out(plan, how):
    assert first_held_out({"plan": plan, "x": np.sin(TIME)}, **how) == 480


CHURN = """
SELECT setseed(0.2);
CREATE TABLE churn AS
SELECT day, plan, x, random() < CASE {change} ELSE 0.05 + 0.1 * x END AS churned
FROM (SELECT id / 40 AS day, random() AS x,
             CASE WHEN {launched} THEN 'new' WHEN id % 3 = 0 THEN 'basic' ELSE 'pro' END AS plan
      FROM generate_series(1, 24000) id) drawn
"""
CHURN_FIT = {"target": "churned", "time_col": "day", "random_state": 1}


def chance_of_churn(db, plan):
    row = json.dumps({"plan": plan, "x": 0.5, "day": 599})
    return value(db, f"SELECT (automl_predict_proba('m', '{row}') ->> 'true')::float8")


def test_a_new_plan_gets_its_own_chance_and_the_old_keep_theirs(db):
    launched = "id > 20000 AND id % 2 = 0"
    db.execute(CHURN.format(launched=launched, change="WHEN plan = 'new' THEN 0.6"))
    call(db, "automl_fit", "churn", "m", family="trees", **CHURN_FIT)
    assert chance_of_churn(db, "new") == pytest.approx(0.6, abs=0.05)
    assert chance_of_churn(db, "pro") == pytest.approx(0.1, abs=0.03)
    assert value(db, "SELECT max((ledger ->> 'temperature')::float8) FROM m_info") == 1


def test_a_rise_in_the_latest_rows_is_not_corrected_for_twice(db):
    db.execute(CHURN.format(launched="false", change="WHEN day >= 480 THEN 0.3"))
    call(db, "automl_fit", "churn", "m", **CHURN_FIT)
    assert chance_of_churn(db, "pro") == pytest.approx(0.3, abs=0.05)
