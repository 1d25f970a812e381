"""A regression's predictions on its training rows add up to about the true total."""

import numpy as np
import pytest

from pg_automl.service.fitting.totals import ratio_of_totals
from tests.support.routes import ROUTES, SIGNAL_NET, bulk, by_onnx, onnx_session, quick_fit
from tests.support.sql import fit, value

TARGETS = {
    "total losses": "CASE WHEN u < 0.02 THEN 100000 ELSE 100 + 100 * x END",
    "log-normal": "exp(2 * x + 1.5 * g)",
    "Pareto": "(1 + x) / (1 - u) ^ 0.9",
    "mostly zero": "CASE WHEN x > 0.6 AND z > 0.6 THEN exp(7 + g / 2) ELSE 0 END",
    "on a log scale": "exp(8 * x * z + g / 4)",
}


def draw(db, target):
    db.execute(f"""
        SELECT setseed(0.3);
        CREATE TABLE base AS SELECT id, x, z, ({TARGETS[target]})::float8 AS y
        FROM (SELECT id, random() AS x, random() AS z, random() AS u,
                     sqrt(-2 * ln(1 - random())) * cos(2 * pi() * random()) AS g
              FROM generate_series(1, 600) id) drawn""")
    return value(db, "SELECT sum(y) FROM base")


@pytest.mark.parametrize("family", ["linear", "trees"])
@pytest.mark.parametrize("target", TARGETS)
def test_predictions_add_up(db, target, family):
    total = draw(db, target)
    fit(db, family=family)
    assert bulk(db, "m", "base").sum() == pytest.approx(total, rel=0.06)


def test_so_do_those_of_a_poor_model_on_every_route(db):
    total = draw(db, "on a log scale")
    quick_fit(db, "base", "m")
    found = [route(db, "m", "base") for route in ROUTES]
    found.append(by_onnx(db, onnx_session(db, "m"), "base"))
    assert np.sum(found, axis=1) == pytest.approx(total, rel=0.06)


def test_signals_too_long_to_sample_are_fitted_all_the_same(db):
    db.execute("""
        CREATE TABLE base AS
        SELECT id, array_fill(id::real, '{20000001}') AS s, 100.0 * (id - 1) AS y
        FROM generate_series(1, 2) id""")
    quick_fit(db, "base", "m", **SIGNAL_NET)
    assert np.isfinite(bulk(db, "m", "base")).sum() == 2


def test_the_luck_of_a_sample_rescales_nothing():
    actual = np.append(np.ones(99), 100)[:, None]
    predicted = np.ones((100, 1))
    assert ratio_of_totals(actual, predicted, np.ones(100), sampled=1) == pytest.approx(1.99)
    assert ratio_of_totals(actual, predicted, np.ones(100), sampled=0.01) == 1
