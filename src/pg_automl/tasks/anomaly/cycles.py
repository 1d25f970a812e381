"""How a channel follows the clock and the calendar, in each series."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from pg_automl.common.time_steps import DAY, WEEK
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN
from pg_automl.models.states import require_stored, stored_array
from pg_automl.tasks.anomaly.order import LocalTimes

_THURSDAY = 3
"""The first day of 1970, where Monday is 0."""
_SUNDAY = 6
_KINDS_OF_DAY = {
    "day": np.zeros(7, np.int64),
    "weekend": np.array([0, 0, 0, 0, 0, 1, 1]),
    "week": np.arange(7),
}
_LEAST_GAIN = 0.2
"""A series follows a pattern if that explains this share of its variance, in other cycles."""
_WORTH_MORE_SLOTS = 0.95
"""A finer pattern must leave no more than this of the error."""


class Pattern(NamedTuple):
    """A way to cut time into slots that come round again."""

    period: str
    parts: int
    """Of a day; or if the period is "year", of that."""

    @property
    def size(self) -> int:
        kinds = 1 if self.period == "year" else int(_KINDS_OF_DAY[self.period].max()) + 1
        return kinds * self.parts

    def slots(self, calendar: LocalTimes) -> np.ndarray:
        """Return the slot of each reading. A holiday counts as a Sunday."""
        days, clock = np.divmod(calendar.moments, DAY)
        if self.period == "year":
            months = days.astype("M8[D]").astype("M8[M]")
            within = days - months.astype("M8[D]").astype(np.int64)
            return (months.astype(np.int64) % 12 * 31 + within) * self.parts // (12 * 31)
        weekdays = np.where(calendar.holiday, _SUNDAY, (days + _THURSDAY) % 7)
        slots: np.ndarray = _KINDS_OF_DAY[self.period][weekdays] * self.parts
        return slots + clock * self.parts // DAY

    def turns(self, calendar: LocalTimes) -> np.ndarray:
        """Return the number of the day, the week or the year that each reading is in."""
        if self.period == "year":
            return calendar.moments.astype("M8[us]").astype("M8[Y]").astype(np.int64)
        return (calendar.moments + _THURSDAY * DAY) // (DAY if self.period == "day" else WEEK)


WEEKLY = tuple(
    sorted(
        (Pattern(period, parts) for period in _KINDS_OF_DAY for parts in (1, 24, 96)),
        key=lambda pattern: pattern.size,
    )
)[1:]
YEARLY = (Pattern("year", 12), Pattern("year", 48))
"""A channel may follow one pattern of each of these two. The coarsest comes first."""


@dataclass(frozen=True)
class Cycle:
    channel: int
    pattern: Pattern
    offsets: np.ndarray
    """(groups, slots): how far the channel is above its mean. Zero, for a group that is not."""

    def at(self, calendar: LocalTimes | None, groups: np.ndarray) -> np.ndarray:
        """Return the offset of each reading, which is NaN for one that has no time."""
        if calendar is None:
            return np.full(len(groups), np.nan)
        offsets = self.offsets[groups, self.pattern.slots(calendar)]
        return np.where(calendar.known, offsets, np.nan)

    def dump(self) -> dict[str, Any]:
        pattern = list(self.pattern)
        return {"channel": self.channel, "pattern": pattern, "offsets": torch.tensor(self.offsets)}

    @staticmethod
    def load(state: Mapping[str, Any], groups: int, channels: int) -> Cycle:
        pattern = Pattern(*state["pattern"])
        require_stored(pattern in WEEKLY + YEARLY and state["channel"] in range(channels), "cycle")
        offsets = stored_array(state, "offsets", (groups, pattern.size))
        return Cycle(state["channel"], pattern, offsets)


class FoundPattern(NamedTuple):
    pattern: Pattern
    offsets: np.ndarray
    optimism: np.ndarray
    """For each group: how many times further new readings lie from it than the learnt ones."""


def find_pattern(
    patterns: list[Pattern],
    offsets: np.ndarray,
    groups: np.ndarray,
    count: int,
    calendar: LocalTimes,
) -> FoundPattern | None:
    """Return the pattern that best foretells the odd turns from the even ones, and the reverse.

    `offsets` are the readings' distances from their group's mean, and none is missing.
    """
    totals = np.bincount(groups, np.square(offsets), count)
    varied = totals > 0
    best = None
    least = float(varied.sum())
    for pattern in patterns:
        cells = groups * pattern.size + pattern.slots(calendar)
        odd = pattern.turns(calendar) % 2
        shape = (count, pattern.size, 2)
        sums = np.bincount(2 * cells + odd, offsets, 2 * count * pattern.size).reshape(shape)
        sizes = np.bincount(2 * cells + odd, minlength=sums.size).reshape(shape)
        enough = sizes.sum(axis=2, keepdims=True) >= FEWEST_ROWS_IN_A_MEAN
        others = (enough * sums / sizes.clip(1))[:, :, ::-1]
        crossed = totals + (sizes * np.square(others) - 2 * sums * others).sum(axis=(1, 2))
        follows = varied & (crossed < (1 - _LEAST_GAIN) * totals)
        left = (np.where(follows, crossed, totals)[varied] / totals[varied]).sum()
        if follows.any() and left < least * (_WORTH_MORE_SLOTS if best else 1):
            least = left
            means = enough[:, :, 0] * sums.sum(axis=2) / sizes.sum(axis=2).clip(1)
            inside = totals - (means * sums.sum(axis=2)).sum(axis=1)
            # With k turns, the variances are as 1 - 1/k inside, 1 + 2/k crossed and 1 + 1/k anew.
            ratios = (2 * crossed + inside) / (3 * np.where(inside > 0, inside, np.inf))
            optimism = np.where(follows, np.sqrt(ratios.clip(1)), 1)
            best = FoundPattern(pattern, means * follows[:, None], optimism)
    return best
