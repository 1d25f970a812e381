"""Reading a spool as series: for a fit, with its hold-out, and for a model that is applied."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, counted
from pg_automl.common.layout import Notice, Preparation
from pg_automl.common.time_steps import Stream
from pg_automl.data.rows.holdout import share_of
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.placing import Placement
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.forecast.timing import SAMPLED_ROWS, learn_stream
from pg_automl.tasks.streams.timeline import Timeline

_MOST_HELD_OUT = 0.5
"""Of the steps. A hold-out grows to a whole horizon only while it leaves this much to train on."""
_SAMPLED_CELLS = 1_000_000
"""They give a quantile of the steps as well as all would."""


def training_series(
    spool: Spool, how: Preparation, held_rows: np.ndarray | None, notices: list[Notice]
) -> tuple[Series, Stream]:
    """Return a fit's series, with the `held_rows` or else the latest steps held out; and its
    stream, whose window is yet to be chosen."""
    stream = learn_stream(spool, how, notices)
    placement = Placement(spool, stream, 0, notices)
    series = Series.read(spool, placement, stream)
    if not series.known.any():
        raise BadData("no row has both a target and a time")
    if stream.zero_filled and spool.features:
        text = "at a step with no row, a flag is taken to be false and any other feature to keep "
        notices.append(Notice(text + "its value, unless all series share the feature"))
    if held_rows is None:
        held = _latest_steps(series, share_of(how), stream.horizon, notices)
    else:
        held = _held_cells(placement, held_rows)
    if not (series.known & ~held).any():
        raise BadData("no row of the source table has both a target and a time")
    return replace(series, held=held), stream


def placed(spool: Spool, stream: Stream, notices: list[Notice]) -> Placement:
    """Place the rows that a model is applied to. Any validation rows are the future table."""
    timeline = Timeline(spool, most_rows=SAMPLED_ROWS)
    if not stream.zero_filled:
        notices += timeline.spacing_warnings(stream.step)
    if not (stream.zero_filled or spool.validation_rows):  # a future table may repeat the past
        notices += timeline.repeat_notices()
    return Placement(spool, stream, spool.validation_rows, notices)


def checked_horizon(stream: Stream, asked: int | None) -> int:
    if asked and asked > stream.horizon:
        raise InvalidParameter(
            f"the model forecasts {counted(stream.horizon, 'step')}, not {asked}",
            "Fit it with a longer horizon.",
        )
    return asked or stream.horizon


def _latest_steps(series: Series, share: float, horizon: int, notices: list[Notice]) -> np.ndarray:
    """Mask the latest share of the steps, and where there is room at least a horizon."""
    grid = series.grid
    firsts, lasts = grid.bounds(series.known)
    stride = grid.size // _SAMPLED_CELLS + 1
    steps = grid.steps_of(np.union1d(np.flatnonzero(series.known[::stride]) * stride, firsts))
    last = grid.steps_of(lasts).max()
    cut = min(np.quantile(steps, 1 - share, method="lower"), last - horizon)
    cut = max(cut, np.quantile(steps, min(1 - share, 1 - _MOST_HELD_OUT), method="lower"))
    count = int(last - cut)
    text = f"held out: the latest {counted(count, 'step')}"
    if count < horizon:
        text += ", which is less than the horizon, so the furthest bands are too narrow"
    notices.append(Notice(text, warning=count < horizon))
    return grid.after(cut)


def _held_cells(placement: Placement, held_rows: np.ndarray) -> np.ndarray:
    """Mask the cells of some rows. A cell with no row goes with the next of its series that has."""
    grid = placement.grid
    held = np.zeros(grid.size, bool)
    held[placement.cells[held_rows & (placement.cells >= 0)]] = True
    occupied = np.flatnonzero(placement.occupied(placement.source))
    empty = np.setdiff1d(np.arange(grid.size), occupied, assume_unique=True)
    following = np.searchsorted(occupied, empty).clip(max=len(occupied) - 1)
    beyond = grid.series_of(occupied[following]) > grid.series_of(empty)
    held[empty] = held[occupied[following - beyond]]
    return held
