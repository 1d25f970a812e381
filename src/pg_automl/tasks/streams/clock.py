"""Times as counts of steps and back, and finding the step that readings keep."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.stats import circmean

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, Layout, Zone
from pg_automl.common.time_steps import DAY, SECOND, Step

ROUNDING = 1e-9
"""In steps. A time that float64 puts this little before a step is on it."""
_WEEK = 7 * DAY
_MEAN_MONTH = 365.25 / 12 * DAY
_LONGEST_MONTH = 31 * DAY
_MONTH_SLACK = 2.6 * DAY
"""February is 2.4 days shorter than the mean month."""
_FIRST_MONDAY = 4 * DAY
"""Weeks start on it, as those of `date_trunc` do."""
_ROUND_TIMES = [
    *(count * unit for unit in (SECOND, 60 * SECOND) for count in (1, 2, 5, 10, 15, 20, 30)),
    *(hours * 3600 * SECOND for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
]
"""The steps that people set a logger to."""
_POOLED = 1.5
"""A step of this many usual gaps is nearer to two readings than to one."""
_SHORT_GAPS = 0.2
"""The quantile of the gaps that is one step, even where most readings are missing."""
_REGULAR_SHARE = 0.9
"""Readings keep a step exactly if this share of their gaps are multiples of it."""
_EXACT = 1e-4
_JITTER = 0.03
"""How far a regular gap, and the mean of jittered ones, may be from a round step."""
_FEWEST_WEEKLY_GAPS = 6
"""Fewer gaps of about a month may be equal by chance, so they are taken for months."""
_PHASES = 12
"""Jittered readings are taken to be due at a twelfth of a step, such as five past the hour."""


class Clock:
    """Counts time in a stream's steps."""

    def __init__(self, step: Step, layout: Layout) -> None:
        self.step = step
        self._zone = _zone_of(layout) if step.wall else None

    def steps(self, times: np.ndarray) -> np.ndarray:
        """Return the steps since the origin. A reading that is on time has a whole number."""
        return (self.units(times) - self.step.origin) / self.step.size

    def units(self, times: np.ndarray) -> np.ndarray:
        """Return the times in the step's unit. Within a month, a day counts as a 31st."""
        times = times + _utc_offsets(self._zone, times)
        if self.step.unit != "month":
            return times
        months = times.astype(np.int64).astype("M8[us]").astype("M8[M]")
        return months.astype(np.int64) + (times - _microseconds(months)) / _LONGEST_MONTH

    def times(self, steps: np.ndarray) -> np.ndarray:
        """Return the inverse of `steps`. A day that a month lacks becomes its last."""
        times = self.step.origin + steps * self.step.size
        if self.step.unit == "month":
            whole = np.floor(times + ROUNDING)
            months = whole.astype(np.int64).astype("M8[M]")
            seconds = np.rint((times - whole) * _LONGEST_MONTH / SECOND)
            days, rest = np.divmod(seconds * SECOND, DAY)
            last_days = _microseconds(months + 1) - DAY
            times = np.minimum(_microseconds(months) + days * DAY, last_days) + rest
        return times - _utc_offsets(self._zone, times - _utc_offsets(self._zone, times))


def choose_step(layout: Layout, earlier: np.ndarray, later: np.ndarray, given: Step | None) -> Step:
    """Complete the `given` step, or find one, from the times of pairs of neighbouring readings."""
    assert layout.time
    if not len(later):
        if given:
            return given
        raise BadData(
            f'no series has readings at two values of "{layout.time.name}"',
            "series_col names what the readings are of, such as a machine, and not each row.",
        )
    usual = _usual_step(layout.time, later - earlier)
    step = given or usual
    if given and _length(given) >= _POOLED * _length(usual):
        weekly = step.unit == "microsecond" and not step.size % _WEEK
        daily = step.unit != "number" and _length(step) >= DAY
        return replace(step, origin=float(_FIRST_MONDAY if weekly else 0), wall=daily, pooled=True)
    zone = _zone_of(layout)
    if zone:
        step = replace(step, wall=_keeps_local_time(step, zone, earlier, later))
    return replace(step, origin=_origin(Clock(step, layout).units(later), step))


