"""The forecasters that learn nothing, against statsforecast and statsmodels."""

import numpy as np
import pytest
from statsforecast import models as reference
from statsmodels.tsa.seasonal import seasonal_decompose

from pg_automl.models.forecasters.baseline import Naive, SeasonalNaive
from pg_automl.models.forecasters.theta import ALPHAS, Theta, ThetaFit
from pg_automl.models.windows import Windows, every_step
from tests.support.series import seasonal

HORIZON = 18
STEPS = every_step(1, HORIZON)


def windows(values, season=1):
    return Windows(np.array(values, float, ndmin=2), season, usual_scale=1.0)


def forecast_of(model, values):
    return model.forecast(y=values, h=HORIZON)["mean"]


def test_the_naive_forecasts_are_those_of_statsforecast():
    values = seasonal(61)
    last = Naive(HORIZON).predict(windows(values))[0]
    np.testing.assert_allclose(last, forecast_of(reference.Naive(), values), rtol=1e-6)
    repeated = SeasonalNaive(HORIZON).predict(windows(values, 12))[0]
    expected = forecast_of(reference.SeasonalNaive(12), values)
    np.testing.assert_allclose(repeated, expected, rtol=1e-6)


def test_a_gap_is_bridged_from_the_season_before_and_else_by_the_last_value():
    values = [np.nan, 2, 3, np.nan, np.nan, 6]
    assert SeasonalNaive(3).predict(windows(values, 3)).tolist() == [[6, 2, 6]]


@pytest.mark.parametrize("alpha", ALPHAS)
def test_the_levels_are_those_of_simple_exponential_smoothing(alpha):
    values = seasonal(80, noise=5)
    expected = forecast_of(reference.SimpleExponentialSmoothing(alpha), values)
    found = ThetaFit(windows(values)).smoothed(alpha, STEPS)[0]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("season", [7, 12])
def test_seasons_that_add_are_those_of_classical_decomposition(season):
    values = seasonal(66, season) - 110
    indices = seasonal_decompose(values, period=season).seasonal
    coming = indices[-season:][np.arange(HORIZON) % season]
    found = ThetaFit(windows(values, season)).smoothed(1.0, STEPS)[0]
    np.testing.assert_allclose(found, values[-1] - indices[-1] + coming)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("season", [1, 12])
def test_theta_is_close_to_that_of_statsforecast(season, seed):
    """That one tunes its smoothing freely, where ours chooses among a few values."""
    drift = np.random.default_rng(seed).normal(0, 1, 120).cumsum()
    values = drift + (seasonal(120, seed=seed) if season > 1 else 100 + 0.5 * np.arange(120))
    expected = forecast_of(reference.Theta(season_length=season), values)
    np.testing.assert_allclose(Theta(HORIZON).predict(windows(values, season))[0], expected, 0.01)


def test_theta_reads_a_short_series_as_if_the_window_were_no_longer():
    values = seasonal(50)
    padded = np.concatenate([np.full(31, np.nan), values])
    short, long = (Theta(HORIZON).predict(windows(each, 12)) for each in (values, padded))
    np.testing.assert_allclose(long, short)
