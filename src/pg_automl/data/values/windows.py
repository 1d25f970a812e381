"""Summaries of windows of readings, which are ranges of one array and are never copied.

Running totals are kept in whole numbers, which wrap round and so subtract exactly. A window's
summaries then owe nothing, not even a rounding, to any reading outside it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

RESOLUTION = 2.0**26
"""Whole numbers to a standard deviation, which is finer than the float32 of a summary."""
_FURTHEST = 2.0**9
"""In standard deviations. A window of half a million such squares still fits in int64."""
_RATIO = 4
"""Each span is at least so many times the one before. Closer spans would say much the same."""
_MOST_SPANS = 5
"""Each span adds three numbers for every channel."""


@dataclass(frozen=True)
class Channel:
    """How one column's readings are standardised, and over how many steps they are summarised."""

    center: float
    unit: float
    low: float
    """With `high`: the edges, to which a further reading is pulled in."""
    high: float
    window: int

    def standardised(self, readings: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (readings.clip(self.low, self.high) - self.center) / self.unit


def spans_of(window: int) -> list[int]:
    """The window and some shorter ones that end with it, the shortest first."""
    ratio = max(_RATIO, window ** (1 / _MOST_SPANS) + 1e-9)
    spans = []
    size = float(window)
    while size > 1.5:
        spans.append(round(size))
        size /= ratio
    return spans[::-1]


def summary_count(window: int) -> int:
    return 1 + 3 * len(spans_of(window)) + (window > 1)


class Totals:
    """Running totals of standardised readings, NaN if missing. Windows are `starts` to `stops`."""

    def __init__(self, values: np.ndarray) -> None:
        known = ~np.isnan(values)
        self.values = values
        self._known = np.flatnonzero(known)
        bounded = np.nan_to_num(values).clip(-_FURTHEST, _FURTHEST)
        self._counts = _running(known)
        self._sums = _running(np.rint(bounded * RESOLUTION))
        self._squares = _running(np.rint(bounded * bounded * RESOLUTION))

    def moments(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the count of known readings, their mean and their standard deviation."""
        count = self._counts[stops] - self._counts[starts]
        divisor = np.where(count, count * RESOLUTION, math.nan)
        mean = (self._sums[stops] - self._sums[starts]) / divisor
        variance = (self._squares[stops] - self._squares[starts]) / divisor - mean * mean
        return count, mean, np.sqrt(np.maximum(variance, 0))

    def last(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return each window's last known reading."""
        found = np.full(len(stops), math.nan)
        any_known = self._counts[stops] > self._counts[starts]
        found[any_known] = self.values[self._known[self._counts[stops[any_known]] - 1]]
        return found

    def filled(self, starts: np.ndarray) -> np.ndarray:
        """Every reading, or else the last known one since its entry of `starts`, or else zero."""
        found = self.last(starts, np.arange(1, len(starts) + 1))
        return np.nan_to_num(found).clip(-_FURTHEST, _FURTHEST).astype(np.float32)

    def summaries(
        self, own: np.ndarray, starts: list[np.ndarray], stops: np.ndarray, window: int
    ) -> np.ndarray:
        """(rows, `summary_count`) for the readings at `own`. `starts` has each of `spans_of`.

        They are the latest value; each span's mean and spread, and how far the next shorter span
        lies above it; and how much of the window is there.
        """
        latest = self.values[own].clip(-_FURTHEST, _FURTHEST)
        if starts:
            before = self.last(starts[-1], stops).clip(-_FURTHEST, _FURTHEST)
            latest = np.where(np.isnan(latest), before, latest)
        columns = [latest]
        recent = latest
        for first in starts:
            count, mean, spread = self.moments(first, stops)
            mean = np.where(count, mean, latest)
            columns += [mean, np.where(count, spread, 0 * latest), recent - mean]
            recent = mean
        if starts:
            columns.append(count / window)
        return np.stack(columns, axis=1, dtype=np.float32)


def _running(values: np.ndarray) -> np.ndarray:
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values.astype(np.int64), out=totals[1:])
    return totals
