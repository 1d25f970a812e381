"""Where a row's signal comes from, and the rule for its gaps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.data.columns import Arrays
from pg_automl.data.decoding import as_float32
from pg_automl.data.encoder import SignalInput


class SignalSource(Protocol):
    channels: tuple[str, ...]
    lengths: np.ndarray

    def blocks(self, row: int) -> Iterator[np.ndarray]:
        """The row's signal in order, as (readings, channels) pieces of float32 or float64."""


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
                    f"and the signal has {counted(width, 'channel')}",
                    "A signal is a 1-D array, or a 2-D array of readings by channels.",
                )
            lengths.append(np.diff(column.offsets) // width)
            unequal = rows[lengths[-1][rows] != lengths[0][rows]]
            if len(unequal):
                row = unequal[0]
                raise BadData(
                    f'"{columns[0][0].name}" and "{column.name}" of {name_of(row)} have '
                    f"{lengths[0][row]} and {lengths[-1][row]} readings",
                    "Array columns of varying length are channels of one signal.",
                )
        self.lengths = lengths[0]

    def blocks(self, row: int) -> Iterator[np.ndarray]:
        parts = [c.disk.read(*c.offsets[row : row + 2]).reshape(-1, w) for c, w in self._columns]
        yield np.hstack(parts)


def channels_of(shape: tuple[int, ...]) -> int:
    """0 for an empty array, and -1 for one that cannot be a signal."""
    return {0: 0, 1: 1, 2: shape[-1] if shape else 0}.get(len(shape), -1)


class SignalCopier:
    """Writes signals as shards hold them: less their origin, as float32, with gaps filled."""

    def __init__(
        self, source: SignalSource, signal: SignalInput, name_of: Callable[[int], str]
    ) -> None:
        self._source = source
        self._signal = signal
        self._name_of = name_of
        self._low, self._high = signal.edges
        self._outlier_rows: set[int] = set()
        self._furthest = (0.0, 0, 0)
        """The furthest finite reading beyond the edges, its row and its channel."""

    def copy(self, row: int, file: BinaryIO) -> tuple[np.ndarray, np.ndarray]:
        """Returns the means and spreads of the signal's channels."""
        length = self._source.lengths[row]
        if not length:
            name = self._name_of(row)
            raise BadData(f"{name} has no readings", "Leave such rows out with a view.")
        total, squares = np.zeros((2, len(self._source.channels)))
        first = last = None
        for raw in self._source.blocks(row):
            block = self._cleaned(raw, row)
            if not np.isfinite(block).all():
                block = fill_gaps(block, self._first_values(row) if last is None else last)
            first = block[0].astype(np.float64) if first is None else first
            last = block[-1]
            shifted = block - first
            ones = np.ones(len(block))
            total += ones @ shifted
            squares += ones @ np.square(shifted, out=shifted)
            file.write(np.ascontiguousarray(block).data)
        mean = total / length
        return first + mean, np.sqrt(np.maximum(squares / length - mean**2, 0))

    def warnings(self) -> list[Notice]:
        if not self._outlier_rows:
            return []
        value, row, channel = self._furthest
        text = (
            f'channel "{self._source.channels[channel]}" of {self._name_of(row)} has a reading as '
            f"far out as {value:g}; such readings are pulled in to the rest, in "
            f"{counted(len(self._outlier_rows), 'row')}"
        )
        return [Notice(text, warning=True)]

    def _cleaned(self, block: np.ndarray, row: int) -> np.ndarray:
        # Two plain reductions clear most blocks, and are far quicker than a test by channel.
        if not self._low.max() <= block.min() <= block.max() <= self._high.min():
            self._note_outliers(block, row)
            block = block.clip(self._low, self._high)
        return as_float32(block - self._signal.origin if self._signal.origin else block)

    def _note_outliers(self, block: np.ndarray, row: int) -> None:
        beyond = ((block < self._low) | (block > self._high)) & np.isfinite(block)
        if not beyond.any():
            return
        self._outlier_rows.add(row)
        at = np.unravel_index(np.where(beyond, np.abs(block), -1).argmax(), block.shape)
        if abs(block[at]) >= abs(self._furthest[0]):
            self._furthest = (float(block[at]), row, int(at[1]))

    def _first_values(self, row: int) -> np.ndarray:
        channels = self._source.channels
        first = np.full(len(channels), np.nan, np.float32)
        for raw in self._source.blocks(row):
            block = self._cleaned(raw, row)
            found = block[np.isfinite(block).argmax(axis=0), np.arange(len(first))]
            first = np.where(np.isfinite(first), first, found)
            if np.isfinite(first).all():
                return first
        channel = f'channel "{channels[np.isfinite(first).argmin()]}" of {self._name_of(row)}'
        raise BadData(f"{channel} is NULL or NaN in every reading")


def fill_gaps(block: np.ndarray, before: np.ndarray) -> np.ndarray:
    """A missing value repeats the one before it in its channel."""
    joined = np.vstack([before, block])
    places = np.where(np.isfinite(joined), np.arange(len(joined))[:, None], 0)
    return np.take_along_axis(joined, np.maximum.accumulate(places), axis=0)[1:]
