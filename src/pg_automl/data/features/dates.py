"""Choosing the cycles of dates, and the gaps between them, that the training rows can teach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from pg_automl.common.layout import DATE_TYPES, Notice
from pg_automl.data.encoder import FURTHEST_SPREADS, Cycle, Gap, Input
from pg_automl.data.features.keys import column_of
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.kinds.time import Time
from pg_automl.data.probe import evenly
from pg_automl.data.scaling import scalar_scaling
from pg_automl.data.values.calendar import CYCLES, DAY, Clock, date_positions, positions

_SAMPLE_ROWS = 20_000
_MONTH = 365.25 / 12
_LEAST_DAYS: dict[Cycle, float] = {"day": 2, "week": 13, "month": 3 * _MONTH, "year": 6 * _MONTH}
"""In a shorter span, a cycle would be the trend in disguise."""
_SEASON_OR_TREND_DAYS = 13 * _MONTH
_MOST_COMPARED = 8
_SURE = 4
"""Standard errors."""
_TURN = 0.15
"""Of the range of the months' means."""


def with_calendar(inputs: Sequence[Input], rows: TrainingRows) -> list[Input]:
    places = evenly(np.arange(len(rows.outcomes.rows)), _SAMPLE_ROWS)
    found = list(inputs)
    earlier: list[tuple[int, Input, np.ndarray, np.ndarray]] = []
    for number, at in enumerate(at for at, item in enumerate(inputs) if item.kind == "time"):
        item, column = inputs[at], column_of(rows.spool, inputs[at])
        if column.column.time_type in ("time", "timetz"):
            found[at] = replace(item, cycles=("day",))
        if column.column.time_type not in (*DATE_TYPES, None):
            continue
        values = column.at(rows.outcomes.rows[places])
        seconds = np.array(Time(item, column.column).encode(values), np.float64)
        low, high = item.edges
        known = (seconds >= low) & (seconds <= high)
        if not known.any():
            continue
        wall = Clock([item])(torch.from_numpy(seconds)[:, None])[:, 0].numpy()
        found[at] = _with_cycles(item, wall[known], places[known], rows)
        if len(earlier) < _MOST_COMPARED:
            with np.errstate(invalid="ignore"):  # two infinite times have no gap
                gaps = [
                    _gap(since, seconds - instants if item.zone and other.zone else wall - times)
                    for since, other, instants, times in earlier
                ]
            found[at] = replace(found[at], gaps=tuple(filter(None, gaps)))
            earlier.append((number, item, seconds, wall))
    return found


def _with_cycles(item: Input, wall: np.ndarray, places: np.ndarray, rows: TrainingRows) -> Input:
    first, last = np.quantile(wall, [0.002, 0.998], method="nearest")
    days = (last - first) / DAY
    steps = positions(torch.from_numpy(wall), torch.tensor(date_positions()))
    varied = np.ptp(steps.numpy(), axis=0) > 0
    cycles = [c for c, v in zip(CYCLES, varied, strict=True) if v and days >= _LEAST_DAYS[c]]
    if not varied[CYCLES.index("month")]:  # the date names a month, and its weekday is chance
        cycles = [cycle for cycle in cycles if cycle != "week"]
    if "year" not in cycles or days > _SEASON_OR_TREND_DAYS:
        return replace(item, cycles=tuple(cycles))
    # Within one year, the two are the same to a model; they differ in what they say of the next.
    targets = rows.outcomes.values(places)
    if not any(_is_seasonal((wall - first) / DAY, days, target) for target in targets.T[:4]):
        return replace(item, cycles=tuple(cycles[:-1]))
    text = (
        f'"{item.label}" spans {days / _MONTH:.0f} months, in which the target rises and falls; '
        "that is taken for a season, which later years repeat"
    )
    rows.notices.append(Notice(text))
    return replace(item, cycles=tuple(cycles), trend=False)


def _is_seasonal(days: np.ndarray, span: float, target: np.ndarray) -> bool:
    """The months' means both rise and fall, and could be back at their start within the year."""
    count = round(span / _MONTH)
    months = np.clip(days / span * count, 0, count - 1).astype(int)
    _, months, sizes = np.unique(months, return_inverse=True, return_counts=True)
    means = np.bincount(months, target) / sizes
    variances = np.var(target - means[months]) / sizes
    changes = np.triu(means - means[:, None])
    least = np.maximum(_SURE * np.sqrt(variances + variances[:, None]), _TURN * np.ptp(means))
    if not ((changes > least).any() and (changes < -least).any()):
        return False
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
