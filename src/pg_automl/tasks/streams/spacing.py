"""Finding the step that readings keep, from the times of pairs of neighbours in a series."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.stats import circmean

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.layout import Layout
from pg_automl.common.time_steps import DAY, HOUR, SECOND, WEEK, Step
from pg_automl.tasks.streams.clock import MONTH, Clock, zone_of
from pg_automl.tasks.streams.spellings import find_spelling, months_of

_MEAN_MONTH = 365.25 / 12 * DAY
_MONTH_SLACK = 2.6 * DAY
"""February is 2.4 days shorter than the mean month."""
_MONTH_END_SLACK = 0.11
"""In months. The ends of January and February are 28 of 31 days apart."""
_FIRST_MONDAY = 4 * DAY
"""Weeks start on it, as those of `date_trunc` do."""
_ROUND_TIMES = [
    *(count * unit for unit in (SECOND, 60 * SECOND) for count in (1, 2, 5, 10, 15, 20, 30)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 8, 12, 24, 168, 336)),
]
"""The steps that people set a logger to."""
_SPELT_STEPS = {"yyyyq": 3, "yyyymm": 1, "yyyyww": WEEK, "yyyymmdd": DAY, "yyyymmddhh": HOUR}
"""What 1 counts in a number that spells a date: months for the first two, else microseconds."""
_POOLED = 1.5
"""A step of this many usual gaps is nearer to two readings than to one."""
_SHORT_GAPS = 0.2
"""The quantile of the gaps that is one step, even where most readings are missing."""
_REGULAR_SHARE = 0.9
"""Readings keep a step exactly if this share of their gaps are multiples of it."""
_MULTIPLE = 1e-3
"""In steps. A gap this near to a whole number is one."""
_EXACT = 1e-4
_JITTER = 0.03
"""How far a regular gap, and the mean of jittered ones, may be from a round step."""
_FEWEST_WEEKLY_GAPS = 6
"""Fewer gaps of about a month may be equal by chance, so they are taken for months."""
_PHASES = 12
"""Jittered readings are taken to be due at a twelfth of a step, such as five past the hour."""


class Spacing:
    """The gaps between some neighbouring readings."""

    def __init__(self, layout: Layout, earlier: np.ndarray, later: np.ndarray) -> None:
        assert layout.time
        self._layout = layout
        self._column = layout.time
        self._earlier = earlier
        self._later = later
        numbered = layout.time.kind != "time" and len(later)
        self._spelling = find_spelling(earlier, later) if numbered else None
        self._dated = bool(layout.time.kind == "time" or self._spelling)

    def step(self, given: Step | None) -> Step:
        """Complete the `given` step, or find one."""
        given = given and self._as_spelt(given)
        if not len(self._later):
            if given:
                return given
            raise BadData(
                f'no series has readings at two values of "{self._column.name}"',
                "series_col names what the readings are of, such as a machine, and not each row.",
            )
        usual = self._usual_step()
        if given and _length(given) >= _POOLED * _length(usual):
            return pooled(given)
        return self.aligned(given or usual)

    def finest_step(self) -> Step | None:
        """Return the longest step that every gap is a multiple of, however many rows are absent."""
        if not (self._dated or self._column.kind == "integer"):
            return None
        earlier, later = self._moments()
        gaps = later - earlier
        if not self._dated:
            return self.aligned(Step(float(np.gcd.reduce(gaps)), "number"))
        months = months_of(later) - months_of(earlier)
        monthly = Step(float(np.gcd.reduce(months) or 1), "month", spelling=self._spelling)
        if months.all() and (_month_days(earlier) == _month_days(later)).all():
            return self.aligned(monthly)
        days = np.rint(gaps / DAY).astype(np.int64) * DAY
        if days.all() and np.isin(np.abs(gaps - days), (0, HOUR)).all():  # a change of clocks
            gaps = days
        return self.aligned(
            Step(float(np.gcd.reduce(gaps)), "microsecond", spelling=self._spelling)
        )

    def gaps(self, step: Step) -> np.ndarray:
        """Return the gaps in ticks, with their fractions."""
        return Clock(step, self._layout).gaps(self._earlier, self._later)

    def whole_gaps(self, step: Step) -> np.ndarray:
        """Return the gaps in those steps that occur. Readings of one step have none."""
        clock = Clock(step, self._layout)
        if not (step.pooled or step.open_steps):
            gaps = np.rint(self.gaps(step)).astype(np.int64)
        else:
            earlier, later = (clock.nearest(times) for times in (self._earlier, self._later))
            gaps = clock.numbers(later) - clock.numbers(earlier)
        return gaps[gaps > 0]

    def keeps(self, step: Step) -> bool:
        """Return whether nearly all the gaps are whole steps."""
        gaps = self.gaps(step)
        slack = _MONTH_END_SLACK / step.size if step.unit == "month" else _MULTIPLE
        whole = np.abs(gaps - np.rint(gaps).clip(1)) < slack
        return bool(whole.sum() >= _REGULAR_SHARE * len(gaps))

    def aligned(self, step: Step, wall: bool | None = None) -> Step:
        """Return the step in phase with the readings, on their clock or that which `wall` says."""
        if not len(self._later):
            return step
        if zone_of(self._layout):
            step = replace(step, wall=self._keeps_local_time(step) if wall is None else wall)
        clock = Clock(step, self._layout)
        origin = _origin(clock.units(self._later), clock.size, step.unit == "month")
        return replace(step, origin=origin / MONTH if step.unit == "month" else origin)

    def _moments(self, wall: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """Return the earlier and the later times, as microseconds if they are dates."""
        plain = Step(1.0, "microsecond", wall=wall, spelling=self._spelling)
        clock = Clock(plain, self._layout)
        return clock.units(self._earlier), clock.units(self._later)

    def _as_spelt(self, given: Step) -> Step:
        """Read the caller's step for numbers that spell dates, where 1 is their last field's."""
        name = self._column.name
        if given.unit != "number" and not self._dated:
            raise InvalidParameter(
                f'"{name}" holds plain numbers, so time_step must be a number',
                "An interval is for dates, and for numbers that spell them, such as 20231025.",
            )
        if self._spelling is None or given.unit != "number":
            return replace(given, spelling=self._spelling)
        if self._spelling not in _SPELT_STEPS or given.size % 1 or given.size >= 100:
            raise InvalidParameter(
                f'"{name}" holds dates as {self._spelling}, so time_step must be an interval',
                "For example '1 month'.",
            )
        size = given.size * _SPELT_STEPS[self._spelling]
        monthly = self._spelling in ("yyyyq", "yyyymm")
        return Step(size, "month" if monthly else "microsecond", spelling=self._spelling)

    def _usual_step(self) -> Step:
        """Return the short gap that the others are multiples of, or else a typical one, rounded."""
        dated = self._dated
        earlier, later = self._moments(wall=False)
        gaps = later - earlier
        size = float(np.quantile(gaps, _SHORT_GAPS, method="lower"))
        if dated and size > WEEK - DAY:  # so that an hour of daylight saving is no irregularity
            gaps = np.rint(gaps / DAY) * DAY
            size = round(size / DAY) * DAY
        regular = (np.abs(gaps / size - np.rint(gaps / size)) < _MULTIPLE).mean() >= _REGULAR_SHARE
        months = round(size / _MEAN_MONTH)
        monthly = dated and months and abs(size - months * _MEAN_MONTH) < _MONTH_SLACK
        if monthly and (not regular or len(gaps) < _FEWEST_WEEKLY_GAPS or self._on_one_day()):
            return Step(float(months), "month", spelling=self._spelling)
        if gaps.dtype.kind != "i" or (gaps % size == 0).mean() < _REGULAR_SHARE:
            size = self._rounded(gaps, size, regular)
        return Step(float(size), "microsecond" if dated else "number", spelling=self._spelling)

    def _on_one_day(self) -> bool:
        """Return whether each reading is on the same day of the month as the one before."""
        earlier, later = self._moments()
        return bool((_month_days(earlier) == _month_days(later)).all())

    def _rounded(self, gaps: np.ndarray, size: float, regular: bool) -> float:
        if not regular:
            median = np.quantile(gaps, 0.5, method="lower")
            size = float(gaps[np.abs(gaps / median - 1) < 0.5].mean())
        candidates: list[float] = [*_ROUND_TIMES] if self._dated else []
        if not (self._dated and regular):
            candidates += [float(f"{size:.{digits}g}") for digits in (1, 2, 3)]
        tolerance = _EXACT if regular else _JITTER
        size = next((c for c in candidates if abs(c / size - 1) < tolerance), size)
        if not (self._dated or self._column.kind == "integer"):
            return size
        resolution = DAY if self._column.base == "date" else 1
        if self._spelling:
            resolution = int(np.gcd.reduce(gaps.astype(np.int64)))
        return max(round(size / resolution), 1) * resolution

    def _keeps_local_time(self, step: Step) -> bool:
        """Return whether the readings keep the wall's clock, and not UTC.

        A change of clocks among them settles it. Without one, they keep the clock on which their
        times are round, and the wall's if they are on both or on neither. Steps that divide an
        hour are the same on both, and are counted in UTC, which repeats no hour.
        """
        period = DAY if step.unit == "month" else round(step.size)
        if not HOUR % period:
            return False
        local = self._moments()
        universal = self._moments(wall=False)
        on_wall, on_utc = (np.count_nonzero((b - a) % period == 0) for a, b in (local, universal))
        if on_wall != on_utc:
            return bool(on_wall > on_utc)
        round_on_wall = not (local[1] % min(period, DAY)).any()
        round_on_utc = not (universal[1] % min(period, DAY)).any()
        return round_on_wall or (period >= DAY and not round_on_utc)


def pooled(step: Step) -> Step:
    """Return a step that holds all the readings of a calendar's period."""
    weekly = step.unit == "microsecond" and not step.size % WEEK
    wall = step.unit != "number" and bool(HOUR % _length(step))
    return replace(step, origin=float(_FIRST_MONDAY if weekly else 0), wall=wall, pooled=True)


def _month_days(moments: np.ndarray) -> np.ndarray:
    """Return the day of the month, from 0. The 28th and all later days count as one."""
    days = moments.astype("M8[us]").astype("M8[D]")
    return np.minimum((days - days.astype("M8[M]")).astype(np.int64), 27)


def _origin(units: np.ndarray, size: float, monthly: bool) -> float:
    """Return the point of a step at which readings are due, in a clock's units."""
    offsets = units % size
    if monthly and np.median(offsets % MONTH) >= 27 * DAY:  # the 28th or later
        return float(np.quantile(offsets, 0.9, method="higher"))  # the end of a long month
    values, counts = np.unique(offsets, return_counts=True)
    if counts.max() > len(offsets) / 3:
        return float(values[counts.argmax()])
    phase = round(circmean(offsets / size, high=1) * _PHASES) % _PHASES
    return float(phase * size / _PHASES)


def _length(step: Step) -> float:
    return step.size * _MEAN_MONTH if step.unit == "month" else step.size
