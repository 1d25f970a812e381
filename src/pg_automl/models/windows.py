"""The windows that end at some origins, and the statistics that forecasters read off them."""

from __future__ import annotations

from functools import cached_property

import numpy as np

_FEWEST_VALUES = 3
"""A mean of fewer differences says nothing of a series' scale."""
_MOST_CYCLES = 8
"""A value from longer ago says little of the same point of the next season."""
_LEAST_SCALE = 0.25
"""Of the mean change in a step. A perfectly periodic window would otherwise have no scale."""


class Windows:
    """The latest values of some series. Each row is a window, and its last value is the origin."""

    def __init__(self, values: np.ndarray, season: int, usual_scale: np.ndarray | float) -> None:
        """`values` has NaN for what is missing. `season` is in steps, and 1 where there is none.
        `usual_scale` stands in for the scale of a window that has too few values."""
        self.values = values
        self.season = season
        self._usual_scale = usual_scale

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
        own = np.maximum(self.naive_error, _LEAST_SCALE * self._mean_change)
        return np.where(self._known < _FEWEST_VALUES, self._usual_scale, own)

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
    def _known(self) -> np.ndarray:
        return (~np.isnan(self.values)).sum(1)

    @cached_property
    def _mean_change(self) -> np.ndarray:
        return np.nansum(np.abs(np.diff(self.carried)), 1) / np.maximum(self._known - 1, 1)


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
    counts = (~np.isnan(values)).sum(-1)
    return np.nansum(values, -1) / np.where(counts, counts, np.nan)
