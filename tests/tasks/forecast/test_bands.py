"""Bands and quantiles, against the known distributions of made-up errors."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.migrations.bands import complete_forecast
from pg_automl.tasks.forecast.bands import Bands
from pg_automl.tasks.forecast.uncertainty import describe

HORIZON = 8


def forecasts_of(values, units, levels, steps, counts=False):
    zeros = np.zeros(len(steps))
    return describe(values, units, levels, steps, np.full(len(steps), counts), (zeros, zeros))


def quantile(bands, forecasts, share):
    return forecasts.values + bands.spreads(forecasts) * bands.scaled_quantile(forecasts, share)


def walks(count, seed):
    """Errors of many sizes, which grow with the root of the step and triple on a promotion."""
    random = np.random.default_rng(seed)
    steps = random.integers(1, HORIZON + 1, count)
    units = 10.0 ** random.integers(0, 4, count)
    lifts = np.where(random.random(count) < 0.2, 3.0, 1.0)
    forecasts = forecasts_of(20 * units * lifts, units, 20 * units, steps)
    actual = forecasts.values + units * lifts * np.sqrt(steps) * random.normal(size=count)
    return forecasts, actual, {"step": steps, "unit": units, "promotion": lifts}


@pytest.mark.parametrize("share", [0.05, 0.5, 0.95])
def test_a_quantile_holds_its_share_at_every_step_and_size_and_on_promotions(share):
    bands = Bands.learn(*walks(10_000, seed=0)[:2], HORIZON, "mean")
    forecasts, actual, groups = walks(40_000, seed=1)
    below = pd.Series(actual <= quantile(Bands.load(bands.dump(), HORIZON), forecasts, share))
    for group in groups.values():
        np.testing.assert_allclose(below.groupby(group).mean(), share, atol=0.025)


def test_the_quantiles_of_counts_are_poissons():
    random = np.random.default_rng(0)
    rates = np.exp(random.uniform(-4, 4, 20_000))
    forecasts = forecasts_of(rates, np.sqrt(rates), rates, np.ones(len(rates), int), counts=True)
    bands = Bands.learn(forecasts, random.poisson(rates), 1, "mean")
    for share in (0.1, 0.5, 0.95):
        found = np.rint(quantile(bands, forecasts, share)).clip(0)
        misses = np.abs(found - stats.poisson.ppf(share, rates))
        assert misses.max() <= 2 and misses.mean() < 0.25


def test_a_bias_in_the_backtest_widens_a_band_and_does_not_move_it():
    ones = np.ones(400)
    forecasts = forecasts_of(0 * ones, ones, ones, ones.astype(int))
    bands = Bands.learn(forecasts, 5 + np.random.default_rng(0).normal(size=400), 1, "mean")
    lower, upper = (quantile(bands, forecasts, share)[0] for share in (0.05, 0.95))
    assert (lower, upper) == pytest.approx((-6.3, 6.3), abs=0.3)


@pytest.mark.parametrize("rows", [40, 2500])
def test_the_intervals_of_an_earlier_release_become_the_same_bands(rows):
    forecasts, actual, _ = walks(rows, seed=0)
    steps = forecasts.steps[:, None].astype(float)
    intervals = Intervals.learn(
        steps, steps + ((actual - forecasts.values) / forecasts.units)[:, None]
    )
    model = {
        "card": {"encoder": {"task": "forecast", "stream": {"horizon": HORIZON}}},
        "task": {"scales": torch.ones(1).double()},
        "profile": {"intervals": intervals._asdict()},
    }
    complete_forecast(model, 2)
    bands = Bands.load(model["task"]["bands"][0], HORIZON)
    for level in (0.5, 0.8, 0.9, 0.95, 20 / (rows + 1)):
        margins = forecasts.units * intervals.margins(steps, level)[:, 0]
        for side in (-1, 1):
            found = quantile(bands, forecasts, (1 + side * level) / 2)
            np.testing.assert_allclose(found, forecasts.values + side * margins)