def calendar_seasons(step: Step) -> list[int]:
    """Return those of a day, a week and a year that suit the step: in steps, the shortest first."""
    if step.unit == "month":
        return [int(12 / step.size)] if step.size in (1, 2, 3, 4, 6) else []
    if step.unit == "number":
        return []
    periods = [DAY, _WEEK] if step.size < DAY else [_WEEK, 52 * _WEEK]
    return [int(p // step.size) for p in periods if p > step.size and not p % step.size]


def _usual_step(column: Column, gaps: np.ndarray) -> Step:
    """Return the short gap that the others are multiples of, or else a typical one, rounded."""
    dated = column.kind == "time"
    size = float(np.quantile(gaps, _SHORT_GAPS, method="lower"))
    if dated and size > _WEEK - DAY:  # so that an hour of daylight saving is no irregularity
        gaps = np.rint(gaps / DAY) * DAY
        size = round(size / DAY) * DAY
    multiples = np.abs(gaps / size - np.rint(gaps / size)) < 1e-3
    regular = multiples.mean() >= _REGULAR_SHARE
    months = round(size / _MEAN_MONTH)
    monthly = dated and months and abs(size - months * _MEAN_MONTH) < _MONTH_SLACK
    if monthly and (not regular or len(gaps) < _FEWEST_WEEKLY_GAPS):
        return Step(float(months), "month")

    if not regular:
        median = np.quantile(gaps, 0.5, method="lower")
        size = float(gaps[np.abs(gaps / median - 1) < 0.5].mean())
    candidates: list[float] = [*_ROUND_TIMES] if dated else []
    if not (dated and regular):
        candidates += [float(f"{size:.{digits}g}") for digits in (1, 2, 3)]
    tolerance = _EXACT if regular else _JITTER
    size = float(next((c for c in candidates if abs(c / size - 1) < tolerance), size))
    if dated or column.kind == "integer":
        resolution = DAY if column.base == "date" else 1
        size = float(max(round(size / resolution), 1) * resolution)
    return Step(size, "microsecond" if dated else "number")


def _keeps_local_time(step: Step, zone: Zone, earlier: np.ndarray, later: np.ndarray) -> bool:
    """Return whether the gaps are more regular on the wall's clock than in UTC.

    Where nothing tells the two apart, days that do not begin at midnight in UTC are local.
    """
    gaps = later - earlier
    local_gaps = gaps + _utc_offsets(zone, later) - _utc_offsets(zone, earlier)
    lead = (local_gaps % step.size == 0).sum() - (gaps % step.size == 0).sum()
    if lead and step.unit != "month":
        return bool(lead > 0)
    return _length(step) >= DAY and bool((later % DAY).any())


def _origin(units: np.ndarray, step: Step) -> float:
    """Return the point of a step at which readings are due."""
    offsets = units % step.size
    if step.unit == "month" and np.median(offsets % 1) * 31 >= 27:  # the 28th or later
        return float(np.quantile(offsets, 0.9, method="higher"))  # the end of a long month
    values, counts = np.unique(offsets, return_counts=True)
    if counts.max() > len(offsets) / 3:
        return float(values[counts.argmax()])
    phase = round(circmean(offsets / step.size, high=1) * _PHASES) % _PHASES
    return float(phase * step.size / _PHASES)


def _length(step: Step) -> float:
    return step.size * _MEAN_MONTH if step.unit == "month" else step.size


def _zone_of(layout: Layout) -> Zone | None:
    return layout.zone if layout.time and layout.time.base == "timestamptz" else None


def _utc_offsets(zone: Zone | None, times: np.ndarray) -> np.ndarray | int:
    if zone is None:
        return 0
    return np.array(zone.offsets)[np.searchsorted(zone.changes, times / SECOND, "right")] * SECOND


def _microseconds(moments: np.ndarray) -> np.ndarray:
    return moments.astype("M8[us]").astype(np.int64)
