"""What a row of a forecast tells its members of the series' past.

The local methods run here, once for each window. Their forecasts are features for the families
that learn, and the family `baseline` offers each as it is.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pg_automl.models.forecasters.forecaster import FURTHEST
from pg_automl.models.forecasters.regression import KnownFeatures
from pg_automl.models.forecasters.slow_movers import tsb
from pg_automl.models.forecasters.smoothing import Smoothed, smooth
from pg_automl.models.forecasters.theta import ThetaFit
from pg_automl.models.windows import Windows, nan_mean, nan_quantile, running_mean

_FIRST_GUESSES = (
    "last", "seasonal", "theta", "slow_level", "middle_level", "quick_level", "two_seasons_ago",
    "seasonal_mean", "long_season_ago", "second_last", "third_last", "short_mean", "cycle_mean",
    "window_mean",
)  # fmt: skip
_LATER_GUESSES = (
    "smoothing", "slow_mover", "median", "seasonal_median", "long_seasonal_median",
    "long_season_scaled",
)  # fmt: skip
GUESSES = (*_FIRST_GUESSES, *_LATER_GUESSES)
"""The summaries that are forecasts. Each is given as a correction to the base forecast."""
SUMMARIES = (
    *_FIRST_GUESSES,
    "step_rise", "short_rise", "cycle_rise", "base", "unit", "alpha", "zeros",
    *_LATER_GUESSES,
    "long_season_rise", "earlier_long_season_rise", "feature_effect", "anniversary", "last_year",
    "volatility", "age", "rate", "level", "idle", "own_season",
)  # fmt: skip
"""A stored model reads as many of these as it was trained on, so a new one goes at the end."""

_LEVEL_ALPHAS = {"slow_level": 0.15, "middle_level": 0.5, "quick_level": 1.0}
_RECENT_STEPS = 12
"""The recent past is two seasons, or else this long."""
_LONG_CYCLES = 4
"""The most long seasons that a window is likely to hold."""
_LARGEST_RATIO = 3.0
"""Last season's value is scaled by the growth since, up to this much."""
_LEAST_RATE = 0.25
"""Of the window's mean. Trees can multiply a small rate up, but not a rate of zero."""
_SMALL = 0.05
"""In units. It keeps logarithms finite."""


@dataclass(frozen=True)
class LocalForecasts:
    """The forecasts of the methods that fit each window by itself, as (windows, steps)."""

    theta: dict[str, np.ndarray]
    """Theta's forecast, its levels and its `alpha`, by their names among the summaries."""
    smoothed: Smoothed
    slow_mover: np.ndarray
    """(windows, 1), since it is the same at every step."""

    @staticmethod
    def of(windows: Windows, steps: np.ndarray, features: KnownFeatures) -> LocalForecasts:
        theta = {name: np.empty(steps.shape) for name in ("theta", "alpha", *_LEVEL_ALPHAS)}
        each_feature = np.empty((len(features.is_text), *steps.shape))
        forecast, season, effect = np.empty((3, *steps.shape))
        smoothed = Smoothed(forecast, season, effect, each_feature)
        for places, alike in windows.by_own_season():
            fit = ThetaFit(alike)
            theta["theta"][places] = fit.forecast(steps[places])
            theta["alpha"][places] = fit.alpha[:, None]
            for name, alpha in _LEVEL_ALPHAS.items():
                theta[name][places] = fit.smoothed(alpha, steps[places])
            parts = smooth(alike, steps[places], features[places])
            for whole, part in zip(smoothed, parts, strict=True):
                whole[..., places, :] = part
        return LocalForecasts(theta, smoothed, tsb(windows.values)[:, None])


@dataclass(frozen=True)
class Yardstick:
    """What the summaries are measured against. Its arrays are (windows, steps)."""

    base: np.ndarray
    unit: np.ndarray
    """It is above zero."""
    usual_scale: float
    anniversary: np.ndarray
    """The part of `base` that comes from the same date in earlier years."""


