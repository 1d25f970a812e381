"""Choosing the origins of a backtest."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, Notice
from pg_automl.common.time_steps import Stream
from pg_automl.data.spool import Spool
from pg_automl.protocol.predicting import Evaluate
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.known_ahead import KnownAhead, fill_absent
from pg_automl.tasks.forecast.placing import Placement
from pg_automl.tasks.forecast.reading import checked_horizon, placed
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.groups import RowGroups
from pg_automl.tasks.streams.clock import calendar_seasons

LEAST_HISTORY = 8
"""Readings before an origin. A forecast from fewer says little of one from a whole window."""
_SINCE_SLACK = 1e-6
"""In steps. A reading at `since` itself is scored, however its time was rounded."""


@dataclass(frozen=True)
class Backtest:
    series: Series
    origins: np.ndarray
    horizon: int
    groups: RowGroups | None
    """Those of the option `by`, with a code for each cell."""


def backtest(spool: Spool, stream: Stream, request: Evaluate, notices: list[Notice]) -> Backtest:
    """Choose origins a stride apart: those that a whole horizon follows, if any.

    Without `since`, only steps after those that the model has learnt from are forecast. The origins
    owe nothing else to the model, so that two models of one stream are scored on the same steps.
    """
    horizon = checked_horizon(stream, request.horizon)
    placement = placed(spool, stream, notices)
    series = Series.read(spool, placement, stream)
    grid = series.grid
    known = series.known
    last_time = stream.last_time if request.after is None else request.after
    if request.since is not None:
        eligible = known & grid.after(_first_steps_since(grid, request.since) - 2)
    else:
        least_history = max([LEAST_HISTORY, *calendar_seasons(stream.step)[:1]])
        eligible = known & (grid.ages(known) >= least_history)
        if last_time is not None:
            eligible &= grid.after(_last_steps_learnt(grid, last_time) - 1)
    firsts, lasts = grid.bounds(eligible)
    lengths = lasts - firsts
    if not lengths.any():
        raise nothing_to_score(request.since is not None or last_time is None)
    stride = request.stride or horizon
    needed = horizon if lengths.max() >= horizon else 1
    counts = ((lengths - needed) // stride + 1).clip(0)
    turns = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    origins = firsts.repeat(counts) + stride * turns
    groups = RowGroups.of(spool)
    if groups:
        groups = _of_cells(groups, placement)
    return Backtest(series, origins[known[origins]], horizon, groups)


def _of_cells(groups: RowGroups, placement: Placement) -> RowGroups:
    """A cell is in its latest row's group. One with no row gets a group as it would a feature."""
    codes = np.full(placement.grid.size, -1, np.int32)
    for rows, latest in placement.latest_rows(placement.source):
        codes[placement.cells[rows][latest]] = groups.codes[rows][latest]
    fill_absent(KnownAhead(Column("by", "text"), codes, {}), placement.grid, codes < 0)
    return replace(groups, codes=codes)


def _first_steps_since(grid: Grid, since: float) -> np.ndarray:
    """Return the number of each series' first step at or after a time."""
    clock = grid.clock
    ticks, past = clock.locate(np.array([since]))
    further = np.ceil((past - grid.lateness) / clock.size - _SINCE_SLACK)
    return clock.numbers(ticks + further.astype(np.int64))


def _last_steps_learnt(grid: Grid, last_time: float) -> np.ndarray:
    """Return the number of each series' last step that a model may have learnt from."""
    clock = grid.clock
    ticks = clock.nearest(np.full(len(grid), last_time), grid.lateness)
    return clock.numbers(ticks + 1) - 1


def nothing_to_score(since_decides: bool) -> BadData:
    if since_decides:
        return BadData(
            "there is no forecast to score", "A series needs readings both before and after since."
        )
    return BadData(
        "there is no forecast to score after the rows that the model has learnt from",
        "Give a table with later rows and the history before them. Or name the first time to "
        "score with the option since; rows that were learnt from will flatter the model.",
    )
