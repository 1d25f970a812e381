"""The windows that end at some origins, and the simple forecasts that can be read off them."""

from __future__ import annotations

import numpy as np

from pg_automl.data.streams.grid import carried_forward, row_means

_FEW = 3
_MOST_CYCLES = 8


class Past:
    def __init__(self, values: np.ndarray, season: int, usual_scale: float) -> None:
        """`values` are (origins, window), the latest last, with NaN for what is missing."""
        self.values = values
        self.carried = filled = carried_forward(values)
        self.last = filled[:, -1]
        """NaN only where the window is empty."""
        self.filled = np.where(np.isnan(filled), row_means(values)[:, None], filled)
        """Before a series began, it is taken to have been at its mean."""
        known = (~np.isnan(values)).sum(1)
        change = np.nansum(np.abs(np.diff(filled)), 1) / np.maximum(known - 1, 1)
        seasonal = np.abs(values[:, season:] - values[:, :-season])
        enough = (~np.isnan(seasonal)).sum(1) >= _FEW
        self.naive_error = np.where(enough, row_means(seasonal), change)
        """The mean absolute error of the seasonal naive forecast within the window."""
        self.scale = np.where(known < _FEW, usual_scale, np.maximum(self.naive_error, change / 4))
        """Zero for a flat window."""

    def lags(self, count: int) -> np.ndarray:
        """The linear map's inputs."""
        return self.filled[:, self.filled.shape[1] - count :] - self.last[:, None]

    def mapped(self, weights: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(origins, steps): the linear map's forecast, `ahead` being steps from 1."""
        changes = self.lags(len(weights)) @ weights
        return self.last[:, None] + np.take_along_axis(changes, ahead - 1, axis=1)

    def seasons_back(self, season: int, ahead: np.ndarray, most: int = _MOST_CYCLES) -> np.ndarray:
        """(origins, steps, cycles): the values at the same point of the latest cycles."""
        window = self.values.shape[1]
        cycles = np.arange(min(max(window // season, 2), most))
        places = window - season + ((ahead - 1) % season)[..., None] - season * cycles
        found = self.values[np.arange(len(ahead))[:, None, None], places.clip(0)]
        return np.where(places >= 0, found, np.nan)

    def seasonal_naive(self, season: int, ahead: np.ndarray) -> np.ndarray:
        """The latest known value at the same point of a cycle, or else the last."""
        latest = self.seasons_back(season, ahead, 1)[..., 0]
        if np.isnan(latest).any():
            cycles = self.seasons_back(season, ahead).reshape(ahead.size, -1)
            latest = carried_forward(cycles[:, ::-1])[:, -1].reshape(ahead.shape)
        return np.where(np.isnan(latest), self.last[:, None], latest)

    def mean(self, count: int, before: int = 0) -> np.ndarray:
        """Of so many steps, which end `before` steps ago."""
        stop = max(self.values.shape[1] - before, 0)
        return row_means(self.values[:, max(stop - count, 0) : stop])
