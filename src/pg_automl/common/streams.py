"""What a model of a stream stores beside its inputs: its step, its window, and what its task needs.

Times are numbers throughout: a date is microseconds since 1970.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from pg_automl.common.errors import Corrupt, counted
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW

SECOND = 1_000_000
DAY = 86_400 * SECOND
_NAMED = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND}


def require(sound: bool, what: str) -> None:
    if not sound:
        raise Corrupt(f"this model has an impossible {what}")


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
        require(0 < self.size < math.inf and math.isfinite(self.origin), "time step")

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:.10g}"
        if self.unit == "month":
            return counted(int(self.size), "month")
        for name, length in _NAMED.items():
            if not self.size % length:
                return counted(int(self.size // length), name)
        return f"{self.size / SECOND:.10g} second" + "s" * (self.size != SECOND)


@dataclass(frozen=True)
class Stream:
    step: Step
    window: int
    """The steps that a prediction looks back over, its own among them."""

    def __post_init__(self) -> None:
        require(1 <= self.window <= MAX_WINDOW, "window")


@dataclass(frozen=True)
class Matrix:
    """Little-endian float64 in base 64, which JSON holds at half the size and reads far quicker."""

    shape: tuple[int, ...]
    text: str

    def __post_init__(self) -> None:
        fits = len(self.text) == 4 * math.ceil(8 * math.prod(self.shape) / 3)
        require(fits and min(self.shape, default=-1) >= 0, "matrix")


@dataclass(frozen=True)
class Forecaster:
    horizon: int
    seasons: tuple[int, ...]
    """In steps, the shortest first. It is 1 where there is none."""
    weights: Matrix
    """(lags, horizon): the linear map, between values less the latest."""
    growth: tuple[float, ...]
    """For each step ahead, the map's usual error, in units of a window's scale."""
    scales: tuple[float, ...]
    """For each target, the usual scale of a window."""
    nonnegative: tuple[bool, ...]
    steady: bool = False
    """Nothing foretold the changes, so the map is zero and the forecast is the latest value."""

    def __post_init__(self) -> None:
        sound = 1 <= self.horizon <= MAX_HORIZON and self.weights.shape[1:] == (self.horizon,)
        sound &= len(self.growth) == self.horizon and len(self.scales) == len(self.nonnegative)
        sound &= 1 <= len(self.seasons) <= 2 and all(1 <= s <= MAX_WINDOW for s in self.seasons)
        require(sound and all(0 < x < math.inf for x in self.growth + self.scales), "forecaster")


@dataclass(frozen=True)
class Normal:
    """What normal rows are like. A group is each of `series`, and last all the rows together."""

    channels: tuple[str, ...]
    series: tuple[str | None, ...]
    levels: Matrix
    """(groups, 3, channels): the mean, the spread, and the spread of a change."""
    summaries: Matrix
    """(groups, 2, summaries): the mean and the spread."""
    covariance: Matrix
    """Of the standardised summaries."""
    centres: Matrix
    """(centres, summaries): where those gather."""
    axes: Matrix
    """(channels, codes): the principal axes, from which a plain row is reconstructed."""

    def __post_init__(self) -> None:
        groups, channels = len(self.series) + 1, len(self.channels)
        width = self.covariance.shape[0]
        sound = channels > 0 and width in (channels, 3 * channels)
        sound &= self.levels.shape == (groups, 3, channels)
        sound &= self.summaries.shape == (groups, 2, width)
        sound &= self.covariance.shape == (width, width) and self.centres.shape[1:] == (width,)
        sound &= self.centres.shape[0] > 0 and self.axes.shape[:-1] == (channels,)
        require(sound, "account of normal rows")
