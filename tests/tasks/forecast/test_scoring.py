"""A forecast's scores and cycles, against scikit-learn and statsforecast's own metrics."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from utilsforecast.losses import mase

from pg_automl.models.windows import Windows
from pg_automl.tasks.forecast import scoring
from pg_automl.tasks.forecast.computing import FACTS
from pg_automl.tasks.forecast.seasons import find_cycle
from tests.support.series import seasonal


def test_the_metrics_are_the_usual_ones():
    values = np.array([seasonal(72, level=level, seed=level) for level in (10, 1000)])
    past, actual = values[:, :60], values[:, 60:].ravel()
    guesses = actual + np.random.default_rng(0).normal(size=24)
    facts = np.zeros(24, FACTS)
    facts["actual"] = actual
    facts["target"] = np.arange(24) // 12
    facts["naive_error"] = Windows(past, 12, 1.0).naive_error.repeat(12)
    errors = scoring.Errors(2)
    for part in (slice(5), slice(5, None)):
        errors.add(facts[part], guesses[part])
    found = errors.by_target()

    columns = actual.reshape(2, 12).T, guesses.reshape(2, 12).T
    for name, metric in (
        ("mse", metrics.mean_squared_error),
        ("rmse", metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
    ):
        np.testing.assert_allclose(found[name], metric(*columns, multioutput="raw_values"))
        assert errors.overall()[name] == pytest.approx(metric(*columns))
    training = pd.DataFrame(
        {"unique_id": np.arange(120) // 60, "ds": np.arange(120) % 60, "y": past.ravel()}
    )
    scored = pd.DataFrame({"unique_id": facts["target"], "y": actual, "ours": guesses})
    np.testing.assert_allclose(found["mase"], mase(scored, ["ours"], 12, training)["ours"])


@pytest.mark.parametrize("season", [5, 17, 60])
def test_a_cycle_is_found_through_a_trend_gaps_and_a_bad_value(season):
    values = seasonal(600, season, noise=5)
    values[::23] = np.nan
    values[301] = 1e6
    assert find_cycle(values[None]) == season


def test_noise_and_random_walks_have_no_cycle():
    noise = np.random.default_rng(0).normal(size=(8, 600))
    assert find_cycle(noise) == find_cycle(noise.cumsum(1)) == 1


def test_a_single_random_walk_seldom_has_a_cycle():
    steps = np.random.default_rng(0).normal(size=(200, 1, 600))
    assert np.mean([find_cycle(walk) > 1 for walk in steps.cumsum(2)]) < 0.02
