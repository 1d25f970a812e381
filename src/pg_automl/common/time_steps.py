"""How a stream keeps time. Times are numbers throughout: a date is microseconds since 1970."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Literal

from pg_automl.common.errors import Corrupt, counted
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY
_MINUTE = 60 * SECOND
_NAMED = {"day": DAY, "hour": HOUR, "minute": _MINUTE}
STEP_PARTS = 64
"""Windows are found in so many whole parts of a step, so that no rounding moves their ends."""

Spelling = Literal[
    "yyyymm", "yyyyww", "yyyyq", "yyyymmdd", "yyyymmddhh", "yyyymmddhhmi", "yyyymmddhhmiss"
]
"""How a number spells a date. Weeks are those of ISO 8601."""


@dataclass(frozen=True)
class Step:
    """The time from one reading to the next."""

    size: float
    unit: Literal["number", "microsecond", "month"]
    origin: float = 0.0
    """A time at which a step falls, in `unit`s."""
    wall: bool = False
    """Instants are counted on the clock on the wall, where a day may have 23 hours."""
    pooled: bool = False
    """A step holds several readings: those from its start up to the next."""
    spelling: Spelling | None = None
    """Set where the times are numbers that spell dates."""
    open_steps: tuple[int, ...] = ()
    """If some steps never occur, such as weekends: the places in a `cycle` of those that do."""

    def __post_init__(self) -> None:
        if not (0 < self.size < math.inf and math.isfinite(self.origin)):
            raise Corrupt("this model has an impossible time step")
        places = (-1, *self.open_steps, self.cycle)
        if any(earlier >= later for earlier, later in itertools.pairwise(places)):
            raise Corrupt("this model has impossible working hours")

    @property
    def cycle(self) -> int:
        """Return the steps in a week, or for months in a year; or 0 if that is no whole number.

        Nobody keeps opening hours to less than a minute, so shorter steps have no cycle.
        """
        if self.unit == "number" or (self.unit == "microsecond" and self.size < _MINUTE):
            return 0
        period = 12 if self.unit == "month" else WEEK
        return 0 if period % self.size else int(period // self.size)

    @property
    def open_cycle(self) -> int:
        """Return how many steps of a `cycle` occur."""
        return len(self.open_steps) or self.cycle

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:.10g}"
        if self.unit == "month":
            return counted(int(self.size), "month")
        for name, length in _NAMED.items():
            if not self.size % length:
                return counted(int(self.size // length), name)
        return "1 second" if self.size == SECOND else f"{self.size / SECOND:.10g} seconds"


@dataclass(frozen=True)
class Stream:
    """The stretch of a series that a model reads, and that which it forecasts."""

    step: Step
    window: int
    """The steps that a prediction looks back over, its own among them."""
    horizon: int = 0
    """The steps that it looks ahead."""
    zero_filled: bool = False
    """A step with no row is zero, and one with several rows is their sum."""
    holidays: str | None = None
    """A country or a region, such as DE-BY."""
    holiday_names: tuple[str, ...] = ()
    """Members know a holiday by its place among these."""
    last_time: int | float | None = None
    """The latest time that a forecast has learnt from."""
    loss: Literal["mse", "huber", "mae"] = "mse"
    """What a forecast's members minimise. Huber's stands for the mean where it moves it little."""
    nonnegative: bool = False
    """No target of a forecast was ever negative."""
    pretrained: str | None = None
    """The name of the pretrained forecaster that took part in the search."""

    def __post_init__(self) -> None:
        if not (1 <= self.window <= MAX_WINDOW and 0 <= self.horizon <= MAX_HORIZON):
            raise Corrupt("this model has an impossible window or horizon")

    @property
    def medians(self) -> bool:
        """A forecast is the median, and not the mean."""
        return self.loss == "mae"
