"""Where each series is continued from, and which of its steps ahead are forecast."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.common.limits import MAX_FORECASTS, check_limit
from pg_automl.common.time_steps import Stream
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.new_series import borrow_histories
from pg_automl.tasks.forecast.opening_hours import STRAY_SHARE, are_closed
from pg_automl.tasks.forecast.placing import Placement
from pg_automl.tasks.forecast.reading import placed
from pg_automl.tasks.forecast.row_steps import NEVER
from pg_automl.tasks.forecast.series import Series

_HABIT_CYCLES = 26
"""Half a year of weeks shows which days a series skips, even if it had a row on one of them."""
_YEAR_CYCLES = 53
"""Weeks that hold each of a year's holidays."""
_BLOCK_CELLS = 1 << 20
"""Each array of a block of series then takes 8 MB."""
_MORE_NULLS = 5
"""Members know what NULL means if it is at most this many times commoner ahead than in the past."""


@dataclass(frozen=True)
class Continuations:
    series: Series
    origins: np.ndarray
    """A cell of each series, in their order."""
    wanted: np.ndarray
    """(origins, horizon): which steps get a row. A series may skip Sundays, or be withdrawn."""
    spread: np.ndarray
    """(targets, origins): how far a new series may lie from the history that it has borrowed, as a
    standard deviation. It is 0 for the others."""


def continuations(
    spool: Spool, stream: Stream, horizon: int, notices: list[Notice], added_up: bool = False
) -> Continuations:
    """Continue each series from its last reading. Any validation rows are the future table.

    Where series are to be `added_up`, one that is launched after the horizon has no part.
    """
    placement = placed(spool, stream, notices)
    notices += placement.unread_warnings
    series = Series.read(spool, placement, stream)
    grid = series.grid
    _, lasts = grid.bounds(series.known)
    lasts = lasts[np.diff(grid.labels[grid.series_of(lasts)], append=-1) != 0]
    latest = _past_closures(series, lasts)
    new = np.flatnonzero(placement.new)
    if added_up:
        new = new[placement.ends[new] <= grid.steps_of(lasts).max(initial=-NEVER)]
    new_origins = grid.cells_at(new, placement.ends[new])
    origins = np.union1d(latest, new_origins)
    hint = "Forecast fewer series at once, or fewer steps."
    values = len(origins) * horizon * len(series.targets)
    check_limit("the number of values to forecast", values, MAX_FORECASTS, hint)

    wanted = ~_shut(series, origins, horizon)
    if len(origins) and (placement.has_future or spool.features):
        wanted = _planned(series, placement, origins, wanted, notices)
        _refuse_nulls(series, origins, wanted)
    kept = wanted.any(axis=1)
    origins = origins[kept]
    spread = np.zeros((len(series.targets), len(origins)))
    borrowing = np.isin(origins, new_origins)
    if borrowing.any():
        spread[:, borrowing] = borrow_histories(series, origins[borrowing], lasts, stream.window)
        series = replace(series)  # it forgets which cells were known
        which = grid.describe(grid.series_of(origins[borrowing]))
        notices.append(Notice(f"there is no history of {which}, so series like it stand in"))
    return Continuations(series, origins, wanted[kept], spread)


def _past_closures(series: Series, lasts: np.ndarray) -> np.ndarray:
    """Move a series' last cell up to the source's last step, if it has been shut since.

    So a shop that is shut on the last Sunday is forecast for the same days as the others.
    """
    steps = series.grid.steps_of(lasts)
    behind = steps.max(initial=-NEVER) - steps
    late = np.flatnonzero((behind > 0) & (behind < series.grid.clock.step.open_cycle))
    if not len(late):
        return lasts
    shut = _shut(series, lasts[late], int(behind[late].max()))
    closed = late[shut.cumprod(axis=1).sum(axis=1) >= behind[late]]
    moved = lasts.copy()
    moved[closed] += behind[closed]
    return moved


def _shut(series: Series, origins: np.ndarray, horizon: int) -> np.ndarray:
    """Mask the steps ahead at which each series is shut."""
    return _skipped(series, origins, horizon) | _shut_for_holidays(series, origins, horizon)


