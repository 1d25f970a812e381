"""Telling a step whose readings stop short, such as today's at three in the morning."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import counted
from pg_automl.common.layout import Notice
from pg_automl.tasks.forecast.row_steps import NEVER, RowSteps
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.timeline import times_of

_EDGE_STEPS = 15
"""A series' last step, and the two weeks of days that it is compared with."""
_NEGLIGIBLE = 0.02
"""Of a step. It is less than a day of a month, and than an hour of a day."""
_WEEKEND = 0.1
"""Of a step. A month of working days may lack its last days, even if no earlier one did."""


def forget_partial_steps(table: RowSteps, as_one: bool, notices: list[Notice]) -> int:
    """Take each series' first and last steps out of its history, if they lack some readings.

    With `as_one`, only the whole table's can lack any, since a missing row is a zero. Return the
    number of the last whole step.
    """
    last = int(table.extreme_steps(np.maximum, table.known).max())
    unfinished = _forget_edge(table, as_one, side=1)
    _forget_edge(table, as_one, side=-1)
    if not unfinished:
        return last
    text = "the last step is unfinished, so it is forecast"
    notices.append(Notice(f"{text}; that leaves out {counted(unfinished, 'reading')}"))
    return last - 1


def _forget_edge(table: RowSteps, as_one: bool, side: int) -> int:
    """Do so at the end, or for a `side` of -1 at the start. Return the readings forgotten."""
    edges = side * table.extreme_steps(np.maximum if side > 0 else np.minimum, table.known)
    groups = np.arange(table.count)
    if as_one:
        edges[:] = edges.max()
        groups[:] = 0
    margins = np.full((groups[-1] + 1, _EDGE_STEPS), np.inf)
    counts = np.zeros(margins.shape, np.int64)
    for rows in table.blocks():
        depths = edges[table.series[rows]] - side * table.steps[rows]
        near = table.known[rows] & (depths < _EDGE_STEPS)
        places = (groups[table.series[rows][near]], depths[near])
        times = times_of(table.spool.columns["time"], rows.start, rows.stop)[near]
        np.minimum.at(margins, places, _margins(table.clock, times, side))
        np.add.at(counts, places, 1)
    partial = np.where(_stops_short(margins, counts)[groups], edges, NEVER)
    readings = int(table.known.sum())
    for rows in table.blocks():
        table.known[rows] &= side * table.steps[rows] != partial[table.series[rows]]
    return readings - int(table.known.sum())


def _margins(clock: Clock, times: np.ndarray, side: int) -> np.ndarray:
    """Return the share of its step that lies after each time, or for a `side` of -1 before."""
    ticks, _ = clock.locate(times)
    points = np.stack([clock.times(ticks), times, clock.times(ticks + 1)])
    starts, moments, ends = clock.local(points) if clock.step.spelling else points
    return (ends - moments if side > 0 else moments - starts) / (ends - starts)


def _stops_short(margins: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mask the series whose last step has a longer margin than their steps usually have.

    The arguments are (series, `_EDGE_STEPS`), from the last step backwards: the share of the step
    that follows its last reading, and its number of readings. A series with no earlier step is
    compared with the others.
    """
    seen = counts[:, 1:] > 0
    earlier = seen.sum(axis=1)
    if not earlier.any():
        return np.zeros(len(margins), bool)
    longest = np.sort(np.where(seen, margins[:, 1:], 0), axis=1)
    usual = np.where(earlier > 1, longest[:, -2], longest[:, -1])  # one may have had an outage
    half_gaps = earlier / np.maximum(counts[:, 1:].sum(axis=1), 1) / 2
    variation = usual - np.where(seen, margins[:, 1:], 1).min(axis=1)
    limits = usual + np.maximum(half_gaps, (2 * variation).clip(_NEGLIGIBLE, _WEEKEND))
    limits[earlier == 0] = np.median(limits[earlier > 0])
    return (counts[:, 0] > 0) & (margins[:, 0] > limits)
