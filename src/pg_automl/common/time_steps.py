"""How a stream keeps time. Times are numbers throughout: a date is microseconds since 1970."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from pg_automl.common.errors import Corrupt, counted
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW

SECOND = 1_000_000
DAY = 86_400 * SECOND
_NAMED = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND}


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

    def __post_init__(self) -> None:
        if not (0 < self.size < math.inf and math.isfinite(self.origin)):
            raise Corrupt("this model has an impossible time step")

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

    def __post_init__(self) -> None:
        if not (1 <= self.window <= MAX_WINDOW and 0 <= self.horizon <= MAX_HORIZON):
            raise Corrupt("this model has an impossible window or horizon")
