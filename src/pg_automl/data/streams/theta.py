"""The Theta method (Assimakopoulos and Nikolopoulos, 2000), on many windows at once.

Each window has its own seasonal shape and its own rate of smoothing, which one map for all series
cannot give it.
"""

from __future__ import annotations

import numpy as np

from pg_automl.data.streams.grid import row_means

_RATES = (0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
_POSITIVE = 0.1
"""Seasons multiply where no value is below this share of the mean, and otherwise they add."""


class Theta:
    def __init__(self, values: np.ndarray, season: int) -> None:
        """`values` are (origins, window), with NaN only before a series began."""
        from scipy.signal import lfilter  # most of a second to import

        count, window = values.shape
        mean = row_means(values)[:, None]
        self._multiplies = ~(values <= _POSITIVE * mean).any(1, keepdims=True) & (mean > 0)
        self._shape = _seasonal_shape(values, season, self._multiplies)
        shape = self._shape[:, (np.arange(window) - window) % season]
        plain = self._seasoned(values, -shape)
        times = np.where(np.isnan(plain), np.nan, np.arange(window))
        times -= row_means(times)[:, None]
        self._slope = np.nansum(times * plain, 1) / np.maximum(np.nansum(times * times, 1), 1)
        first = plain[np.arange(count), np.isnan(plain).argmin(1)][:, None]
        rest = np.nan_to_num(plain - first)
        levels = np.stack([lfilter([rate], [1, rate - 1], rest) for rate in _RATES])
        best = np.square(rest[:, 1:] - levels[..., :-1]).sum(2).argmin(0)
        self.rate = np.array(_RATES)[best]
        """The weight of the latest value in the level."""
        self._levels, self._best = levels[..., -1] + first.T, best

    def forecast(self, ahead: np.ndarray) -> np.ndarray:
        """(origins, steps): the best level, and half the window's trend."""
        level = self._levels[self._best, np.arange(len(ahead))]
        drift = self._slope[:, None] / 2 * (ahead - 1 + 1 / self.rate[:, None])
        return self._seasoned(level[:, None] + drift, self._shape_at(ahead))

    def levels(self, ahead: np.ndarray) -> list[np.ndarray]:
        """The same with no trend, from a slow, a middling and no smoothing."""
        shape = self._shape_at(ahead)
        return [self._seasoned(self._levels[at][:, None], shape) for at in (1, 3, -1)]

    def _shape_at(self, ahead: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self._shape, (ahead - 1) % self._shape.shape[1], axis=1)

    def _seasoned(self, plain: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.where(self._multiplies, plain * np.exp(shape * self._multiplies), plain + shape)


def _seasonal_shape(values: np.ndarray, season: int, multiplies: np.ndarray) -> np.ndarray:
    """(origins, season), from the step after the window: the mean departure from a moving average
    of one season. Where seasons multiply, it is of the logarithms."""
    count, window = values.shape
    if not 1 < season < window:
        return np.zeros((count, season))
    values = np.log(values, where=multiplies, out=values.copy())
    parts = np.nan_to_num(values), np.isnan(values)
    sums, lacking = (np.pad(part.cumsum(1), ((0, 0), (1, 0))) for part in parts)
    whole = lacking[:, season:] == lacking[:, :-season]
    means = np.where(whole, sums[:, season:] - sums[:, :-season], np.nan) / season
    if not season % 2:
        means = (means[:, 1:] + means[:, :-1]) / 2
    trend = np.pad(means, ((0, 0), (season // 2,) * 2), constant_values=np.nan)
    away = np.pad(values - trend, ((0, 0), (-window % season, 0)), constant_values=np.nan)
    shape = np.nan_to_num(row_means(away.reshape(count, -1, season).swapaxes(1, 2)))
    return shape - shape.mean(1, keepdims=True)
