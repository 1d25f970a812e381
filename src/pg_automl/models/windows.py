"""The windows that end at some origins, and the statistics that forecasters read off them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

_FEWEST_VALUES = 3
"""A mean of fewer differences says nothing of a series' scale."""
_MOST_CYCLES = 8
"""A value from longer ago says little of the same point of the next season."""
_LEAST_SCALE = 0.25
"""Of the mean change in a step. A perfectly periodic window would otherwise have no scale."""
_LEAST_SHARE_OF_RMS = 0.5
"""A slow mover's errors are mostly zero, and beside their mean each sale would be an outlier."""
_SPARE_VALUES = 6
"""A season is judged only where the window has this many values more than it has phases."""


class Windows:
    """The latest values of some series. Each row is a window, and its last value is the origin."""

    def __init__(
        self,
        values: np.ndarray,
        season: int,
        usual_scale: np.ndarray | float,
        cycles: tuple[int, ...] = (),
        horizon: int = 1,
    ) -> None:
        """`values` has NaN for what is missing. `season` is in steps, and 1 where there is none.

        `usual_scale` stands in for the scale of a window that has too few values. Each window
        chooses its own season among any `cycles`, and its scale by them and the `horizon`.
        """
        self.values = values
        self.season = season
        self.cycles = cycles
        self._usual_scale = usual_scale
        self._horizon = horizon

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def carried(self) -> np.ndarray:
        """The values with their gaps filled, so NaN is left only before a series began."""
        return forward_filled(self.values)

    @property
    def last(self) -> np.ndarray:
        """The latest known value of each window, which is NaN only if the window is empty."""
        return self.carried[:, -1]

    @cached_property
    def naive_error(self) -> np.ndarray:
        """The mean absolute error of the seasonal naive forecast within each window."""
        errors = np.abs(self.values[:, self.season :] - self.values[:, : -self.season])
        enough = (~np.isnan(errors)).sum(1) >= _FEWEST_VALUES
        return np.where(enough, nan_mean(errors), self._mean_change)

    @cached_property
    def scale(self) -> np.ndarray:
        """The size of a typical error of a forecast from each window. It is 0 for a flat one."""
        error = self._least_error if self.cycles else self.naive_error
        own = np.maximum(error, _LEAST_SCALE * self._mean_change)
        return np.where(self.known < _FEWEST_VALUES, self._usual_scale, own)

    @cached_property
    def own_seasons(self) -> np.ndarray:
        """For each window, the cycle whose means by phase best predict its changes, or else 1.

        They are compared by generalised cross-validation, which charges for each phase.
        """
        if not self.cycles:
            return np.full(len(self), self.season)
        cycles = sorted({1, *self.cycles})
        if len(cycles) == 1:
            return np.ones(len(self), np.int64)
        lag = max(cycles[1] // 4, 1)  # from one step to the next, noise would hide a slow wave
        changes = self.values[:, lag:] - self.values[:, :-lag]
        counts = (~np.isnan(changes)).sum(1)
        total = np.nansum(changes * changes, 1)
        scores = []
        for cycle in cycles:
            phases = by_phase(changes, cycle)
            explained = np.nansum(np.nansum(phases, 2) * nan_mean(phases), 1)
            spare = counts - cycle
            score = (total - explained).clip(0) / np.maximum(spare, 1) ** 2
            scores.append(np.where((spare >= _SPARE_VALUES) | (cycle == 1), score, np.inf))
        return np.array(cycles)[np.argmin(scores, 0)]

    def by_own_season(self) -> Iterator[tuple[np.ndarray, Windows]]:
        """Yield the places of the windows that share a season, and those windows."""
        for season in np.unique(self.own_seasons).tolist():
            places = np.flatnonzero(self.own_seasons == season)
            yield places, Windows(self.values[places], season, self.scale[places])

    def lags(self, count: int) -> np.ndarray:
        """Return the latest `count` values, less the last. Before its start, a series is taken to
        have been at its mean."""
        latest = self.carried[:, self.values.shape[1] - count :]
        filled = np.where(np.isnan(latest), nan_mean(self.values)[:, None], latest)
        return filled - self.last[:, None]

    def mean(self, count: int, before: int = 0) -> np.ndarray:
        """Return the mean of the `count` steps that end `before` steps before the origin."""
        stop = max(self.values.shape[1] - before, 0)
        return nan_mean(self.values[:, max(stop - count, 0) : stop])

    def earlier_seasons(
        self, season: int, steps: np.ndarray, most: int = _MOST_CYCLES
    ) -> np.ndarray:
        """Return (windows, steps, cycles): the values a whole number of seasons before each of
        the `steps` ahead, the latest first."""
        window = self.values.shape[1]
        cycles = np.arange(min(max(window // season, 2), most))
        places = window - season + ((steps - 1) % season)[..., None] - season * cycles
        found = self.values[np.arange(len(self))[:, None, None], places.clip(0)]
        return np.where(places >= 0, found, np.nan)

    def seasonal_naive(self, steps: np.ndarray) -> np.ndarray:
        """Return the latest known value at the same point of a season, or else the last."""
        latest = self.earlier_seasons(self.season, steps, most=1)[..., 0]
        if np.isnan(latest).any():
            cycles = self.earlier_seasons(self.season, steps).reshape(steps.size, -1)
            latest = forward_filled(cycles[:, ::-1])[:, -1].reshape(steps.shape)
        return np.where(np.isnan(latest), self.last[:, None], latest)

    @cached_property
    def known(self) -> np.ndarray:
        """How many values each window has."""
        return (~np.isnan(self.values)).sum(1)

    @cached_property
    def _least_error(self) -> np.ndarray:
        """The error of whichever is best: repeating one of the cycles, or the last value at half
        the horizon. Later errors count for more."""
        window = self.values.shape[1]
        least = np.full(len(self), np.inf)
        for lag in {(self._horizon + 1) // 2, *(cycle for cycle in self.cycles if cycle > 1)}:
            errors = np.abs(self.values[:, lag:] - self.values[:, :-lag])
            known = ~np.isnan(errors)
            errors[~known] = 0
            weights = np.square(np.arange(lag, window) / window)
            total = np.maximum(known @ weights, np.finfo(float).tiny)
            root_mean_square = np.sqrt((errors * errors) @ weights / total)
            error = np.maximum(errors @ weights / total, _LEAST_SHARE_OF_RMS * root_mean_square)
            least = np.where(known.sum(1) >= _FEWEST_VALUES, np.minimum(least, error), least)
        return np.where(np.isfinite(least), least, self._mean_change)

    @cached_property
    def _mean_change(self) -> np.ndarray:
        return np.nansum(np.abs(np.diff(self.carried)), 1) / np.maximum(self.known - 1, 1)


def every_step(count: int, horizon: int) -> np.ndarray:
    """Return the steps from 1 to `horizon`, for each of `count` windows."""
    return np.broadcast_to(np.arange(1, horizon + 1), (count, horizon))


def forward_filled(values: np.ndarray) -> np.ndarray:
    """Replace each missing value by the one before it in its row."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    places = np.maximum.accumulate(np.where(missing, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, places, axis=1)


def nan_mean(values: np.ndarray) -> np.ndarray:
    """Return `np.nanmean` along the last axis, without its warning where nothing is known."""
    known = ~np.isnan(values)
    counts = known.sum(-1)
    return np.where(known, values, 0).sum(-1) / np.where(counts, counts, np.nan)


def nan_quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Return `np.nanquantile` along the last axis. One sort is many times quicker than it."""
    ordered = np.sort(values, axis=-1)
    place = share * ((~np.isnan(values)).sum(-1, keepdims=True) - 1).clip(0)
    below = np.take_along_axis(ordered, np.floor(place).astype(np.int64), -1)
    above = np.take_along_axis(ordered, np.ceil(place).astype(np.int64), -1)
    return (below + place % 1 * (above - below))[..., 0]


def by_phase(values: np.ndarray, season: int) -> np.ndarray:
    """Return (rows, phases, cycles), padded with NaN. The step after a row's end has phase 0."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    return padded.reshape(len(values), -1, season).swapaxes(1, 2)


def repeated(pattern: np.ndarray, window: int) -> np.ndarray:
    """Lay (rows, phases) along a window, with the phases as `by_phase` counts them."""
    return pattern[:, np.arange(-window, 0) % pattern.shape[1]]


def running_mean(values: np.ndarray, reach: int) -> np.ndarray:
    """Return the mean of the known values within `reach` steps of each, along the last axis."""
    known = ~np.isnan(values)

    def sums(terms: np.ndarray) -> np.ndarray:
        padding = [(0, 0)] * (terms.ndim - 1) + [(reach + 1, reach)]
        totals = np.pad(terms, padding).cumsum(-1)
        return totals[..., 2 * reach + 1 :] - totals[..., : values.shape[-1]]

    counts = sums(known)
    return sums(np.where(known, values, 0)) / np.where(counts, counts, np.nan)
