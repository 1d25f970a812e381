"""Readings in the units of their series' normal, and the windows that end at some of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pg_automl.common.time_steps import STEP_PARTS

FURTHEST_IN_A_WINDOW = 2.0**9
"""In spreads. The running total of half a million such squares still fits in int64."""
_RESOLUTION = 2.0**26
"""Whole numbers to a spread. Totals of whole numbers subtract exactly, so a window's mean owes
nothing, not even a rounding, to any reading outside it."""
_ARRAYS = ("values", "groups", "line", "stops", "faulty", "rows")


@dataclass(frozen=True)
class ScaledReadings:
    """Stretches of series, end to end. Each of a table's plain rows is a stretch by itself."""

    values: np.ndarray
    """(readings, channels), with NaN for what is missing."""
    groups: np.ndarray
    """Which normal each reading was scaled by."""
    line: np.ndarray
    """Ascending times, in `STEP_PARTS` of a step. More than a window lies between two stretches."""
    stops: np.ndarray
    """For each reading, the place after the last one of the same time."""
    faulty: np.ndarray
    """Masks the readings that are known to be faults."""
    jitter: int
    """A reading may come so many parts late, and still belong to its step."""
    rows: np.ndarray
    """The places of the readings that are to be learnt or scored. The others are their history."""
    _totals: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    """Shared by all the selections of these readings."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> ScaledReadings:
        return replace(self, rows=self.rows[rows])

    @property
    def channels(self) -> int:
        return int(self.values.shape[1])

    @property
    def own(self) -> np.ndarray:
        """(rows, channels): the values of the rows themselves."""
        return self.values[self.rows].astype(np.float64)

    @property
    def own_groups(self) -> np.ndarray:
        return self.groups[self.rows]

    def starts(self, steps: int) -> np.ndarray:
        """Return the place of the first reading in so many steps, which end with each row's."""
        earliest = self.line[self.rows] - steps * STEP_PARTS + self.jitter
        return np.searchsorted(self.line, earliest, "right")

    def segments(self, window: int, count: int) -> np.ndarray:
        """Return (rows, channels, count): the means of equal parts of the windows, oldest first."""
        if window == 1:
            return self.own[:, :, None]
        edges = [self.starts(window * (count - part) // count) for part in range(count)]
        bounds = np.column_stack([*edges, self.stops[self.rows]])
        counts = np.diff(self._total("counts")[bounds], axis=1)
        sums = np.diff(self._total("sums")[bounds], axis=1)
        return (sums / np.where(counts, counts * _RESOLUTION, np.nan)).swapaxes(1, 2)

    def moments(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the count of the known values in some ranges, their mean and their spread."""
        counts, sums, squares = (
            self._total(name)[stops] - self._total(name)[starts]
            for name in ("counts", "sums", "squares")
        )
        divisor = np.where(counts, counts * _RESOLUTION, np.nan)
        means = sums / divisor
        return counts, means, np.sqrt(np.maximum(squares / divisor - means * means, 0))

    def with_values(self, values: np.ndarray) -> ScaledReadings:
        return replace(self, values=values, _totals={})

    def without_faults(self) -> ScaledReadings:
        """Return the other rows, in whose windows a fault is a missing reading."""
        others = self[~self.faulty[self.rows]]
        return others.with_values(np.where(self.faulty[:, None], np.nan, self.values))

    def taken(self, places: np.ndarray) -> ScaledReadings:
        """Return a copy of the readings at some ascending places, which include all the rows."""
        return ScaledReadings(
            self.values[places],
            self.groups[places],
            self.line[places],
            np.searchsorted(places, self.stops[places]),
            self.faulty[places],
            self.jitter,
            np.searchsorted(places, self.rows),
        )

    def with_only_history(self, window: int) -> ScaledReadings:
        """Return a copy without the readings that no row's window reaches."""
        starts = self.starts(window)
        stops = self.stops[self.rows]
        first = starts.min(initial=len(self.line))
        size = max(stops.max(initial=0) - first, 0) + 1
        opened = np.bincount(starts - first, minlength=size)
        closed = np.bincount(stops - first, minlength=size)
        return self.taken(first + np.flatnonzero((opened - closed).cumsum()))

    def follows_fault(self, window: int) -> np.ndarray:
        """Mask the rows that have a fault in their window."""
        before = np.append(0, self.faulty.cumsum())
        return before[self.stops[self.rows]] > before[self.starts(window)]

    def blocks(self, size: int) -> Iterator[ScaledReadings]:
        """Yield the rows, so many at a time."""
        for start in range(0, len(self), size):
            yield self[start : start + size]

    @staticmethod
    def joined(parts: Sequence[ScaledReadings], window: int) -> ScaledReadings:
        """Put some readings after others, so far apart that no such window spans two parts."""
        parts = [part for part in parts if len(part)]
        line = []
        end = 0
        for part in parts:
            line.append(part.line - part.line[0] + end)
            end = line[-1][-1] + (window + 1) * STEP_PARTS
        firsts = np.cumsum([0, *map(len, line)])[:-1]
        return ScaledReadings(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.groups for part in parts]),
            np.concatenate(line),
            np.concatenate([p.stops + first for p, first in zip(parts, firsts, strict=True)]),
            np.concatenate([part.faulty for part in parts]),
            parts[0].jitter,
            np.concatenate([p.rows + first for p, first in zip(parts, firsts, strict=True)]),
        )

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, jitter=self.jitter, **{name: getattr(self, name) for name in _ARRAYS})

    @staticmethod
    def load(path: Path) -> ScaledReadings:
        with np.load(path, allow_pickle=False) as saved:
            arrays = {name: saved[name] for name in _ARRAYS}
            return ScaledReadings(jitter=int(saved["jitter"]), **arrays)

    def _total(self, name: str) -> np.ndarray:
        """Return the running total of the known values' "counts", "sums" or "squares"."""
        if name not in self._totals:
            terms = ~np.isnan(self.values)
            if name != "counts":
                bounded = np.where(terms, self.values, 0).astype(np.float64)
                bounded = bounded.clip(-FURTHEST_IN_A_WINDOW, FURTHEST_IN_A_WINDOW)
                powers = bounded * bounded if name == "squares" else bounded
                terms = np.rint(powers * _RESOLUTION)
            totals = np.zeros((len(terms) + 1, self.channels), np.int64)
            np.cumsum(terms.astype(np.int64), axis=0, out=totals[1:])
            self._totals[name] = totals
        return self._totals[name]