def summarise(
    windows: Windows,
    steps: np.ndarray,
    long_season: int,
    local: LocalForecasts,
    yardstick: Yardstick,
) -> dict[str, np.ndarray]:
    """Return the `SUMMARIES` that come from the window, each broadcastable to (windows, steps)."""
    window = windows.values.shape[1]
    cycle = windows.season if windows.season > 1 else max(window // 8, 2)
    guesses = _guesses(windows, steps, long_season, cycle, local)
    plain = yardstick.base - yardstick.anniversary
    found = {name: (guess - plain) / yardstick.unit for name, guess in guesses.items()}
    for name in ("last", "seasonal"):  # these two are offered exactly as they are
        found[name] = (guesses[name] - yardstick.base) / yardstick.unit

    for name, count in (("step_rise", 1), ("short_rise", 3), ("cycle_rise", cycle)):
        found[name] = (windows.mean(count) - windows.mean(count, cycle))[:, None] / yardstick.unit
    rises = _long_season_rises(windows, steps, long_season)
    found["long_season_rise"], found["earlier_long_season_rise"] = rises / yardstick.unit
    found["feature_effect"] = local.smoothed.features / yardstick.unit

    rate = (guesses["smoothing"] + yardstick.anniversary + yardstick.base) / 2
    rate = np.fmax(rate, _LEAST_RATE * guesses["window_mean"])
    is_zero = windows.values == 0
    found |= {
        "base": np.arcsinh(yardstick.base / yardstick.unit),
        "unit": np.log(yardstick.unit / yardstick.usual_scale),
        "alpha": local.theta["alpha"],
        "zeros": (is_zero.sum(1) / np.maximum(windows.known, 1))[:, None],
        "volatility": _volatility(windows)[:, None],
        "age": np.log(np.maximum(windows.known, 1) / window)[:, None],
        "rate": np.log(np.fmax(rate / yardstick.unit, _SMALL)),
        "level": np.arcsinh(guesses["slow_mover"]),
        "idle": np.log1p(np.where(is_zero.all(1), window, is_zero[:, ::-1].argmin(1)))[:, None],
        "own_season": np.log(windows.own_seasons)[:, None],
    }
    return {name: np.nan_to_num(values).clip(-FURTHEST, FURTHEST) for name, values in found.items()}


def _guesses(
    windows: Windows, steps: np.ndarray, long_season: int, cycle: int, local: LocalForecasts
) -> dict[str, np.ndarray]:
    same_phase = windows.earlier_seasons(windows.season, steps)
    same_long_phase = windows.earlier_seasons(long_season, steps, _LONG_CYCLES)
    width = _smoothing_width(windows, long_season)
    then = windows.mean(width, long_season)
    growth = windows.mean(width) / np.where(then > 0, then, np.nan)
    growth = np.nan_to_num(growth, nan=1.0).clip(1 / _LARGEST_RATIO, _LARGEST_RATIO)
    recent = windows.values[:, -max(2 * windows.season, _RECENT_STEPS) :]
    return {
        "last": windows.last[:, None],
        "seasonal": windows.seasonal_naive(steps),
        **{name: local.theta[name] for name in ("theta", *_LEVEL_ALPHAS)},
        "two_seasons_ago": same_phase[..., 1],
        "seasonal_mean": nan_mean(same_phase),
        "long_season_ago": same_long_phase[..., 0],
        "second_last": windows.mean(1, 1)[:, None],
        "third_last": windows.mean(1, 2)[:, None],
        "short_mean": windows.mean(4)[:, None],
        "cycle_mean": windows.mean(cycle)[:, None],
        "window_mean": nan_mean(windows.values)[:, None],
        "smoothing": local.smoothed.forecast,
        "slow_mover": local.slow_mover,
        "median": nan_quantile(recent, 0.5)[:, None],
        "seasonal_median": nan_quantile(same_phase, 0.5),
        "long_seasonal_median": nan_quantile(same_long_phase, 0.5),
        "long_season_scaled": same_long_phase[..., 0] * growth[:, None],
    }


def _smoothing_width(windows: Windows, long_season: int) -> int:
    """Return the steps over which a level is taken: a whole short season, if there is one."""
    return windows.season if long_season > windows.season else 3


def _long_season_rises(windows: Windows, steps: np.ndarray, long_season: int) -> np.ndarray:
    """Return (2, windows, steps): how the level moved from the origin to each step, one long
    season ago and two."""
    window = windows.values.shape[1]
    width = _smoothing_width(windows, long_season)
    levels = running_mean(windows.values, width // 2)
    rises = []
    for before in (long_season, 2 * long_season):
        places = window - 1 - before + steps
        reached = np.take_along_axis(levels, places.clip(0, window - 1), axis=1)
        rise = reached - windows.mean(width, before)[:, None]
        rises.append(np.where((places >= 0) & (places < window), rise, np.nan))
    return np.stack(rises)


def _volatility(windows: Windows) -> np.ndarray:
    """Return the logarithm of how much more the series has changed of late than in its window."""
    lag = windows.season
    changes = np.abs(windows.values[:, lag:] - windows.values[:, :-lag])
    usual = nan_mean(changes)
    ratio = nan_mean(changes[:, -max(lag, _RECENT_STEPS) :]) / np.where(usual > 0, usual, np.nan)
    return np.log(ratio + _SMALL)