def _skipped(series: Series, origins: np.ndarray, horizon: int) -> np.ndarray:
    """Mask the steps ahead that a series never has though others do, as a shop shut on Sundays."""
    grid = series.grid
    skipped = np.zeros((len(origins), horizon), bool)
    cycle = grid.clock.step.open_cycle
    if cycle < 2 or not len(origins):
        return skipped
    cycles = min(_HABIT_CYCLES, int(np.diff(grid.starts).max()) // cycle + 1)
    size = max(_BLOCK_CELLS // (cycles * cycle), 1)
    for start in range(0, len(origins), size):
        block = slice(start, start + size)
        cells = grid.cells(origins[block], np.arange(1 - cycles * cycle, 1))
        cells = cells.reshape(-1, cycles, cycle)
        chances = (cells >= 0).sum(axis=1)
        counts = ((cells >= 0) & series.known[cells]).sum(axis=1)
        closed = are_closed(counts, chances, STRAY_SHARE) & counts.any(axis=1, keepdims=True)
        skipped[block] = closed[:, np.arange(horizon) % cycle]
    return skipped


def _shut_for_holidays(series: Series, origins: np.ndarray, horizon: int) -> np.ndarray:
    """Mask the holidays ahead of each series that has had no row on those of its last year."""
    grid = series.grid
    shut = np.zeros((len(origins), horizon), bool)
    year = _YEAR_CYCLES * grid.clock.step.open_cycle
    past = np.arange(1 - min(year, int(np.diff(grid.starts).max(initial=0))), 1)
    size = max(_BLOCK_CELLS // (len(past) + horizon), 1)
    for start in range(0, len(origins), size):
        block = slice(start, start + size)
        holidays = series.calendar.on_holiday(origins[block], np.arange(1, horizon + 1))
        if holidays is None:
            break
        if holidays.any():
            cells = grid.cells(origins[block], past)
            were_holidays = series.calendar.on_holiday(origins[block], past)
            assert were_holidays is not None
            kinds = np.stack([~were_holidays, were_holidays], axis=1) & (cells >= 0)[:, None]
            counts = (kinds & series.known[cells][:, None]).sum(axis=2)
            shut[block] = holidays & are_closed(counts, kinds.sum(axis=2), STRAY_SHARE)[:, 1:]
    return shut


def _planned(
    series: Series,
    placement: Placement,
    origins: np.ndarray,
    usual: np.ndarray,
    notices: list[Notice],
) -> np.ndarray:
    """Mask the steps ahead that have a row. A series may start late or stop early, but a hole is a
    mistake, and so is a table that is too short for all. `usual` masks the steps that occur."""
    grid = series.grid
    horizon = usual.shape[1]
    cells = grid.cells(origins, np.arange(1, horizon + 1))
    listed = (cells >= 0) & placement.occupied(placement.future)[cells]
    present = listed | (cells >= 0) & placement.occupied(placement.source)[cells]
    present &= listed.any(axis=1, keepdims=True)
    lacking = usual & ~present
    holes = lacking & np.logical_or.accumulate(present, axis=1)
    holes &= np.logical_or.accumulate(present[:, ::-1], axis=1)[:, ::-1]
    if not holes.any() and lacking.any(axis=1).all():
        holes = lacking
    if holes.any():
        origin, step = np.argwhere(holes)[0]
        raise BadData(
            f"future_table has no row for step {step + 1} of "
            f"{grid.describe(grid.series_of(origins[[origin]]))}",
            f"It needs one for each of the {counted(horizon, 'step')} of {grid.clock.step} after a "
            "series' last reading.",
        )
    absent = ~present.any(axis=1)
    for chosen, text in (
        (absent, "left out: {}, of which future_table has no step"),
        (lacking.any(axis=1) & ~absent, "left out: the steps that future_table lacks of {}"),
    ):
        if chosen.any():
            notices.append(Notice(text.format(grid.describe(grid.series_of(origins[chosen])))))
    return present


def _refuse_nulls(series: Series, origins: np.ndarray, wanted: np.ndarray) -> None:
    """Refuse a feature that is NULL ahead, unless it often was. No band would allow for it."""
    grid = series.grid
    cells = grid.cells(origins, np.arange(1, wanted.shape[1] + 1))
    for name, feature in series.features.items():
        ahead = (feature.is_null(cells) & wanted).sum(axis=1) / np.maximum(wanted.sum(axis=1), 1)
        if not ahead.any():
            continue
        past = feature.is_null(slice(None))[series.known].mean()
        unusual = np.flatnonzero(ahead > _MORE_NULLS * past)
        if len(unusual):
            raise BadData(
                f'"{name}" is NULL in future_table for '
                f"{grid.describe(grid.series_of(origins[unusual]))}, and in the past "
                f"{'seldom' if past else 'never'} was",
                "Give the value that you expect, as coalesce() does; or fit without the feature.",
            )
