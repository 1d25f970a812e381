"""Exact times as whole steps of a calendar, and back."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Layout, Zone
from pg_automl.common.time_steps import DAY, SECOND, WEEK, Step
from pg_automl.tasks.streams import spellings
from pg_automl.tasks.streams.spellings import month_starts, months_of

MONTH = 31 * DAY
"""In a clock's units every month has this length, and the shorter ones lack their last days."""
_ROUNDING = 1e-9
"""In steps. A time that float64 puts this little before a step is on it."""
_MOST_STEPS = 2.0**53
"""float64 counts no further."""


class Clock:
    """Counts time in a stream's steps.

    A *time* is a value of the time column: int64, or float64 if the column holds fractions. Its
    *units* lie on a line where all steps have one `size`. A *tick* is a step's place on that line,
    and a *step number* is its place among the steps that occur.
    """

    def __init__(self, step: Step, layout: Layout) -> None:
        assert layout.time
        self.step = step
        self._column = layout.time
        self._zone = zone_of(layout)
        self.dated = bool(layout.time.kind == "time" or step.spelling)
        self._exact = self.dated or layout.time.kind == "integer"
        self.size = step.size
        self._origin = step.origin
        if step.unit == "month":
            self.size = round(step.size) * MONTH
            self._origin = round(step.origin * MONTH / SECOND) * SECOND
        elif self._exact and step.size % 1 == 0:
            self.size = round(step.size)
            self._origin = round(step.origin)
        self._open = np.array(step.open_steps, np.int64)

    def local(self, times: np.ndarray) -> np.ndarray:
        """Return dates as microseconds since 1970 on the wall's clock. Plain numbers stay so."""
        spelling = self.step.spelling
        if spelling is None:
            return to_wall(self._zone, times)
        distinct, places = np.unique(times, return_inverse=True)
        wrong = distinct[~spellings.is_spelt(distinct, spelling)]
        if len(wrong):
            raise BadData(
                f'"{self._column.name}" holds dates as {spelling}, but {wrong[0]} is not one',
                "Leave that row out, or make a date of the column in a view.",
            )
        return spellings.read(distinct, spelling)[places].reshape(np.shape(times))

    def units(self, times: np.ndarray) -> np.ndarray:
        moments = self.local(times) if self.step.wall or self.step.spelling else times
        if self.step.unit != "month":
            return moments
        months = months_of(moments)
        return months * MONTH + (moments - month_starts(months))

    def locate(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the tick at or before each time, and how far past it the time is, in units."""
        units = self.units(times) - self._origin
        if units.dtype.kind == "i":
            return np.divmod(units, self.size)
        ticks = np.floor(units / self.size + _ROUNDING)
        if (np.abs(ticks) > _MOST_STEPS).any():
            raise BadData(
                f'"{self._column.name}" has a value too large to count in steps of {self.step}',
                "Cast a column of whole numbers to bigint.",
            )
        return ticks.astype(np.int64), units - ticks * self.size

    def steps(self, times: np.ndarray) -> np.ndarray:
        """Return the ticks with their fractions. A reading that is on time has a whole number."""
        ticks, past = self.locate(times)
        return ticks + past / self.size

    def gaps(self, earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        """Return the ticks between pairs of times, with their fractions."""
        return (self.units(later) - self.units(earlier)) / self.size

    def nearest(self, times: np.ndarray, phases: np.ndarray | int = 0) -> np.ndarray:
        """Return the tick that each reading counts for, if it is due `phases` units after one."""
        ticks, past = self.locate(times)
        if self.step.pooled:
            return ticks
        return ticks + np.floor((past - phases) / self.size + 0.5).astype(np.int64)

    def start(self, ticks: np.ndarray) -> np.ndarray:
        """Return some ticks in units."""
        return self._origin + ticks * self.size

    def times(self, ticks: np.ndarray, lateness: np.ndarray | int = 0) -> np.ndarray:
        """Return the times so many units after some ticks. A day that a month lacks is its last."""
        moments = self.start(ticks) + lateness
        if self.step.unit == "month":
            months, within = np.divmod(moments, MONTH)
            days, clock = np.divmod(within, DAY)
            last_days = month_starts(months + 1) - DAY
            moments = np.minimum(month_starts(months) + days * DAY, last_days) + clock
        return self.from_local(moments) if self.step.wall or self.step.spelling else moments

    def before(self, time: int | float, steps: int) -> int | float:
        """Return a time that is more than so many steps before another, and not by much."""
        whole = self._column.kind != "number" or self.step.spelling
        ticks, _ = self.locate(np.array([math.ceil(time) if whole else float(time)]))
        earlier: int | float = self.times(ticks - steps - 1)[0].item()
        return earlier

    def from_local(self, moments: np.ndarray) -> np.ndarray:
        """Return the inverse of `local`."""
        if self.step.spelling:
            return spellings.spell(moments, self.step.spelling)
        return from_wall(self._zone, moments)

    def numbers(self, ticks: np.ndarray) -> np.ndarray:
        """Return the step number of each tick; of one that never occurs, that of the next."""
        if not len(self._open):
            return ticks
        cycles, slots = np.divmod(ticks, self.step.cycle)
        return cycles * len(self._open) + np.searchsorted(self._open, slots)

    def ticks(self, numbers: np.ndarray) -> np.ndarray:
        """Return the inverse of `numbers`."""
        if not len(self._open):
            return numbers
        cycles, places = np.divmod(numbers, len(self._open))
        return cycles * self.step.cycle + self._open[places]

    def occurs(self, ticks: np.ndarray) -> np.ndarray:
        return self.ticks(self.numbers(ticks)) == ticks


def calendar_seasons(step: Step) -> list[int]:
    """Return those of a day, a week and a year that suit the step: in steps, the shortest first."""
    if step.unit == "number":
        return []
    cycle = step.open_cycle
    if step.unit == "month":
        lengths = [cycle]
    elif step.size < DAY:
        lengths = [_steps_of_day(step), cycle]
    else:
        lengths = [cycle, 52 * cycle or _whole_count(52 * WEEK, step.size)]
    return sorted({length for length in lengths if length > 1})


def _steps_of_day(step: Step) -> int:
    """Return the steps that occur in a day, or 0 if its open days differ in that."""
    count = _whole_count(DAY, step.size)
    if not (count and step.open_steps):
        return count
    days = np.unique(np.array(step.open_steps) % count, return_counts=True)[1]
    return len(days) if np.ptp(days) == 0 else 0


def _whole_count(period: int, size: float) -> int:
    return 0 if period % size else int(period // size)


def zone_of(layout: Layout) -> Zone | None:
    return layout.zone if layout.time and layout.time.base == "timestamptz" else None


def to_wall(zone: Zone | None, instants: np.ndarray) -> np.ndarray:
    if zone is None:
        return instants
    changes = np.array(zone.changes, np.int64) * SECOND
    return instants + np.array(zone.offsets)[np.searchsorted(changes, instants, "right")] * SECOND


def from_wall(zone: Zone | None, moments: np.ndarray) -> np.ndarray:
    """Return instants. A skipped or a repeated hour is read as PostgreSQL reads it."""
    if zone is None:
        return moments
    offsets = np.array(zone.offsets, np.int64) * SECOND
    changes = np.array(zone.changes, np.int64) * SECOND + offsets[1:]
    return moments - offsets[np.searchsorted(changes, moments, "right")]
