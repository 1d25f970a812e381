"""A stream resampled to its step. Only the steps that have a reading are held."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW
from pg_automl.common.time_steps import Step
from pg_automl.tasks.streams.clock import ROUNDING, Clock
from pg_automl.tasks.streams.timeline import Timeline

OUT_OF_REACH = MAX_WINDOW + MAX_HORIZON + 1
"""In steps. No window or horizon reaches across a gap this long."""
_OWN_PHASE = 0.35
"""A series whose first reading is this far from a step keeps time by that reading. Its jitter
would otherwise round its readings now up and now down."""
_SAME_LATENESS = 1e-7
"""In steps. It allows for the rounding of float64."""


class Grid:
    """A cell is one step of one series. Arrays have an entry for each cell, in order."""

    def __init__(self, timeline: Timeline, step: Step) -> None:
        if not timeline.timed.any():
            raise BadData("no row has a time")
        self.timeline = timeline
        self.clock = Clock(step, timeline.layout)
        self._rows = timeline.order[timeline.timed]
        first = timeline.first[timeline.timed]
        steps = self.clock.steps(timeline.times[timeline.timed])
        if step.pooled:
            phases = np.zeros(len(steps))
            whole = np.floor(steps + ROUNDING)
        else:
            phases = steps[first] - np.rint(steps[first])
            phases = np.where(np.abs(phases) > _OWN_PHASE, phases, 0)[first.cumsum() - 1]
            whole = np.rint(steps - phases)
        gaps = np.where(first, OUT_OF_REACH, np.diff(whole, prepend=0).clip(0, OUT_OF_REACH))
        self._starts = np.flatnonzero(gaps)
        lasts = np.append(self._starts[1:], len(steps)) - 1
        self.rows = self._rows[lasts]
        """The spool's row of the cell's last reading."""
        self.series = timeline.series[timeline.timed][self._starts]
        self.steps = (whole + phases)[self._starts]
        """The cell's time, in steps since the clock's origin."""
        self._lateness = np.zeros(len(lasts)) if step.pooled else steps[lasts] - self.steps
        self.positions = gaps[self._starts].astype(np.int64).cumsum()
        """The cell's place on one line of steps, where each series is out of the others' reach."""

    def means(self, values: np.ndarray) -> np.ndarray:
        """Average each cell's known readings. `values` has one for each row of the spool."""
        values = values[self._rows]
        if len(values) == len(self._starts):
            return values
        counts = np.add.reduceat(~np.isnan(values), self._starts, dtype=np.int64)
        totals = np.add.reduceat(np.nan_to_num(values), self._starts)
        return totals / np.where(counts, counts, np.nan)

    def cells_at(self, positions: np.ndarray) -> np.ndarray:
        """Return the cell at each position, or -1."""
        nearest = np.searchsorted(self.positions, positions).clip(max=len(self.positions) - 1)
        return np.where(self.positions[nearest] == positions, nearest, -1)

    def cells(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (origins, offsets): the cell so many steps after each origin, or -1."""
        wanted = self.positions[origins, None] + offsets
        found = (origins[:, None] + offsets).clip(0, len(self.positions) - 1)
        missed = self.positions[found] != wanted  # only gaps need a search
        found[missed] = self.cells_at(wanted[missed])
        return found

    def times(self, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the times so many steps after each origin. A series that is always late by the
        same time stays so."""
        lateness = self._lateness[origins]
        before = self._lateness[np.maximum(origins - 1, 0)]
        habitual = (origins > 0) & (np.abs(lateness - before) < _SAME_LATENESS)
        starts = self.steps[origins] + np.where(habitual, lateness, 0)
        return self.clock.times(starts[:, None] + steps)

    def bounds(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last of the `known` cells of each series that has any."""
        cells = np.flatnonzero(known)
        firsts = np.flatnonzero(np.diff(self.series[cells], prepend=-1))
        return cells[firsts], cells[np.append(firsts[1:], len(cells))[: len(firsts)] - 1]

    def ages(self, known: np.ndarray) -> np.ndarray:
        """Count the `known` cells of each cell's series, up to and including that cell."""
        counts = known.cumsum()
        firsts = np.searchsorted(self.series, self.series)
        return counts - counts[firsts] + known[firsts]


def values_at(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the values of some cells, with NaN for a cell of -1."""
    return np.where(cells >= 0, values[cells], np.nan)
