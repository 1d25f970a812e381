"""A stream resampled to its step, for forecasting. Only the steps that have a reading are held."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW
from pg_automl.common.streams import Step
from pg_automl.data.streams.clock import Clock
from pg_automl.data.streams.timeline import Timeline

_BEYOND = MAX_WINDOW + MAX_HORIZON + 1
_OWN_PHASE = 0.35
"""A series whose first reading is so far from a step keeps time by that reading."""


class Grid:
    """A cell is one step of one series. Arrays have an entry for each, in order."""

    def __init__(self, timeline: Timeline, step: Step) -> None:
        if not timeline.timed.any():
            raise BadData("no row has a time")
        self.timeline, self.clock = timeline, Clock(step, timeline.layout)
        self._rows, first = timeline.order[timeline.timed], timeline.first[timeline.timed]
        steps = self.clock.steps(timeline.times[timeline.timed])
        if step.pooled:
            whole, phases = np.floor(steps + 1e-9), np.zeros(len(steps))
        else:
            phases = steps[first] - np.rint(steps[first])
            phases = np.where(np.abs(phases) > _OWN_PHASE, phases, 0)[first.cumsum() - 1]
            whole = np.rint(steps - phases)
        gaps = np.where(first, _BEYOND, np.diff(whole, prepend=0).clip(0, _BEYOND))
        self._starts = np.flatnonzero(gaps)
        lasts = np.append(self._starts[1:], len(steps)) - 1
        self.rows = self._rows[lasts]
        """Of the spool: its last reading."""
        self.series = timeline.series[timeline.timed][self._starts]
        self.steps = (whole + phases)[self._starts]
        """Since the clock's origin."""
        self._lateness = (steps[lasts] - self.steps) * (not step.pooled)
        self.positions = gaps[self._starts].astype(np.int64).cumsum()
        """On one line, where no window or horizon reaches from one series to the next."""

    def means(self, values: np.ndarray) -> np.ndarray:
        """Of each cell's known readings. `values` has one for each row of the spool."""
        values = values[self._rows]
        if len(values) == len(self._starts):
            return values
        counts = np.add.reduceat(~np.isnan(values), self._starts, dtype=np.int64)
        totals = np.add.reduceat(np.nan_to_num(values), self._starts)
        return totals / np.where(counts, counts, np.nan)

    def cells(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(origins, offsets): the cell so many steps after each origin, or -1."""
        wanted = self.positions[origins, None] + offsets
        found = (origins[:, None] + offsets).clip(0, len(self.positions) - 1)
        if (missed := self.positions[found] != wanted).any():  # only gaps need a search
            wanted = wanted[missed]
            near = np.searchsorted(self.positions, wanted).clip(max=len(self.positions) - 1)
            found[missed] = np.where(self.positions[near] == wanted, near, -1)
        return found

    def times(self, origins: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """(origins, ahead). A series that is always late by the same time stays so."""
        own, before = self._lateness[origins], np.maximum(origins - 1, 0)
        always = (np.abs(own - self._lateness[before]) < 1e-7) & (before < origins)
        return self.clock.times((self.steps[origins] + own * always)[:, None] + ahead)

    def bounds(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last of the `known` cells of each series that has any."""
        cells = np.flatnonzero(known)
        firsts = np.flatnonzero(np.diff(self.series[cells], prepend=-1))
        return cells[firsts], cells[np.append(firsts[1:], len(cells))[: len(firsts)] - 1]

    def ages(self, known: np.ndarray) -> np.ndarray:
        """The `known` cells of its series up to and including each cell."""
        counts = known.cumsum()
        firsts = np.searchsorted(self.series, self.series)
        return counts - counts[firsts] + known[firsts]


def looked_up(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.where(cells >= 0, values[cells], np.nan)


def carried_forward(values: np.ndarray) -> np.ndarray:
    """Along each row, a missing value repeats the one before it."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    places = np.maximum.accumulate(np.where(missing, 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, places, axis=1)


def row_means(values: np.ndarray) -> np.ndarray:
    """Of what is known along the last axis; NaN where nothing is."""
    counts = (~np.isnan(values)).sum(-1)
    return np.nansum(values, -1) / np.where(counts, counts, np.nan)
