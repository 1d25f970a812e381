"""With a time, no run learns from later rows, and the stored model learns from the latest."""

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
