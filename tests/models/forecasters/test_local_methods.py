"""The methods that fit each window by itself, against statsforecast and statsmodels."""

import numpy as np
import pytest
from statsforecast import models as reference
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.seasonal import seasonal_decompose

from pg_automl.models.forecasters.regression import KnownFeatures, feature_effects
from pg_automl.models.forecasters.slow_movers import tsb
from pg_automl.models.forecasters.smoothing import DAMPING, HoltWinters, smooth
from pg_automl.models.forecasters.theta import ALPHAS, ThetaFit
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
    last = windows(values).seasonal_naive(STEPS)[0]
    np.testing.assert_allclose(last, forecast_of(reference.Naive(), values), rtol=1e-6)
    repeated = windows(values, 12).seasonal_naive(STEPS)[0]
    expected = forecast_of(reference.SeasonalNaive(12), values)
    np.testing.assert_allclose(repeated, expected, rtol=1e-6)


def test_a_gap_is_bridged_from_the_season_before_and_else_by_the_last_value():
    values = [np.nan, 2, 3, np.nan, np.nan, 6]
    assert windows(values, 3).seasonal_naive(every_step(1, 3)).tolist() == [[6, 2, 6]]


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
    np.testing.assert_allclose(ThetaFit(windows(values, season)).forecast(STEPS)[0], expected, 0.01)


def test_theta_reads_a_short_series_as_if_the_window_were_no_longer():
    values = seasonal(50)
    padded = np.concatenate([np.full(31, np.nan), values])
    short, long = (ThetaFit(windows(each, 12)).forecast(STEPS) for each in (values, padded))
    np.testing.assert_allclose(long, short)


def test_the_recursion_of_exponential_smoothing_is_that_of_statsmodels():
    values = seasonal(72, noise=3)
    indices = 20 * np.sin(2 * np.pi * np.arange(12) / 12)
    alpha, beta, gamma = settings = np.array([[0.3], [0.05], [0.2]])
    states = HoltWinters(
        values[None], np.array([100.0]), indices[None], *settings, np.zeros((1, 1))
    )
    model = ETSModel(
        values,
        trend="add",
        damped_trend=True,
        seasonal="add",
        seasonal_periods=12,
        initialization_method="known",
        initial_level=100.0,
        initial_trend=0.0,
        initial_seasonal=indices,
    )
    expected = model.smooth([*alpha, *beta, *gamma, DAMPING])
    np.testing.assert_allclose(states.squares[0, 0], expected.sse)
    found = sum(states.forecast(STEPS, np.ones((1, 1))))[0]
    np.testing.assert_allclose(found, expected.forecast(HORIZON))


def test_exponential_smoothing_errs_about_as_little_as_statsforecasts():
    """That one is told the true form of the season, and tunes its smoothing freely."""
    series = [seasonal(96 + HORIZON, noise=4, seed=seed) for seed in range(6)]
    past, actual = np.hsplit(np.array(series), [96])
    ours = smooth(windows(past, 12), every_step(len(past), HORIZON)).forecast
    theirs = [forecast_of(reference.AutoETS(12, "ZZA"), values) for values in past]
    assert np.abs(ours - actual).mean() < 1.15 * np.abs(theirs - actual).mean()


def test_a_slow_mover_is_forecast_as_by_statsforecasts_tsb():
    """That one starts from the first sale and ours from the mean, which is forgotten by the end."""
    random = np.random.default_rng(0)
    values = (random.random((3, 600)) < 0.25) * random.integers(1, 9, (3, 600)).astype(float)
    expected = [forecast_of(reference.TSB(0.1, 0.1), own)[0] for own in values]
    np.testing.assert_allclose(tsb(values), expected, rtol=1e-4)
    np.testing.assert_array_equal(tsb(np.array([[0.0, 0.0], [np.nan, np.nan]])), [0, np.nan])


def test_the_effects_of_a_number_and_a_category_are_found_beside_a_season():
    random = np.random.default_rng(0)
    price = random.random(400)
    shelf = random.integers(3, size=400).astype(float)
    values = seasonal(400) - 30 * price + 12 * (shelf == 1)
    ahead = np.array([[[0.2, 0.7, 0.2], [0, 0, 1]]])
    features = KnownFeatures(np.array([[price, shelf]]), ahead, (False, True))
    plain, dear, shown = feature_effects(values[None], 12, features)[1].sum(0)[0]
    assert (dear - plain, shown - plain) == pytest.approx((-15, 12), rel=0.08)


def test_each_window_has_its_own_season_and_scale():
    noise = np.random.default_rng(0).normal(size=300)
    values = np.array([seasonal(300, 7), 1000 * seasonal(300, 30), noise, noise.cumsum()])
    found = Windows(values, 7, 1.0, cycles=(7, 30))
    assert found.own_seasons.tolist() == [7, 30, 1, 1]
    assert found.scale[2:] == pytest.approx([1.13, 0.8], rel=0.15)
    assert 1000 < found.scale[1] < Windows(values, 7, 1.0).scale[1] / 2
