"""Series laid end to end, with a cell for every step of each."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pg_automl.common.layout import Layout
from pg_automl.tasks.forecast.midnights import nearest_midnights
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.timeline import describe_series


@dataclass(frozen=True)
class Grid:
    """Series `i` owns the cells from `starts[i]` up to `starts[i + 1]`.

    Its arrays have an entry for each series, so it takes little memory however long they are. One
    that falls silent for longer than any window reaches is two series here, with one name.
    """

    clock: Clock
    layout: Layout
    starts: np.ndarray
    first_steps: np.ndarray
    """The step number of the first cell. Step numbers are common to all series."""
    lateness: np.ndarray
    """How long after the clock's steps its own fall, in the clock's units."""
    zones: np.ndarray
    """The name of the zone at whose midnights its steps fall, or "" if the clock has them right."""
    rows: np.ndarray
    """One of its rows in the spool, which holds its key."""
    labels: np.ndarray
    """The place of its name in `names`."""
    names: list[str | None]

    def __len__(self) -> int:
        return len(self.first_steps)

    @cached_property
    def size(self) -> int:
        """The number of cells."""
        return int(self.starts[-1])

    def series_of(self, cells: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, cells, "right") - 1

    def steps_of(self, cells: np.ndarray) -> np.ndarray:
        series = self.series_of(cells)
        return cells - self.starts[series] + self.first_steps[series]

    def cells(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (origins, offsets): the cell so many steps after each origin, or -1."""
        series = self.series_of(origins)[:, None]
        cells = origins[:, None] + offsets
        return np.where(
            (cells >= self.starts[series]) & (cells < self.starts[series + 1]), cells, -1
        )

    def cells_at(self, series: np.ndarray, steps: np.ndarray | int) -> np.ndarray:
        """Return the cell of each series at a step number, or -1."""
        cells = self.starts[series] + steps - self.first_steps[series]
        return np.where(
            (cells >= self.starts[series]) & (cells < self.starts[series + 1]), cells, -1
        )

    def times(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (origins, offsets): the exact time so many steps after each origin."""
        return self._times(origins, offsets, on_wall=False)

    def local_times(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """As `times`, but a date is in microseconds since 1970 on the series' own wall clock."""
        return self._times(origins, offsets, on_wall=True)

    def _times(self, origins: np.ndarray, offsets: np.ndarray, on_wall: bool) -> np.ndarray:
        series = self.series_of(origins)
        ticks = self.clock.ticks(self.steps_of(origins)[:, None] + offsets)
        times = self.clock.times(ticks, self.lateness[series, None])
        found = self.clock.local(times) if on_wall else times
        for zone in self._zone_names:
            own = self.zones[series] == zone
            instants, local = nearest_midnights(zone, times[own])
            found[own] = local if on_wall else instants
        return found

    @cached_property
    def _zone_names(self) -> set[str]:
        return set(self.zones) - {""}

    def bounds(self, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and the last of the `known` cells of each series that has any."""
        begins = np.union1d(np.flatnonzero(known[1:] & ~known[:-1]) + 1, self.starts[:-1])
        ends = np.union1d(np.flatnonzero(known[:-1] & ~known[1:]), self.starts[1:] - 1)
        begins = begins[known[begins]]
        ends = ends[known[ends]]
        firsts = begins[np.diff(self.series_of(begins), prepend=-1) > 0]
        return firsts, ends[np.diff(self.series_of(ends), append=len(self)) > 0]

    def ages(self, known: np.ndarray) -> np.ndarray:
        """Count the `known` cells of each cell's series, up to and including that cell."""
        counts = known.astype(np.int32)
        totals = np.add.reduceat(counts, self.starts[:-1], dtype=np.int32)
        counts[self.starts[1:-1]] -= totals[:-1]
        return np.cumsum(counts, out=counts)

    def after(self, steps: np.ndarray | int) -> np.ndarray:
        """Mask the cells that are later than a step number, which may be one for each series."""
        lengths = np.diff(self.starts)
        early = np.clip(steps - self.first_steps + 1, 0, lengths)
        counts = np.column_stack([early, lengths - early]).ravel()
        return np.tile([False, True], len(self)).repeat(counts)

    def keys(self, series: int) -> tuple[str | None, ...]:
        """Return a series' value in each column of `series_col`, as text."""
        name = self.names[self.labels[series]]
        if self.layout.series and self.layout.series.parts and name:
            return tuple(json.loads(name))
        return (name,)

    def describe(self, series: np.ndarray) -> str:
        """Name the first of some series for a message, and count the others."""
        return describe_series(self.layout, self.names, self.labels[series])


def values_at(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the values of some cells, with NaN for a cell of -1."""
    return np.where(cells >= 0, values[cells], np.nan)
