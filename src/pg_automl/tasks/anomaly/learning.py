"""Learning each series' normal from all of its rows, a channel at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.common.limits import MAX_ANOMALY_COLUMNS, check_limit
from pg_automl.data.probe import seeded_sample
from pg_automl.data.spool import Spool
from pg_automl.tasks.anomaly.channels import ColumnReader
from pg_automl.tasks.anomaly.cycles import WEEKLY, YEARLY, Cycle, Pattern, find_pattern
from pg_automl.tasks.anomaly.normal import Normal
from pg_automl.tasks.anomaly.order import LocalTimes, ReadingOrder
from pg_automl.tasks.streams.learning import learn_channel

FEWEST_OWN_ROWS = 20
"""A series with this many rows has a normal of its own: its spread is known to a sixth."""
_MOST_LEVELS = 500_000
"""Series with a normal of their own, times channels. They take 8 MB of a model."""
_MOST_SLOTS = 2_000_000
"""Of all the cycles of all series, which take 16 MB."""
_MOST_PATTERNED_ROWS = 2_000_000
"""Cycles are learnt from a sample of so many, in a few seconds for each channel."""
_LEAST_SPREAD = 1e-3
"""Of the spread before any cycle; or where a series is constant, of that over all series."""
_ROUNDING = 1e-12
"""Of the spread over all series. A series that varies no more is constant."""
_DRIFT_ALLOWANCE = 8
"""A channel that crossed its mean only once has its spread widened by this many times itself."""


class LearntNormal(NamedTuple):
    stored: Normal
    fitted: Normal
    """For the rows that it was learnt from. They lie nearer to its cycles than new rows will."""


class _Levels(NamedTuple):
    """One channel's part of a normal. Each array has an entry for each group."""

    means: np.ndarray
    spreads: np.ndarray
    optimism: np.ndarray
    cycles: list[tuple[Pattern, np.ndarray]]


def learn_normal(
    spool: Spool,
    readers: tuple[ColumnReader, ...],
    order: ReadingOrder,
    learnt: np.ndarray,
    notices: list[Notice],
) -> LearntNormal:
    """Learn from the readings that `learnt` masks."""
    width = sum(reader.channels for reader in readers)
    hint = "A category counts once, and once more for each of its common values."
    check_limit("the number of features", width, MAX_ANOMALY_COLUMNS, hint)
    series = _long_series(order, learnt, _MOST_LEVELS // width) if spool.layout.series else ()
    shape = (len(series) + 1, width)
    normal = Normal(readers, series, np.zeros(shape), np.ones(shape))
    groups = normal.groups(order)[learnt]
    calendar = order.calendar[learnt] if order.calendar else None
    optimism = np.ones(shape)
    cycles = []
    channels = (
        (reader.name, values[learnt])
        for reader in readers
        for values in reader.channels_of(reader.read(spool.features[reader.name]), order)
    )
    for index, (name, values) in enumerate(channels):
        spool.check()
        scaling = learn_channel(name, values, notices)
        values = np.where(values == values.clip(scaling.low, scaling.high), values, np.nan)
        values = (values - scaling.center) / scaling.unit
        learner = _LevelLearner(values, calendar, _MOST_SLOTS // normal.means.size)
        streamed = spool.layout.time is not None
        parts = [(slice(-1, None), learner.learn(np.zeros_like(groups), 1, streamed))]
        if series:
            parts.append((slice(-1), learner.learn(groups, len(series) + 1, streamed)))
        for rows, levels in parts:
            normal.means[rows, index] = levels.means[rows] * scaling.unit + scaling.center
            normal.spreads[rows, index] = levels.spreads[rows] * scaling.unit
            optimism[rows, index] = levels.optimism[rows]
            for pattern, offsets in levels.cycles:
                table = np.zeros((shape[0], pattern.size))
                table[rows] = offsets[rows] * scaling.unit
                cycles.append(Cycle(index, pattern, table))
    fitted = replace(normal, cycles=_merged(cycles))
    return LearntNormal(replace(fitted, spreads=fitted.spreads * optimism), fitted)


def drift_allowances(offsets: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Return what each group's spread is multiplied by. `offsets` are in spreads, and in order.

    A channel that has only drifted, and seldom come back, has yet to show its range.
    """
    away = np.abs(offsets) > 0.5
    sides = np.sign(offsets[away])
    owners = groups[away]
    crossed = (np.diff(sides) != 0) & (np.diff(owners) == 0)
    crossings = np.bincount(owners[1:][crossed], minlength=count)
    return 1 + _DRIFT_ALLOWANCE / np.where(crossings, crossings, np.inf) ** 2


def group_moments(values: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Return the mean and the spread of each group's known values; 0 and 1 where it has none."""
    known = ~np.isnan(values)
    values = values[known]
    groups = groups[known]
    sizes = np.bincount(groups, minlength=count)
    means = np.bincount(groups, values, count) / sizes.clip(1)
    variances = np.bincount(groups, np.square(values - means[groups]), count) / sizes.clip(1)
    return means, np.where(sizes, np.sqrt(variances), 1)


class _LevelLearner:
    """Of one channel, whose values are in units of its spread over all series."""

    def __init__(self, values: np.ndarray, calendar: LocalTimes | None, most_slots: int) -> None:
        self._values = values
        self._calendar = calendar
        self._most_slots = most_slots

    def learn(self, groups: np.ndarray, count: int, streamed: bool) -> _Levels:
        means, ranges = group_moments(self._values, groups, count)
        offsets = self._values - means[groups]
        optimism = np.ones(count)
        cycles = []
        for patterns in (WEEKLY, YEARLY) if self._calendar else ():
            assert self._calendar
            small = [pattern for pattern in patterns if pattern.size <= self._most_slots]
            rows = seeded_sample(np.flatnonzero(~np.isnan(offsets)), _MOST_PATTERNED_ROWS)
            found = find_pattern(small, offsets[rows], groups[rows], count, self._calendar[rows])
            if found:
                offsets -= found.offsets[groups, found.pattern.slots(self._calendar)]
                optimism *= found.optimism
                cycles.append((found.pattern, found.offsets))
        least = _LEAST_SPREAD * np.where(ranges > _ROUNDING, ranges, 1)
        spreads = group_moments(offsets, groups, count)[1].clip(least)
        if streamed:
            spreads *= drift_allowances(offsets / spreads[groups], groups, count)
        return _Levels(means, spreads, optimism, cycles)


def _long_series(order: ReadingOrder, learnt: np.ndarray, most: int) -> tuple[str | None, ...]:
    counts = np.bincount(order.series[learnt])
    longest = sorted(np.argsort(-counts, kind="stable")[:most])
    return tuple(order.names[n] for n in longest if counts[n] >= FEWEST_OWN_ROWS)


def _merged(cycles: list[Cycle]) -> tuple[Cycle, ...]:
    """Join the tables of a channel that have one pattern, and drop any that says nothing."""
    merged: dict[tuple[int, Pattern], Cycle] = {}
    for cycle in cycles:
        earlier = merged.get((cycle.channel, cycle.pattern))
        offsets = cycle.offsets + earlier.offsets if earlier else cycle.offsets
        merged[cycle.channel, cycle.pattern] = replace(cycle, offsets=offsets)
    return tuple(cycle for cycle in merged.values() if cycle.offsets.any())
