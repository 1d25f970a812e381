"""Exponential smoothing with a damped trend and a season, on many windows at once.

It is ETS(A,Ad,A) (Hyndman and others, 2008), on the logarithms where seasons multiply. The effects
of the features known ahead are taken out first, and put back into the forecast.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pg_automl.models.forecasters.regression import KnownFeatures, feature_effects
from pg_automl.models.forecasters.theta import is_multiplicative, slope
from pg_automl.models.windows import Windows, by_phase, nan_mean, repeated, running_mean

DAMPING = 0.97
"""Of the trend, at each step."""
_ALPHAS = np.array([0.03, 0.1, 0.25, 0.5, 1.0, 0.25, 0.7, 0.03, 0.25, 0.8])
_BETAS = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.02, 0.07, 0.0, 0.0, 0.0])
_DRIFTS = np.array([0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0])
"""The smoothing of level and trend, and whether the window's own slope goes on as a drift. A few
such settings let one pass serve every window."""
_DRIFT_CHARGE = 4.0
"""Twice the log-likelihood that a drift must gain to count as much as none. It is twice Akaike's
charge, since a slope is wrong for longer than a level is."""
_GAMMA = 0.15
"""The smoothing of the season, as a share of the error that the level leaves."""
_SMOOTHED_SEASONS = 3
_FEWEST_SMOOTHED = 120
"""Only so many seasons or steps are smoothed. Earlier ones serve to start the season."""
_STARTING_VALUES = 5
"""The level starts at the mean of so many."""
_EVIDENCE = 0.25
"""Forecasts are averaged by their likelihood to this power. Errors one step ahead say less of
later steps than the likelihood itself would claim."""
_LARGEST_LOGARITHM = 5.0
"""No forecast is further from the window's mean than this, where it is one of logarithms."""


class Smoothed(NamedTuple):
    """Each is (windows, steps), in the series' own units."""

    forecast: np.ndarray
    season: np.ndarray
    """What the season adds to the forecast."""
    features: np.ndarray
    """What the features add to it."""
    each_feature: np.ndarray
    """(features, windows, steps): what it would lose without each."""


class HoltWinters:
    """The states after each of (windows, steps) `values`, for several settings side by side."""

    def __init__(
        self,
        values: np.ndarray,
        level: np.ndarray,
        indices: np.ndarray,
        alphas: np.ndarray,
        betas: np.ndarray,
        gammas: np.ndarray,
        drifts: np.ndarray,
    ) -> None:
        """`level` and the seasonal `indices` are where it starts. The step after the last value
        has the first index. A missing value moves no state. `drifts` is (settings, windows)."""
        self._drifts = drifts
        season = indices.shape[1]
        self._level = np.tile(level, (len(alphas), 1))
        self._trend = np.zeros_like(self._level)
        self._indices = indices.T[:, None].repeat(len(alphas), 1)
        self.squares = np.zeros_like(self._level)
        """(settings, windows): the sum of the squared errors one step ahead."""
        known = np.ascontiguousarray(~np.isnan(values.T))
        for step, observed in enumerate(np.nan_to_num(values.T).copy(), -values.shape[1]):
            index = self._indices[step % season]
            self._trend *= DAMPING
            self._level += self._trend + drifts
            error = (observed - self._level - index) * known[step]
            self._level += alphas[:, None] * error
            self._trend += betas[:, None] * error
            index += gammas[:, None] * error
            self.squares += error * error

    def forecast(self, steps: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the trend and the season at `steps`, averaged by (settings, windows) `weights`."""
        level = (weights * self._level).sum(0)[:, None]
        trend = (weights * self._trend).sum(0)[:, None]
        indices = (weights * self._indices).sum(1).T
        season = np.take_along_axis(indices, (steps - 1) % indices.shape[1], axis=1)
        level = level + (weights * self._drifts).sum(0)[:, None] * steps
        return level + trend * DAMPING * (1 - DAMPING**steps) / (1 - DAMPING), season


def smooth(windows: Windows, steps: np.ndarray, features: KnownFeatures | None = None) -> Smoothed:
    """Forecast (windows, steps ahead) `steps`, which count from 1."""
    if features:  # a promotion multiplies sales, however far that takes them from their mean
        logged = ~(windows.values <= 0).any(1, keepdims=True)
    else:
        logged = is_multiplicative(windows.values)
    values = np.log(windows.values, where=logged, out=windows.values.copy())
    mean = nan_mean(values)[:, None]
    values -= mean
    effects = np.zeros((0, *steps.shape))
    if features:
        past, effects = feature_effects(values, windows.season, features)
        values -= past

    indices = _shrunk_indices(values, windows.season)
    latest = values[:, -max(_SMOOTHED_SEASONS * windows.season, _FEWEST_SMOOTHED) :]
    adjusted = latest - repeated(indices, latest.shape[1])
    ranks = (~np.isnan(latest)).cumsum(1)
    level = np.nan_to_num(nan_mean(np.where(ranks <= _STARTING_VALUES, adjusted, np.nan)))
    gammas = _GAMMA * (1 - _ALPHAS) * (windows.season > 1)
    drifts = _DRIFTS[:, None] * slope(adjusted)
    states = HoltWinters(latest, level, indices, _ALPHAS, _BETAS, gammas, drifts)
    squares = states.squares + np.finfo(float).tiny
    weights = (squares.min(0) / squares) ** (_EVIDENCE * ranks[:, -1] / 2)
    weights *= np.exp(-_EVIDENCE * _DRIFT_CHARGE / 2 * _DRIFTS)[:, None]
    trend, season = states.forecast(steps, weights / weights.sum(0))

    def own_units(deviations: np.ndarray) -> np.ndarray:
        logarithms = mean + deviations.clip(-_LARGEST_LOGARITHM, _LARGEST_LOGARITHM)
        return np.exp(logarithms, where=logged, out=mean + deviations)

    whole = trend + season + effects.sum(0)
    forecast = own_units(whole)
    plain = own_units(trend + season)
    each = forecast - own_units(whole - effects)
    return Smoothed(forecast, plain - own_units(trend), forecast - plain, each)


def _shrunk_indices(values: np.ndarray, season: int) -> np.ndarray:
    """Return (rows, season) mean deviations, shrunk by the share of them that noise explains."""
    if season == 1:
        return np.zeros((len(values), 1))
    phases = by_phase(values - running_mean(values, season // 2), season)
    indices = np.nan_to_num(nan_mean(phases))
    counts = (~np.isnan(phases)).sum((1, 2))
    squares = np.nansum(np.square(phases - indices[..., None]), (1, 2))
    noise = squares / np.maximum(counts - season, 1) * season / np.maximum(counts, 1)
    indices -= indices.mean(1, keepdims=True)
    signal = np.square(indices).mean(1) + np.finfo(float).tiny
    return indices * (1 - np.minimum(noise, signal) / signal)[:, None]
