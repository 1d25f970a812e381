"""Gathering, from the series on their grid, the values that lie within reach of some origins."""

from __future__ import annotations

import numpy as np

from pg_automl.common.time_steps import DAY, Step, Stream
from pg_automl.models.history import SeriesHistory
from pg_automl.models.windows import nan_quantile
from pg_automl.tasks.forecast.grid import Grid, values_at
from pg_automl.tasks.forecast.pieces import Piece
from pg_automl.tasks.forecast.series import Series

_CANDIDATES = 10
"""For each origin that is wanted, so many cells are drawn evenly, to choose the recent among."""
_WEEKS_AROUND = np.array([-2, -1, 1, 2])
"""A date is set against the same weekday and hour of these weeks."""
_WEEKS_IN_YEAR = 52


def draw_origins(
    series: Series, firsts: np.ndarray, lasts: np.ndarray, most: int, window: int
) -> np.ndarray:
    """Draw known cells from some ranges, both ends included, and return them in order.

    A cell is half as likely as the end of its range once it is a `window` before it, or else a
    quarter of the longest series. So the present counts for more than the past, and a long series
    for not much more than a short one.
    """
    recent = max(window, series.length // 4)
    random = np.random.default_rng(0)
    stops = (lasts + 1 - firsts).clip(0).cumsum()
    total = int(stops.max(initial=0))
    places = np.arange(min(total, _CANDIDATES * most))
    if len(places) < total:
        places = np.unique(random.integers(total, size=len(places)))
    own = np.searchsorted(stops, places, "right")
    ago = stops[own] - 1 - places
    cells = lasts[own] - ago
    known = series.known[cells]
    # The smallest of such keys are a weighted sample (Efraimidis and Spirakis, 2006).
    keys = random.exponential(size=known.sum()) * (recent + ago[known])
    return np.sort(cells[known][np.argsort(keys)[:most]])


def gather_piece(series: Series, origins: np.ndarray, steps: np.ndarray, stream: Stream) -> Piece:
    """`origins` ascend, and `steps` is (origins, steps ahead)."""
    owners, offsets, places = _line(series.grid, origins, stream.window, int(steps.max()))
    cells = series.grid.cells(owners, offsets[:, None])[:, 0]
    features = np.empty((len(series.features), len(cells)))
    for row, feature in zip(features, series.features.values(), strict=True):
        row[:] = np.where(feature.is_null(cells) | (cells < 0), np.nan, feature.values[cells])
    return Piece(
        np.where(cells >= 0, series.targets[:, cells], np.nan),
        features,
        np.array([feature.is_text for feature in series.features.values()], bool),
        _holidays(series, owners, offsets),
        places,
        np.ascontiguousarray(steps),
        np.zeros((len(series.targets), *steps.shape, 2)),
    )


def gather_history(
    series: Series, origins: np.ndarray, targets: np.ndarray, rows: np.ndarray, stream: Stream
) -> SeriesHistory:
    """Gather what forecasters read of some origins, each of one of the `targets`.

    `rows` are of the type `history.ROW`. This fills in their origins and times.
    """
    values = [np.empty(0)]
    held = [np.empty(0, bool)]
    for target in np.unique(targets):
        distinct, which = np.unique(origins[targets == target], return_inverse=True)
        owners, offsets, places = _line(series.grid, distinct, stream.window, stream.horizon)
        cells = series.grid.cells(owners, offsets[:, None])[:, 0]
        rows["origin"][targets == target] = sum(map(len, values)) + places[which]
        values.append(values_at(series.targets[target], cells))
        held.append(series.held[cells])
    rows["time"] = series.grid.steps_of(origins)
    return SeriesHistory(
        np.concatenate(values), np.concatenate(held), rows, stream.window, stream.horizon, 1
    )


def gather_anniversaries(series: Series, origins: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return `Piece.anniversaries`. They are NaN where a step is longer than a day."""
    grid = series.grid
    effects = np.full((len(series.targets), *steps.shape, 2), np.nan)
    step = grid.clock.step
    week = steps_in_week(step)
    if not week or step.size > DAY or series.length <= _WEEKS_IN_YEAR * week:
        return effects
    for years in (1, 2):
        dates = series.calendar.year_before(origins, steps, years)
        offsets = dates[..., None] + week * np.append(0, _WEEKS_AROUND)
        cells = grid.cells(origins, offsets.reshape(len(origins), -1)).reshape(offsets.shape)
        cells[offsets > 0] = -1
        for effect, values in zip(effects, series.targets, strict=True):
            found = values_at(values, cells)
            effect[..., years - 1] = found[..., 0] - nan_quantile(found[..., 1:], 0.5)
    return effects


def steps_in_week(step: Step) -> int:
    """Return 0 where a week is no whole number of steps."""
    return step.open_cycle if step.unit == "microsecond" else 0


def _line(
    grid: Grid, origins: np.ndarray, window: int, ahead: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lay the stretches about ascending origins end to end, merged where they overlap.

    Return each place's origin and its offset from that; and the place of each origin.
    """
    span = window + ahead
    is_first = np.diff(grid.series_of(origins), prepend=-1) != 0
    lengths = np.where(is_first, span, np.diff(origins, prepend=0).clip(0, span))
    places = lengths.cumsum() - ahead - 1
    offsets = np.arange(lengths.sum()) - places.repeat(lengths)
    return origins.repeat(lengths), offsets, places


def _holidays(series: Series, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Mask the steps that hold a holiday. Step numbers are common, so each is looked up once."""
    calendar = series.calendar
    if "holidays" not in calendar.names:
        return np.zeros(len(origins), bool)
    numbers = series.grid.steps_of(origins) + offsets
    _, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
    features = calendar.features(origins[firsts], offsets[firsts, None])
    return features[places, 0, calendar.names.index("holidays")] > 0
