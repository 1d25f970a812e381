"""The Theta method (Assimakopoulos and Nikolopoulos, 2000), on many windows at once.

It is simple exponential smoothing of the seasonally adjusted series, plus half its linear trend
(Hyndman and Billah, 2003). Each window has its own seasonal indices and its own smoothing, which
one linear map for all series cannot give it.
"""

from __future__ import annotations

import numpy as np

from pg_automl.models.windows import Windows, by_phase, nan_mean

ALPHAS = (0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
"""The smoothing parameters to choose among. A grid lets one filter run over all windows."""
_LEAST_RATIO = 0.1
"""Seasons multiply only if every value is above this share of the mean. Nearer to zero, ratios
are mostly noise."""


class ThetaFit:
    """The seasonal indices, the trend and the smoothed levels of each window."""

    def __init__(self, windows: Windows) -> None:
        values = windows.carried
        self._multiplicative = is_multiplicative(values)
        self._indices = _seasonal_indices(values, windows.season, self._multiplicative)
        phases = np.arange(-values.shape[1], 0) % windows.season
        adjusted = self._with_season(values, -self._indices[:, phases])
        self._slope = slope(adjusted)
        self._levels, errors = _smooth(adjusted)
        self._best = errors.argmin(0)
        self.alpha = np.array(ALPHAS)[self._best]
        """For each window, the one with the least squared error one step ahead."""

    def forecast(self, steps: np.ndarray) -> np.ndarray:
        """Return the forecast for `steps`, which is (windows, steps ahead) and counts from 1."""
        level = self._levels[self._best, np.arange(len(steps))]
        drift = self._slope[:, None] / 2 * (steps - 1 + 1 / self.alpha[:, None])
        return self._with_season(level[:, None] + drift, self._indices_at(steps))

    def smoothed(self, alpha: float, steps: np.ndarray) -> np.ndarray:
        """Return the forecast with no trend, for one of `ALPHAS`."""
        level = self._levels[ALPHAS.index(alpha)]
        return self._with_season(level[:, None], self._indices_at(steps))

    def _indices_at(self, steps: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self._indices, (steps - 1) % self._indices.shape[1], axis=1)

    def _with_season(self, values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        factors = np.exp(np.where(self._multiplicative, indices, 0))
        return np.where(self._multiplicative, values * factors, values + indices)


def is_multiplicative(values: np.ndarray) -> np.ndarray:
    """Return (rows, 1): whether a row's seasons and effects are best taken as factors."""
    mean = nan_mean(values)[:, None]
    return (mean > 0) & ~(values <= _LEAST_RATIO * mean).any(1, keepdims=True)


def slope(values: np.ndarray) -> np.ndarray:
    """Return the slope of each row's least-squares line."""
    times = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    times -= nan_mean(times)[:, None]
    return np.nansum(times * values, 1) / np.maximum(np.nansum(times * times, 1), 1)


def _smooth(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's final level and its sum of squared errors, both as (alphas, rows).

    The level starts at the first known value.
    """
    from scipy.signal import lfilter  # takes most of a second to import

    first = values[np.arange(len(values)), np.isnan(values).argmin(1)]
    changes = np.nan_to_num(values - first[:, None])
    levels = np.stack([lfilter([alpha], [1, alpha - 1], changes) for alpha in ALPHAS])
    errors = np.square(changes[:, 1:] - levels[..., :-1]).sum(2)
    return levels[..., -1] + first, errors


def _seasonal_indices(values: np.ndarray, season: int, multiplicative: np.ndarray) -> np.ndarray:
    """Return (rows, season) by classical decomposition, starting from the step after the window.

    Where seasons multiply, the indices are those of the logarithms.
    """
    count, window = values.shape
    if not 1 < season < window:
        return np.zeros((count, season))
    values = np.log(values, where=multiplicative, out=values.copy())
    detrended = values - _centred_moving_average(values, season)
    indices = np.nan_to_num(nan_mean(by_phase(detrended, season)))
    return indices - indices.mean(1, keepdims=True)


def _centred_moving_average(values: np.ndarray, length: int) -> np.ndarray:
    """Return NaN wherever the average would take in a missing value, or pass an end."""
    sums = np.pad(np.nan_to_num(values).cumsum(1), ((0, 0), (1, 0)))
    missing = np.pad(np.isnan(values).cumsum(1), ((0, 0), (1, 0)))
    complete = missing[:, length:] == missing[:, :-length]
    means = np.where(complete, sums[:, length:] - sums[:, :-length], np.nan) / length
    if length % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    return np.pad(means, ((0, 0), (length // 2, length // 2)), constant_values=np.nan)
