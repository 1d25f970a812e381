"""Laying series out on a grid, and finding the cell of every row of a spool."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.common.limits import MAX_HORIZON, MAX_STEPS, MAX_WINDOW, check_limit
from pg_automl.common.time_steps import Stream
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.lateness import lateness_of
from pg_automl.tasks.forecast.midnights import zones_of
from pg_automl.tasks.forecast.row_steps import NEVER, RowSteps, distinct, row_blocks
from pg_automl.tasks.forecast.unfinished import forget_partial_steps
from pg_automl.tasks.streams.timeline import describe_series, times_of

_OUT_OF_REACH = MAX_WINDOW + MAX_HORIZON
"""In steps. No window or horizon reaches across a longer gap, so it needs no cells."""


class Placement:
    """The grid of a spool's series, and where each row lies on it."""

    grid: Grid
    cells: np.ndarray
    """For each row, its cell or -1."""
    known: np.ndarray
    """For each row, whether its targets are history."""
    ends: np.ndarray
    """For each series, the step number up to which it is history."""
    new: np.ndarray
    """For each series, whether it has no history, and cells only for `future_table`'s sake."""
    unread_warnings: list[Notice]
    """Of the source's series that have nothing to be continued from."""

    def __init__(
        self, spool: Spool, stream: Stream, future_rows: int, notices: list[Notice]
    ) -> None:
        """The spool's last `future_rows` are yet to happen, so their targets are not read."""
        self._spool = spool
        self._stream = stream
        self.source = range(spool.rows - future_rows)
        self.future = range(self.source.stop, spool.rows)
        self.has_future = future_rows > 0
        table = RowSteps(spool, stream.step, len(self.source), notices)
        last_whole = -NEVER
        if stream.step.pooled:
            last_whole = forget_partial_steps(table, stream.zero_filled, notices)
        self.known = table.known
        self._lay_out(table, last_whole)

    def occupied(self, part: range) -> np.ndarray:
        """Mask the cells that have a row in a part of the spool."""
        found = np.zeros(self.grid.size + 1, bool)
        for rows in row_blocks(self._spool, part):
            found[self.cells[rows]] = True
        return found[:-1]

    def absent(self) -> np.ndarray:
        """Mask the cells of the past for which the source has no row."""
        unborn = self.new.repeat(np.diff(self.grid.starts))
        return ~(self.occupied(self.source) | self.grid.after(self.ends) | unborn)

    def add_up(
        self, read: Callable[[slice], np.ndarray], part: range, totals: np.ndarray
    ) -> np.ndarray:
        """Add the numbers of a part of the spool to their cells' `totals`. Return their counts."""
        counts = np.zeros(self.grid.size, np.int32)
        for rows in row_blocks(self._spool, part):
            numbers = read(rows)
            counted_rows = (self.cells[rows] >= 0) & ~np.isnan(numbers)
            cells = self.cells[rows][counted_rows]
            np.add.at(totals, cells, numbers[counted_rows])
            np.add.at(counts, cells, np.int32(1))
        return counts

    def latest_rows(self, part: range) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of a part of the spool, each with a mask of its cells' latest rows."""
        column = self._spool.columns["time"]
        earliest = -np.inf if column.disk.dtype.kind == "f" else np.iinfo(np.int64).min
        latest = np.full(self.grid.size + 1, earliest)
        for rows in row_blocks(self._spool, part):
            np.fmax.at(latest, self.cells[rows], times_of(column, rows.start, rows.stop))
        for rows in row_blocks(self._spool, part):
            cells = self.cells[rows]
            yield rows, (cells >= 0) & (times_of(column, rows.start, rows.stop) == latest[cells])

    def _split_at_silences(self, table: RowSteps) -> np.ndarray:
        """Renumber the series, so that none spans a time when all were silent for very long.

        Return the place of each one's name.
        """
        steps = distinct(table.steps[rows][table.known[rows]] for rows in table.blocks())
        resumed = steps[1:][np.diff(steps) > _OUT_OF_REACH]
        if self._stream.zero_filled or not len(resumed):
            return np.arange(table.count)
        eras = len(resumed) + 1

        def keys(rows: slice) -> np.ndarray:
            era = np.searchsorted(resumed, table.steps[rows], "right")
            return table.series[rows] * np.int64(eras) + era

        kept = distinct(keys(rows) for rows in table.blocks())
        for rows in table.blocks():
            table.series[rows] = np.searchsorted(kept, keys(rows))
        table.count = len(kept)
        return kept // eras

    def _lay_out(self, table: RowSteps, last_whole: int) -> None:
        """Make the grid, and turn each row's step number into its cell."""
        stream = self._stream
        lateness = lateness_of(table)
        zones = zones_of(table)
        labels = self._split_at_silences(table)
        in_source = table.placed.copy()
        in_source[self.source.stop :] = False
        firsts = table.extreme_steps(np.minimum, in_source)
        ends = table.extreme_steps(np.maximum, table.known)
        kept = ends > -NEVER
        if stream.zero_filled:
            ends[kept] = max(ends.max(), last_whole)
        new = np.zeros(table.count, bool)
        ahead = 0
        if self.has_future:
            ahead = stream.horizon
            new, origins = self._new_series(table, labels, kept, int(ends.max()))
            ends[new] = origins[new]
            firsts[new] = origins[new] - stream.window + 1
            kept |= new
        self._warn_of_unread(table, labels, kept)

        # A series that is shut on the source's last steps is continued from the end of them.
        behind = np.where(kept & ~new, ends[~new].max(initial=-NEVER) - ends, 0)
        behind[behind >= stream.step.open_cycle] = 0
        lengths = np.where(kept, ends + behind + ahead - firsts + 1, 0)
        hint = "Give a longer time_step, or leave out rows whose times lie far from the others."
        steps = int(lengths.sum(dtype=float))
        check_limit("the number of steps in all series", steps, MAX_STEPS, hint)
        starts = np.append(0, lengths.cumsum())
        key_rows = np.zeros(table.count, np.int64)
        self.cells = np.empty(table.spool.rows, np.int32)
        for rows in table.blocks():
            series = table.series[rows]
            key_rows[series] = np.arange(rows.start, rows.stop)
            offsets = table.steps[rows] - firsts[series]
            inside = table.placed[rows] & (offsets >= 0) & (offsets < lengths[series])
            self.cells[rows] = np.where(inside, starts[series] + offsets, -1)
        self.ends = ends[kept]
        self.new = new[kept]
        self.grid = Grid(
            table.clock,
            table.spool.layout,
            np.append(starts[:-1][kept], starts[-1]),
            firsts[kept],
            lateness[labels[kept]],
            zones[labels[kept]],
            key_rows[kept],
            labels[kept],
            table.names,
        )

    def _in_source(self, table: RowSteps) -> np.ndarray:
        found = np.zeros(table.count, bool)
        for rows in row_blocks(table.spool, self.source):
            found[table.series[rows]] = True
        return found

    def _new_series(
        self, table: RowSteps, labels: np.ndarray, has_history: np.ndarray, last: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mask the series that only `future_table` tells of, and return the step before each.

        That is the source's `last`, unless the series' rows lie elsewhere in time.
        """
        planned = table.placed.copy()
        planned[: self.source.stop] = False
        firsts = table.extreme_steps(np.minimum, planned)
        later = table.where(lambda rows: table.steps[rows] > last)
        first_later = table.extreme_steps(np.minimum, planned & later)
        wanted = (first_later < NEVER) | ((firsts < NEVER) & ~self._in_source(table))
        new = wanted & ~np.isin(labels, labels[has_history]) & has_history.any()
        firsts = np.where(first_later < NEVER, first_later, firsts)
        soon = (firsts > last) & (firsts <= last + self._stream.horizon)
        return new, np.where(soon, last, firsts - 1)

    def _warn_of_unread(self, table: RowSteps, labels: np.ndarray, kept: np.ndarray) -> None:
        unread = np.setdiff1d(labels[self._in_source(table)], labels[kept])
        self.unread_warnings = []
        if len(unread):
            which = describe_series(table.spool.layout, table.names, unread)
            text = f"there is no reading to continue {which} from"
            self.unread_warnings.append(Notice(text, warning=True))
