"""Where a row's signal comes from, and the rule for its gaps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.data.columns import Arrays
from pg_automl.data.decoding import as_float32


class SignalSource(Protocol):
    channels: tuple[str, ...]
    lengths: np.ndarray

    def blocks(self, row: int) -> Iterator[np.ndarray]:
        """The row's signal in order, as (readings, channels) float32 pieces."""


class ArraySignals:
    """One or more array columns, side by side as the channels of one signal."""

    def __init__(
        self, columns: list[tuple[Arrays, int]], name_of: Callable[[int], str], rows: np.ndarray
    ) -> None:
        """Each column comes with the channels that it must have in each of `rows`."""
        self._columns = columns
        self.channels = tuple(
            column.name if width == 1 else f"{column.name}[{index + 1}]"
            for column, width in columns
            for index in range(width)
        )
        lengths = []
        for column, width in columns:
            widths = np.array([channels_of(shape) or width for shape in column.shapes])
            found = widths[column.shape_codes]
            for row in rows[found[rows] != width][:1]:
                shape = list(column.shapes)[column.shape_codes[row]]
                raise BadData(
                    f'"{column.name}" of {name_of(row)} has shape {list(shape)}, '
                    f"and the signal has {width} channel{'s' * (width != 1)}",
                    "A signal is a 1-D array, or a 2-D array of readings by channels.",
                )
            lengths.append(np.diff(column.offsets) // width)
            for row in rows[lengths[-1][rows] != lengths[0][rows]][:1]:
                raise BadData(
                    f'"{columns[0][0].name}" and "{column.name}" of {name_of(row)} have '
                    f"{lengths[0][row]} and {lengths[-1][row]} readings",
                    "Array columns of varying length are channels of one signal.",
                )
        self.lengths = lengths[0]

    def blocks(self, row: int) -> Iterator[np.ndarray]:
        parts = [c.disk.read(*c.offsets[row : row + 2]).reshape(-1, w) for c, w in self._columns]
        yield as_float32(np.hstack(parts))


def channels_of(shape: tuple[int, ...]) -> int:
    """0 for an empty array, and -1 for one that cannot be a signal."""
    return {0: 0, 1: 1, 2: shape[-1] if shape else 0}.get(len(shape), -1)


def copy_signal(
    source: SignalSource, row: int, file: BinaryIO, name_of: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray]:
    """Write one signal with its gaps filled, and return its channels' means and spreads."""
    if not source.lengths[row]:
        raise BadData(f"{name_of(row)} has no readings", "Leave such rows out with a view.")
    total, squares = np.zeros((2, len(source.channels)))
    origin = last = None
    for block in source.blocks(row):
        if not np.isfinite(block).all():
            block = fill_gaps(block, _first_values(source, row, name_of) if last is None else last)
        origin = block[0].astype(np.float64) if origin is None else origin
        last = block[-1]
        shifted, ones = block - origin, np.ones(len(block))
        total += ones @ shifted
        squares += ones @ np.square(shifted, out=shifted)
        file.write(np.ascontiguousarray(block).data)
    mean = total / source.lengths[row]
    return origin + mean, np.sqrt(np.maximum(squares / source.lengths[row] - mean**2, 0))


def fill_gaps(block: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A missing value repeats the one before it in its channel."""
    joined = np.vstack([before, block])
    places = np.where(np.isfinite(joined), np.arange(len(joined))[:, None], 0)
    return np.take_along_axis(joined, np.maximum.accumulate(places), axis=0)[1:]


def _first_values(source: SignalSource, row: int, name_of: Callable[[int], str]) -> np.ndarray:
    first = np.full(len(source.channels), np.nan, np.float32)
    for block in source.blocks(row):
        found = block[np.isfinite(block).argmax(axis=0), np.arange(len(first))]
        first = np.where(np.isfinite(first), first, found)
        if np.isfinite(first).all():
            return first
    channel = source.channels[int(np.isfinite(first).argmin())]
    raise BadData(f'channel "{channel}" of {name_of(row)} is NULL or NaN in every reading')
