"""Finding the shocks of whole series, with the steps after them in view.

A forecast cleans each window by itself, since it may not look ahead. But a fit, or a band, is not
to learn from the forecasts that ran into a shock, and only later steps show which those were.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pg_automl.common.time_steps import Stream
from pg_automl.data.lessons import Segments
from pg_automl.models.shocks import without_shocks
from pg_automl.tasks.forecast.gathering import gather_piece
from pg_automl.tasks.forecast.pieces import PIECE_VALUES, Piece, on_segments
from pg_automl.tasks.forecast.series import Series


class CleanedSeries(NamedTuple):
    series: Series
    """With usual values in the place of its shocks."""
    shocks: np.ndarray
    """Their places in the flattened `Series.targets`."""

    def is_shock(self, facts: np.ndarray) -> np.ndarray:
        """Mask the rows that forecast one."""
        places = facts["target"] * np.int64(self.series.grid.size) + facts["origin"] + facts["step"]
        return np.isin(places, self.shocks)


def clean_series(
    series: Series, stream: Stream, cycles: tuple[int, ...], segments: Segments
) -> CleanedSeries:
    """Cover each series with windows that overlap by a quarter. A step is judged in the one that
    shows most of what came after it."""
    window = stream.window
    stride = max(3 * window // 4, 1)
    firsts, lasts = series.grid.bounds(series.known)
    counts = ((lasts - firsts - window) // stride + 2).clip(1)
    turns = (counts.cumsum() - 1).repeat(counts) - np.arange(counts.sum())
    # The earliest window is moved up, if need be, so that it is full.
    origins = np.maximum(
        lasts.repeat(counts) - stride * turns, np.minimum(firsts + window - 1, lasts).repeat(counts)
    )
    judged = np.where(turns > 0, np.roll(origins, -1) - window, origins)
    size = max(PIECE_VALUES // (window * (len(series.targets) + len(series.features))), 1)
    blocks = [origins[start : start + size] for start in range(0, len(origins), size)]
    pieces = (gather_piece(series, own, np.ones((len(own), 1), np.int64), stream) for own in blocks)
    work = functools.partial(_find_shocks, window, cycles)

    targets = series.targets
    shocks = [np.empty(0, np.int64)]
    for index, (target, row, place, usual) in enumerate(on_segments(segments, work, pieces)):
        row = row + index * size
        cells = origins[row] + place + 1 - window
        own = cells <= judged[row]
        if own.any() and targets is series.targets:
            targets = targets.copy()
        targets[target[own], cells[own]] = usual[own]
        shocks.append(target[own] * series.grid.size + cells[own])
    return CleanedSeries(replace(series, targets=targets), np.concatenate(shocks))


def _find_shocks(window: int, cycles: tuple[int, ...], piece: Piece) -> tuple[np.ndarray, ...]:
    """Return the target, window and place of each shock, and its usual value."""
    windows = piece.values[:, piece.window_places(window)]
    excused = piece.excused(window)
    cleaned = np.stack([without_shocks(values, cycles, excused) for values in windows])
    found = np.nonzero(np.abs(cleaned - windows) > 0)
    return (*found, cleaned[found])
