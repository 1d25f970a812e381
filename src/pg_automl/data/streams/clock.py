"""Times as counts of steps and back, and finding the step that readings keep."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, Layout, Zone
from pg_automl.common.streams import DAY, SECOND, Step

_MONTH = 365.25 / 12 * DAY
_LONGEST_MONTH = 31 * DAY
_FIRST_MONDAY = 4 * DAY
_ROUND_SECONDS = (1, 2, 5, 10, 15, 20, 30)
_ROUND_TIMES = [
    *(count * unit for unit in (SECOND, 60 * SECOND) for count in _ROUND_SECONDS),
    *(hours * 3600 * SECOND for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
]
_POOLED = 1.5
"""A step of so many usual spacings holds several readings."""


class Clock:
    def __init__(self, step: Step, layout: Layout) -> None:
        self.step, self._zone = step, _zone_of(layout) if step.wall else None

    def steps(self, times: np.ndarray) -> np.ndarray:
        """Since the origin. A reading that is on time has a whole number."""
        return (self.units(times) - self.step.origin) / self.step.size

    def units(self, times: np.ndarray) -> np.ndarray:
        times = times + _offsets(self._zone, times)
        if self.step.unit != "month":
            return times
        months = _moments(times).astype("M8[M]")
        return months.astype(np.int64) + (times - _times(months)) / _LONGEST_MONTH

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The inverse of `steps`. A day that a month lacks becomes its last."""
        times = self.step.origin + steps * self.step.size
        if self.step.unit == "month":
            whole = np.floor(times + 1e-9)
            months = whole.astype(np.int64).astype("M8[M]")
            seconds = np.rint((times - whole) * _LONGEST_MONTH / SECOND)
            days, rest = np.divmod(seconds * SECOND, DAY)
            times = np.minimum(_times(months) + days * DAY, _times(months + 1) - DAY) + rest
        return times - _offsets(self._zone, times - _offsets(self._zone, times))


def choose_step(layout: Layout, earlier: np.ndarray, later: np.ndarray, given: Step | None) -> Step:
    """From the times of some pairs of readings, each with the next of its series."""
    assert layout.time
    if not len(later):
        if given:
            return given
        raise BadData(
            f'no series has readings at two values of "{layout.time.name}"',
            "series_col names what the readings are of, such as a machine, and not each row.",
        )
    gaps, zone = later - earlier, _zone_of(layout)
    on_the_wall = gaps + _offsets(zone, later) - _offsets(zone, earlier)
    usual = _usual_step(layout.time, gaps)
    step = given or usual
    if given and _length(given) >= _POOLED * _length(usual):
        weeks = step.unit == "microsecond" and not step.size % (7 * DAY)
        days = step.unit != "number" and _length(step) >= DAY
        return replace(step, origin=float(_FIRST_MONDAY * weeks), wall=days, pooled=True)
    if zone:
        regular = [(each % step.size == 0).sum() for each in (on_the_wall, gaps)]
        local_days = _length(step) >= DAY and bool((later % DAY).any())
        tied = step.unit == "month" or regular[0] == regular[1]
        step = replace(step, wall=local_days if tied else bool(regular[0] > regular[1]))
    return replace(step, origin=_origin(Clock(step, layout).units(later), step))


def calendar_seasons(step: Step) -> list[int]:
    """In steps: those of a day, a week and a year that suit it, the shortest first."""
    if step.unit == "month":
        return [int(12 / step.size)] if step.size in (1, 2, 3, 4, 6) else []
    if step.unit == "number":
        return []
    periods = [DAY, 7 * DAY] if step.size < DAY else [7 * DAY, 364 * DAY]
    return [int(p // step.size) for p in periods if p > step.size and not p % step.size]


def _usual_step(column: Column, gaps: np.ndarray) -> Step:
    """Where readings are often left out, that is the least common gap, and else the middle one."""
    dated = column.kind == "time"
    least = float(np.quantile(gaps, 0.2, method="lower"))
    whole_days = dated and least > 6 * DAY  # so that an hour of daylight saving is no irregularity
    gaps = np.rint(gaps / DAY) * DAY if whole_days else gaps
    least = round(least / DAY) * DAY if whole_days else least
    regular = (np.abs(gaps / least - np.rint(gaps / least)) < 1e-3).mean()
    months = round(least / _MONTH)
    monthly = dated and months and abs(least - months * _MONTH) < 2.6 * DAY
    if monthly and (regular < 0.9 or len(gaps) < 6):
        return Step(float(months), "month")
    size, tolerance = least, 1e-4
    if regular < 0.9:
        middle = np.quantile(gaps, 0.5, method="lower")
        size, tolerance = float(gaps[np.abs(gaps / middle - 1) < 0.5].mean()), 0.03
    digits = [float(f"{size:.{count}g}") for count in (1, 2, 3)]
    rounder = [*_ROUND_TIMES, *digits[: 3 * (regular < 0.9)]] if dated else digits
    size = float(next((r for r in rounder if abs(r / size - 1) < tolerance), size))
    if dated or column.kind == "integer":
        whole = DAY if column.base == "date" else 1
        size = float(max(round(size / whole), 1) * whole)
    return Step(size, "microsecond" if dated else "number")


def _origin(units: np.ndarray, step: Step) -> float:
    offsets = units % step.size
    if step.unit == "month" and np.median(offsets % 1) * 31 >= 27:  # the ends of months
        return float(np.quantile(offsets, 0.9, method="higher"))
    values, counts = np.unique(offsets, return_counts=True)
    if counts.max() > len(offsets) / 3:
        return float(values[counts.argmax()])
    share = np.angle(np.exp(2j * np.pi * offsets / step.size).mean()) / (2 * np.pi)
    return float(round(12 * share) % 12 * step.size / 12)


def _length(step: Step) -> float:
    return step.size * _MONTH if step.unit == "month" else step.size


def _zone_of(layout: Layout) -> Zone | None:
    return layout.zone if layout.time and layout.time.base == "timestamptz" else None


def _offsets(zone: Zone | None, times: np.ndarray) -> np.ndarray | int:
    if zone is None:
        return 0
    return np.array(zone.offsets)[np.searchsorted(zone.changes, times / SECOND, "right")] * SECOND


def _moments(times: np.ndarray) -> np.ndarray:
    return times.astype(np.int64).astype("M8[us]")


def _times(moments: np.ndarray) -> np.ndarray:
    return moments.astype("M8[us]").astype(np.int64)
