"""The rows that a stored model of a stream is to predict, from the readings that it is sent."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Encoder
from pg_automl.data.kinds.history import channel_of
from pg_automl.data.spool import Spool
from pg_automl.data.streams import readings
from pg_automl.data.streams.anomalies import Observed
from pg_automl.data.streams.derived import Derived, one_thread
from pg_automl.data.streams.forecaster import Series
from pg_automl.data.streams.forecasts import ForecastRows, target_cells
from pg_automl.data.streams.grid import Grid
from pg_automl.data.streams.timeline import Timeline

_LEAST_HISTORY = 8


def summarise(
    spool: Spool, encoder: Encoder, since: float | None, notices: list[Notice]
) -> np.ndarray:
    """Give the spool its channels' windows or summaries. Returns the rows wanted, as a mask."""
    assert encoder.stream
    timeline, wanted = Timeline(spool), np.ones(spool.rows, bool)
    notices += timeline.remarks(keeps_untimed=True) + _spacing(timeline, encoder)
    if since is not None:
        wanted[timeline.order] = timeline.times >= since
        if not wanted.any():
            raise BadData("no reading is as late as since")
    slots = {column.name: slot for slot, column in readings.channel_columns(spool).items()}
    items = [item for item in encoder.inputs if item.kind in ("history", "window")]
    channels = {slots[item.name]: channel_of(item) for item in items}
    if any(item.kind == "window" for item in items):
        readings.lay_out(spool, timeline, encoder.stream, channels)
    else:
        readings.summarise(spool, timeline, encoder.stream, channels, np.flatnonzero(wanted))
    return wanted


@one_thread
def observe(spool: Spool, encoder: Encoder, notices: list[Notice]) -> Derived:
    assert encoder.normal
    timeline = Timeline(spool) if encoder.stream else None
    observed = Observed(spool, timeline, encoder.stream, np.arange(spool.rows))
    if timeline:
        notices += timeline.remarks(keeps_untimed=True) + _spacing(timeline, encoder)
    notices += observed.strangers(encoder.normal)
    return observed.derive(encoder.normal)


@one_thread
def continuations(
    spool: Spool, encoder: Encoder, horizon: int, notices: list[Notice]
) -> tuple[Derived, Grid]:
    """From each series' last reading. The spool's validation rows are the future table."""
    series, rows = _forecast_rows(spool, encoder, notices)
    grid = series.grid
    origins = grid.bounds(series.known)[1]
    present = grid.timeline.series[grid.timeline.order < spool.rows - spool.validation_rows]
    if len(empty := np.setdiff1d(present, grid.series[origins])):
        more = f" and {counted(len(empty) - 1, 'other')}" * (len(empty) > 1)
        text = f"there is no reading to continue {grid.timeline.describe(empty[0])}{more} from"
        notices.append(Notice(text, warning=True))
    ahead = np.broadcast_to(np.arange(1, horizon + 1), (len(origins), horizon))
    if spool.features and (lacking := grid.cells(origins, ahead) < 0).any():
        origin, step = np.argwhere(lacking)[0]
        raise BadData(
            f"future_table has no row for step {step + 1} of "
            f"{grid.timeline.describe(grid.series[origins[origin]])}",
            f"It needs one for each of the {horizon} steps of {grid.clock.step} after a series' "
            "last reading.",
        )
    rows.add(origins, ahead)
    return rows.derived, grid


@one_thread
def backtests(
    spool: Spool, encoder: Encoder, since: float | None, stride: int | None, notices: list[Notice]
) -> Derived:
    """From origins `stride` steps apart, each with the whole horizon in the table if any has."""
    assert encoder.forecaster
    series, rows = _forecast_rows(spool, encoder, notices)
    grid, known, horizon = series.grid, series.known, encoder.forecaster.horizon
    cells = np.flatnonzero(known)
    if since is None:
        cells = cells[grid.ages(known)[cells] >= max(encoder.forecaster.seasons[0], _LEAST_HISTORY)]
    else:
        cells = cells[grid.steps[cells] + 1 >= grid.clock.steps(np.array(since)) - 1e-6]
    lasts = grid.bounds(known)[1]
    left = grid.positions[lasts[np.searchsorted(lasts, cells)]] - grid.positions[cells]
    cells = cells[left >= (horizon if (left >= horizon).any() else 1)]
    firsts = cells[np.searchsorted(grid.series[cells], grid.series[cells])]
    origins = cells[(grid.positions[cells] - grid.positions[firsts]) % (stride or horizon) == 0]
    ahead = np.broadcast_to(np.arange(1, horizon + 1), (len(origins), horizon))
    rows.add(origins, ahead, lambda facts, _: ~np.isnan(facts["actual"] - facts["base"]))
    if not rows.derived.spool.rows:
        raise BadData(
            "there is no forecast to score", "A series needs readings both before and after since."
        )
    return rows.derived


def _forecast_rows(
    spool: Spool, encoder: Encoder, notices: list[Notice]
) -> tuple[Series, ForecastRows]:
    assert encoder.stream and encoder.forecaster
    timeline = Timeline(spool)
    notices += _spacing(timeline, encoder)
    if not spool.validation_rows:  # a future table may repeat the past
        notices += timeline.remarks()
    grid = Grid(timeline, encoder.stream.step)
    targets = target_cells(spool, grid, spool.rows - spool.validation_rows)
    rows = ForecastRows(spool, grid, targets, encoder.stream, encoder.forecaster)
    return Series(grid, targets, np.zeros(len(grid.steps), bool)), rows


def _spacing(timeline: Timeline, encoder: Encoder) -> list[Notice]:
    assert encoder.stream
    step = encoder.stream.step
    usual = np.median(gaps) if len(gaps := timeline.gaps(step)) else 1.0
    if usual < 2.5 and (step.pooled or usual > 0.4):
        return []
    text = f"readings are usually {usual:.3g} steps apart, and the model's step is {step}"
    return [Notice(text, warning=True)]
