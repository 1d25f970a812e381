"""Choosing the cycles of dates, and the gaps between them, that the training rows can teach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pg_automl.common.layout import DATE_TYPES, Notice
from pg_automl.data.encoder import FURTHEST_SPREADS, Cycle, Gap, Input
from pg_automl.data.features.keys import column_of
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.kinds.time import Time
from pg_automl.data.probe import seeded_sample
from pg_automl.data.scaling import scalar_scaling
from pg_automl.data.values.calendar import CYCLES, DAY, WallClock, date_positions, positions

_SAMPLE_ROWS = 20_000
"""Enough to find a column's span and its monthly means."""
_MONTH = 365.25 / 12
_LEAST_DAYS: dict[Cycle, float] = {"day": 2, "week": 13, "month": 3 * _MONTH, "year": 6 * _MONTH}
"""In a shorter span, a cycle would be the trend in disguise."""
_SEASON_OR_TREND_DAYS = 13 * _MONTH
"""In a shorter span, a season and a trend look the same to a model, so it gets only one."""
_TWO_YEARS = 24 * _MONTH
"""In a shorter span, part of the year is seen once, and trees would take a trend for a season."""
_STRAY_SHARE = 0.002
"""The share of the dates at each end that do not count towards the span."""
_MOST_COMPARED = 8
"""The gaps grow as the square of the columns, and eight give 28."""
_JUDGED_TARGETS = 4
"""Each further target or class is another chance to see a season in noise."""
_SURE = 4
"""The standard errors by which two months must differ. There are up to 276 pairs of them."""
_TURN = 0.15
"""They must also differ by this share of the range of the months' means."""


class _Dates(NamedTuple):
    """A sample of one column of dates."""

    place: int
    """Its place among the inputs of the kind "time"."""
    zoned: bool
    seconds: np.ndarray
    wall: np.ndarray
    """The seconds that a clock on the wall shows."""

    def since(self, other: _Dates) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # two infinite times have no gap
            if self.zoned and other.zoned:
                return np.subtract(self.seconds, other.seconds)
            return np.subtract(self.wall, other.wall)


def with_calendar(inputs: Sequence[Input], rows: TrainingRows) -> list[Input]:
    """Return the inputs, with the cycles of each date and its gaps from the dates before it."""
    sample = seeded_sample(np.arange(len(rows.outcomes.rows)), _SAMPLE_ROWS)
    found = list(inputs)
    earlier: list[_Dates] = []
    times = [(index, item) for index, item in enumerate(inputs) if item.kind == "time"]
    for place, (index, item) in enumerate(times):
        column = column_of(rows.spool, item)
        if column.column.time_type in ("time", "timetz"):
            found[index] = replace(item, cycles=("day",))
        if column.column.time_type not in (*DATE_TYPES, None):
            continue
        values = column.at(rows.outcomes.rows[sample])
        seconds = np.array(Time(item, column.column).encode(values), np.float64)
        low, high = item.edges
        inside = (seconds >= low) & (seconds <= high)
        if not inside.any():
            continue
        wall = WallClock([item])(torch.from_numpy(seconds)[:, None])[:, 0].numpy()
        found[index] = _with_cycles(item, wall[inside], sample[inside], rows)
        if len(earlier) < _MOST_COMPARED:
            dates = _Dates(place, item.zone is not None, seconds, wall)
            gaps = [_gap(other.place, dates.since(other)) for other in earlier]
            found[index] = replace(found[index], gaps=tuple(filter(None, gaps)))
            earlier.append(dates)
    return found


def _with_cycles(item: Input, wall: np.ndarray, places: np.ndarray, rows: TrainingRows) -> Input:
    first, last = np.quantile(wall, [_STRAY_SHARE, 1 - _STRAY_SHARE], method="nearest")
    span = (last - first) / DAY
    steps = positions(torch.from_numpy(wall), torch.tensor(date_positions()))
    varies = dict(zip(CYCLES, np.ptp(steps.numpy(), axis=0) > 0, strict=True))
    cycles = [cycle for cycle in CYCLES if varies[cycle] and span >= _LEAST_DAYS[cycle]]
    if not varies["month"]:  # the date names a month, and its weekday is chance
        cycles = [cycle for cycle in cycles if cycle != "week"]
    if "year" not in cycles or span >= _TWO_YEARS:
        return replace(item, cycles=tuple(cycles))
    targets = rows.outcomes.values(places).T[:_JUDGED_TARGETS]
    if not any(_is_seasonal((wall - first) / DAY, span, target) for target in targets):
        cycles.remove("year")
    if "year" not in cycles or span > _SEASON_OR_TREND_DAYS:
        return replace(item, cycles=tuple(cycles))
    text = (
        f'"{item.label}" spans {span / _MONTH:.0f} months, in which the target rises and falls; '
        "that is taken for a season, which later years repeat"
    )
    rows.notices.append(Notice(text))
    return replace(item, cycles=tuple(cycles), trend=False)


def _is_seasonal(days: np.ndarray, span: float, target: np.ndarray) -> bool:
    """Tell whether the months' means both rise and fall, as they would again in the next year."""
    count = round(span / _MONTH)
    months = np.clip(days / span * count, 0, count - 1).astype(int)
    _, months, sizes = np.unique(months, return_inverse=True, return_counts=True)
    means = np.bincount(months, target) / sizes
    variances = np.var(target - means[months]) / sizes
    changes = np.triu(means - means[:, None])
    least = _SURE * np.sqrt(variances + variances[:, None])
    if span > _SEASON_OR_TREND_DAYS:  # the model gets the trend too, so any real turn counts
        return bool((changes > least).any() and (changes < -least).any())
    least = np.maximum(least, _TURN * np.ptp(means))
    if not ((changes > least).any() and (changes < -least).any()):
        return False
    # The months that were not seen must be able to bring the means back to their start.
    unseen = max(12 - count, 0) + 1
    return bool(abs(means[-1] - means[0]) <= unseen * np.abs(np.diff(means)).max())


def _gap(since: int, seconds: np.ndarray) -> Gap | None:
    if np.isnan(seconds).all():
        return None
    scaling = scalar_scaling(seconds)
    if scaling.constant:
        return None
    edge = (scaling.high[0] - scaling.center[0]) / scaling.scale[0]
    return Gap(since, scaling.center[0], scaling.scale[0], min(edge, FURTHEST_SPREADS))
