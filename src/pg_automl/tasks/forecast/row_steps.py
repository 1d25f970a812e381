"""The series and the step number of every row of a spool.

Nothing here sorts the rows. Each pass takes them a block at a time, so that time grows with their
number alone, and no more than 16 bytes of each are held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.common.time_steps import Step
from pg_automl.data.spool import Spool
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.timeline import is_timed, series_of, times_of, untimed_warnings

_BLOCK_ROWS = 1 << 20
"""Each array of a block then takes 8 MB."""
_OWN_PHASE = 0.35
"""In steps. A series whose first reading is this far from a step keeps time by that reading. Its
jitter would otherwise round its readings now up and now down."""
NEVER = np.iinfo(np.int64).max // 2
"""A step number beyond all others, to which a window can still be added."""


class RowSteps:
    """Its arrays have an entry for each row, but for `phases`."""

    placed: np.ndarray
    """The row has a time, at a step that occurs."""
    known: np.ndarray
    """Its targets are history."""
    steps: np.ndarray
    phases: np.ndarray
    """For each series, how long after a step its readings are due, in the clock's units."""

    def __init__(self, spool: Spool, step: Step, source_rows: int, notices: list[Notice]) -> None:
        """Rows after the first `source_rows` are yet to happen, and their targets are not read."""
        self.spool = spool
        self.clock = Clock(step, spool.layout)
        self.series, self.names = series_of(spool)
        self.count = len(self.names)
        """Of the series."""
        self._read_rows(source_rows, notices)
        self._number_steps(notices)

    def blocks(self) -> Iterator[slice]:
        return row_blocks(self.spool)

    def times(self, rows: slice, mask: np.ndarray) -> np.ndarray:
        return times_of(self.spool.columns["time"], rows.start, rows.stop)[mask[rows]]

    def where(self, test: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.concatenate([test(rows) for rows in self.blocks()])

    def extreme_steps(self, pick: np.ufunc, mask: np.ndarray) -> np.ndarray:
        """Return each series' least or greatest step among some rows; with none, a far one."""
        found = np.full(self.count, NEVER if pick is np.minimum else -NEVER)
        for rows in self.blocks():
            pick.at(found, self.series[rows][mask[rows]], self.steps[rows][mask[rows]])
        return found

    def extreme_times(self, pick: np.ufunc, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' least or greatest time among some rows, and whether it has any."""
        found = np.zeros(self.count, self.spool.columns["time"].disk.dtype)
        present = np.zeros(self.count, bool)
        for rows in self.blocks():
            series = self.series[rows][mask[rows]]
            times = self.times(rows, mask)
            unseen = ~present[series]
            found[series[unseen]] = times[unseen]
            present[series] = True
            pick.at(found, series, times)
        return found, present

    def _read_rows(self, source_rows: int, notices: list[Notice]) -> None:
        """Find the rows that have a time, and those that have a target too."""
        spool = self.spool
        self.placed = np.empty(spool.rows, bool)
        self.known = np.zeros(spool.rows, bool)
        for rows in self.blocks():
            self.placed[rows] = is_timed(times_of(spool.columns["time"], rows.start, rows.stop))
            for target in spool.targets:
                self.known[rows] |= np.isfinite(target.numbers(rows.start, rows.stop))
        if not self.placed.any():
            raise BadData("no row has a time")
        untimed = int((~self.placed[:source_rows]).sum())
        notices += untimed_warnings(spool.layout, untimed)
        self.known[source_rows:] = False
        self.known &= self.placed

    def _number_steps(self, notices: list[Notice]) -> None:
        """Give each row its step number, and set aside those of steps that never occur."""
        clock = self.clock
        self.phases = self._own_phases()
        self.steps = np.zeros(self.spool.rows, np.int64)
        readings = int(self.known.sum())
        for rows in self.blocks():
            timed = self.placed[rows].copy()
            phases = self.phases[self.series[rows][timed]]
            ticks = clock.nearest(self.times(rows, self.placed), phases)
            self.steps[rows][timed] = clock.numbers(ticks)
            self.placed[rows][timed] = clock.occurs(ticks)
        self.known &= self.placed
        if readings > self.known.sum():
            count = counted(readings - int(self.known.sum()), "row")
            text = f"left out: {count} at times of the week or the year that the model skips"
            notices.append(Notice(text, warning=True, left_out=True))

    def _own_phases(self) -> np.ndarray:
        clock = self.clock
        firsts, present = self.extreme_times(np.minimum, self.placed)
        _, past = clock.locate(firsts[present])
        past = np.where(past > clock.size / 2, past - clock.size, past)
        phases = np.zeros(self.count, past.dtype)
        if not clock.step.pooled:
            phases[present] = np.where(np.abs(past) > _OWN_PHASE * clock.size, past, 0)
        return phases


def row_blocks(spool: Spool, part: range | None = None) -> Iterator[slice]:
    part = range(spool.rows) if part is None else part
    for start in range(part.start, part.stop, _BLOCK_ROWS):
        spool.check()
        yield slice(start, min(start + _BLOCK_ROWS, part.stop))


def distinct(blocks: Iterator[np.ndarray]) -> np.ndarray:
    """Return the sorted distinct values of some blocks."""
    return np.unique(np.concatenate([np.unique(block) for block in blocks]))
