"""Finding the cell of every row of a spool.

Nothing here sorts the rows. Each pass takes them a block at a time, so that time grows with their
number alone, and no more than 16 bytes of each are held.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.common.limits import MAX_HORIZON, MAX_STEPS, MAX_WINDOW, check_limit
from pg_automl.common.time_steps import DAY, Stream
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.midnights import QUARTER_HOUR, shift_with_seasons, zone_of_midnights
from pg_automl.tasks.forecast.unfinished import EDGE_STEPS, stops_short
from pg_automl.tasks.streams.clock import MONTH, Clock, zone_of
from pg_automl.tasks.streams.spellings import months_of
from pg_automl.tasks.streams.timeline import (
    describe_series,
    is_timed,
    series_of,
    times_of,
    untimed_warnings,
)

_BLOCK_ROWS = 1 << 20
"""Each array of a block then takes 8 MB."""
_OUT_OF_REACH = MAX_WINDOW + MAX_HORIZON
"""In steps. No window or horizon reaches across a longer gap, so it needs no cells."""
_OWN_PHASE = 0.35
"""In steps. A series whose first reading is this far from a step keeps time by that reading. Its
jitter would otherwise round its readings now up and now down."""
_SAME_LATENESS = 1e-7
"""In steps. It allows for the rounding of float64."""
_NEVER = np.iinfo(np.int64).max // 2
"""A step number beyond all others, to which a window can still be added."""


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
        self._clock = Clock(stream.step, spool.layout)
        self._notices = notices
        self.source = range(spool.rows - future_rows)
        self.future = range(self.source.stop, spool.rows)
        self.has_future = future_rows > 0
        self._last_whole = -_NEVER
        self._series, self._names = series_of(spool)
        self._count = len(self._names)
        self._read_rows()
        self._number_steps()
        if stream.step.pooled:
            self._forget_partial_steps()
        lateness = self._lateness()
        zones = self._own_zones()
        labels = self._split_at_silences()
        self._lay_out(labels, lateness[labels], zones[labels])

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

    def _blocks(self) -> Iterator[slice]:
        return row_blocks(self._spool)

    def _times(self, rows: slice, mask: np.ndarray) -> np.ndarray:
        return times_of(self._spool.columns["time"], rows.start, rows.stop)[mask[rows]]

    def _read_rows(self) -> None:
        """Find the rows that have a time, and those that have a target too."""
        spool = self._spool
        self._placed = np.empty(spool.rows, bool)
        self.known = np.zeros(spool.rows, bool)
        for rows in self._blocks():
            self._placed[rows] = is_timed(times_of(spool.columns["time"], rows.start, rows.stop))
            for target in spool.targets:
                self.known[rows] |= np.isfinite(target.numbers(rows.start, rows.stop))
        if not self._placed.any():
            raise BadData("no row has a time")
        untimed = int((~self._placed[: self.source.stop]).sum())
        self._notices += untimed_warnings(spool.layout, untimed)
        self.known[self.source.stop :] = False
        self.known &= self._placed

    def _number_steps(self) -> None:
        """Give each row its step number, and set aside those of steps that never occur."""
        clock = self._clock
        self._phases = self._own_phases()
        self._steps = np.zeros(self._spool.rows, np.int64)
        readings = int(self.known.sum())
        for rows in self._blocks():
            timed = self._placed[rows].copy()
            phases = self._phases[self._series[rows][timed]]
            ticks = clock.nearest(self._times(rows, self._placed), phases)
            self._steps[rows][timed] = clock.numbers(ticks)
            self._placed[rows][timed] = clock.occurs(ticks)
        self.known &= self._placed
        if readings > self.known.sum():
            count = counted(readings - int(self.known.sum()), "row")
            text = f"left out: {count} at times of the week or the year that the model skips"
            self._notices.append(Notice(text, warning=True, left_out=True))

    def _own_phases(self) -> np.ndarray:
        """Return how long after a step each series' readings are due, in the clock's units."""
        clock = self._clock
        firsts, present = self._extreme_times(np.minimum, self._placed)
        _, past = clock.locate(firsts[present])
        past = np.where(past > clock.size / 2, past - clock.size, past)
        phases = np.zeros(self._count, past.dtype)
        if not clock.step.pooled:
            phases[present] = np.where(np.abs(past) > _OWN_PHASE * clock.size, past, 0)
        return phases

    def _forget_partial_steps(self) -> None:
        """A step that holds several readings is no history if those of its start or its end lack.

        Where a missing row is a zero, only the start and the end of the whole table can lack.
        """
        for side in (1, -1):
            edges = side * self._extreme_steps(np.maximum if side > 0 else np.minimum, self.known)
            if self._stream.zero_filled:
                edges[:] = edges.max()
            groups = np.arange(self._count) * (not self._stream.zero_filled)
            margins = np.full((groups[-1] + 1, EDGE_STEPS), np.inf)
            counts = np.zeros(margins.shape, np.int64)
            for rows in self._blocks():
                depths = edges[self._series[rows]] - side * self._steps[rows]
                near = self.known[rows] & (depths < EDGE_STEPS)
                places = (groups[self._series[rows][near]], depths[near])
                times = times_of(self._spool.columns["time"], rows.start, rows.stop)[near]
                np.minimum.at(margins, places, self._margins(times, side))
                np.add.at(counts, places, 1)
            partial = np.where(stops_short(margins, counts)[groups], edges, _NEVER)
            readings = int(self.known.sum())
            for rows in self._blocks():
                self.known[rows] &= side * self._steps[rows] != partial[self._series[rows]]
            if side > 0 and readings > self.known.sum():
                self._last_whole = int(edges.max()) - 1
                count = counted(readings - int(self.known.sum()), "reading")
                text = f"the last step is unfinished, so it is forecast; its {count} are not used"
                self._notices.append(Notice(text))

    def _margins(self, times: np.ndarray, side: int) -> np.ndarray:
        """Return the share of its step that lies after each time, or for a `side` of -1 before."""
        clock = self._clock
        ticks, _ = clock.locate(times)
        points = np.stack([clock.times(ticks), times, clock.times(ticks + 1)])
        starts, moments, ends = clock.local(points) if clock.step.spelling else points
        return (ends - moments if side > 0 else moments - starts) / (ends - starts)

    def _lateness(self) -> np.ndarray:
        """Return how long after the clock's steps each series is to be continued, in its units.

        One whose last two readings were late alike stays so, which keeps its day of the month.
        """
        clock = self._clock
        lateness = self._phases.copy()
        if clock.step.pooled:
            return lateness
        last_steps = self._extreme_steps(np.maximum, self._placed)
        earlier = self._where(lambda rows: self._steps[rows] < last_steps[self._series[rows]])
        last, present = self._extreme_times(np.maximum, self._placed)
        before, several = self._extreme_times(np.maximum, self._placed & earlier)
        times = np.stack([np.where(several, before, last), last])[:, present]
        ticks = clock.nearest(times, self._phases[present])
        own = (clock.units(times) - clock.start(ticks)).max(axis=0)
        if clock.step.unit == "month":
            moments = clock.local(times) if clock.step.wall or clock.step.spelling else times
            at_ends = (months_of(moments + DAY) > months_of(moments)).all(axis=0)
            days_short = (MONTH - 1 - (clock.start(ticks[1]) + own) % MONTH) // DAY
            own += np.where(at_ends, days_short * DAY, 0)
        tolerance = 0 if times.dtype.kind == "i" else _SAME_LATENESS * clock.size
        habitual = (np.abs(clock.times(ticks, own) - times) <= tolerance).all(axis=0)
        lateness[present] = np.where(habitual, own, lateness[present])
        return lateness

    def _own_zones(self) -> np.ndarray:
        """Return the zone of each series whose days begin at midnights that the clock misses."""
        clock = self._clock
        zones = np.full(self._count, "", object)
        if not zone_of(self._spool.layout) or clock.step.pooled or clock.size % DAY:
            return zones
        earliest = np.full(self._count, DAY)
        latest = np.full(self._count, 0)
        for rows in self._blocks():
            series = self._series[rows][self._placed[rows]]
            times_of_day = clock.units(self._times(rows, self._placed)) % DAY
            np.minimum.at(earliest, series, times_of_day)
            np.maximum.at(latest, series, times_of_day)
        # Series that shift alike are taken together, since a zone takes a search to find.
        habits = earliest // QUARTER_HOUR * DAY + latest
        habits[~shift_with_seasons(earliest, latest)] = -1
        for habit in np.unique(habits[habits >= 0]):
            alike = habits == habit
            own = alike[self._series] & self._placed
            zones[alike] = zone_of_midnights(distinct(self._times(r, own) for r in self._blocks()))
        return zones

    def _split_at_silences(self) -> np.ndarray:
        """Renumber the series, so that none spans a time when all were silent for very long.

        Return the place of each one's name.
        """
        steps = distinct(self._steps[rows][self.known[rows]] for rows in self._blocks())
        resumed = steps[1:][np.diff(steps) > _OUT_OF_REACH]
        if self._stream.zero_filled or not len(resumed):
            return np.arange(self._count)
        eras = len(resumed) + 1

        def keys(rows: slice) -> np.ndarray:
            era = np.searchsorted(resumed, self._steps[rows], "right")
            return self._series[rows] * np.int64(eras) + era

        kept = distinct(keys(rows) for rows in self._blocks())
        for rows in self._blocks():
            self._series[rows] = np.searchsorted(kept, keys(rows))
        self._count = len(kept)
        return kept // eras

    def _lay_out(self, labels: np.ndarray, lateness: np.ndarray, zones: np.ndarray) -> None:
        """Make the grid, and turn each row's step number into its cell."""
        stream = self._stream
        in_source = self._placed.copy()
        in_source[self.source.stop :] = False
        firsts = self._extreme_steps(np.minimum, in_source)
        ends = self._extreme_steps(np.maximum, self.known)
        kept = ends > -_NEVER
        if stream.zero_filled:
            ends[kept] = max(ends.max(), self._last_whole)
        new = np.zeros(self._count, bool)
        ahead = 0
        if self.has_future:
            ahead = stream.horizon
            new, origins = self._new_series(labels, kept, int(ends.max()))
            ends[new] = origins[new]
            firsts[new] = origins[new] - stream.window + 1
            kept |= new
        self._warn_of_unread(labels, kept)

        lengths = np.where(kept, ends + ahead - firsts + 1, 0)
        hint = "Give a longer time_step, or leave out rows whose times lie far from the others."
        steps = int(lengths.sum(dtype=float))
        check_limit("the number of steps in all series", steps, MAX_STEPS, hint)
        starts = np.append(0, lengths.cumsum())
        key_rows = np.zeros(self._count, np.int64)
        self.cells = np.empty(self._spool.rows, np.int32)
        for rows in self._blocks():
            series = self._series[rows]
            key_rows[series] = np.arange(rows.start, rows.stop)
            offsets = self._steps[rows] - firsts[series]
            inside = self._placed[rows] & (offsets >= 0) & (offsets < lengths[series])
            self.cells[rows] = np.where(inside, starts[series] + offsets, -1)
        del self._steps, self._series, self._placed
        self.ends = ends[kept]
        self.new = new[kept]
        self.grid = Grid(
            self._clock,
            self._spool.layout,
            np.append(starts[:-1][kept], starts[-1]),
            firsts[kept],
            lateness[kept],
            zones[kept],
            key_rows[kept],
            labels[kept],
            self._names,
        )

    def _in_source(self) -> np.ndarray:
        found = np.zeros(self._count, bool)
        for rows in row_blocks(self._spool, self.source):
            found[self._series[rows]] = True
        return found

    def _new_series(
        self, labels: np.ndarray, has_history: np.ndarray, last: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mask the series that only `future_table` tells of, and return the step before each.

        That is the source's `last`, unless the series' rows lie elsewhere in time.
        """
        planned = self._placed.copy()
        planned[: self.source.stop] = False
        firsts = self._extreme_steps(np.minimum, planned)
        later = self._where(lambda rows: self._steps[rows] > last)
        first_later = self._extreme_steps(np.minimum, planned & later)
        wanted = (first_later < _NEVER) | ((firsts < _NEVER) & ~self._in_source())
        new = wanted & ~np.isin(labels, labels[has_history]) & has_history.any()
        firsts = np.where(first_later < _NEVER, first_later, firsts)
        soon = (firsts > last) & (firsts <= last + self._stream.horizon)
        return new, np.where(soon, last, firsts - 1)

    def _warn_of_unread(self, labels: np.ndarray, kept: np.ndarray) -> None:
        unread = np.setdiff1d(labels[self._in_source()], labels[kept])
        self.unread_warnings = []
        if len(unread):
            which = describe_series(self._spool.layout, self._names, unread)
            text = f"there is no reading to continue {which} from"
            self.unread_warnings.append(Notice(text, warning=True))

    def _where(self, test: Callable[[slice], np.ndarray]) -> np.ndarray:
        return np.concatenate([test(rows) for rows in self._blocks()])

    def _extreme_steps(self, pick: np.ufunc, mask: np.ndarray) -> np.ndarray:
        """Return each series' least or greatest step among some rows; with none, a far one."""
        found = np.full(self._count, _NEVER if pick is np.minimum else -_NEVER)
        for rows in self._blocks():
            pick.at(found, self._series[rows][mask[rows]], self._steps[rows][mask[rows]])
        return found

    def _extreme_times(self, pick: np.ufunc, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each series' least or greatest time among some rows, and whether it has any."""
        found = np.zeros(self._count, self._spool.columns["time"].disk.dtype)
        present = np.zeros(self._count, bool)
        for rows in self._blocks():
            series = self._series[rows][mask[rows]]
            times = self._times(rows, mask)
            unseen = ~present[series]
            found[series[unseen]] = times[unseen]
            present[series] = True
            pick.at(found, series, times)
        return found, present


def row_blocks(spool: Spool, part: range | None = None) -> Iterator[slice]:
    part = range(spool.rows) if part is None else part
    for start in range(part.start, part.stop, _BLOCK_ROWS):
        spool.check()
        yield slice(start, min(start + _BLOCK_ROWS, part.stop))


def distinct(blocks: Iterator[np.ndarray]) -> np.ndarray:
    """Return the sorted distinct values of some blocks."""
    return np.unique(np.concatenate([np.unique(block) for block in blocks]))
