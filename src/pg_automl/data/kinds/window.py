"""A channel of a stream, for a family that reads signals: the readings of each row's window."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pg_automl.common import serial
from pg_automl.common.layout import Column
from pg_automl.data.columns import Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Learnt, TrainingRows
from pg_automl.data.kinds.history import channel_of, recent_readings
from pg_automl.data.kinds.signal import Signal
from pg_automl.data.values.windows import Channel, Totals


class WindowColumn(Spooled):
    """Takes the place of a channel's column in a spool. Its `disk` has the whole timeline, once."""

    dtype = np.float32

    def __init__(self, column: Column, path: Path, channel: Channel, spans: np.ndarray) -> None:
        """`spans` has, for each row of the spool, where its window starts and stops."""
        super().__init__(column, path)
        self.channel = channel
        self.spans = spans

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The latest values, standardised."""
        return self.disk.read()[self.spans[start:stop, 1] - 1].astype(np.float64)


class WindowSignals:
    """The channels side by side. A shard holds each reading once, however many windows share it."""

    def __init__(self, columns: list[WindowColumn]) -> None:
        self._columns = columns
        self._spans = columns[0].spans
        self.channels = tuple(column.name for column in columns)
        self.lengths = np.diff(self._spans)[:, 0].astype(np.int64)
        self.readings = columns[0].disk.size

    def write(self, rows: np.ndarray, file: BinaryIO) -> tuple[np.ndarray, ...]:
        """Return where each row's window starts in `file`, and its channels' means and spreads."""
        starts, stops = self._spans[rows].astype(np.int64).T
        first = starts.min()
        size = stops.max() - starts.min()
        opened, closed = (np.bincount(each - first, minlength=size + 1) for each in (starts, stops))
        kept = np.flatnonzero((opened - closed).cumsum())
        values = [column.disk.read(first, first + size)[kept] for column in self._columns]
        file.write(np.stack(values, 1).data)
        at = np.searchsorted(kept, starts - first)
        moments = np.stack(
            [Totals(v.astype(float)).moments(at, at + stops - starts) for v in values]
        )
        return at, moments[:, 1].T, moments[:, 2].T


class Window(Signal):
    """Its state is a `Channel`."""

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return isinstance(column, WindowColumn)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, WindowColumn)
        item = Input(column.name, "window", (1,), state=serial.dump(column.channel))
        return Learnt(item, None if np.ptp(column.numbers()[rows.mask]) else "constant")

    def encode(self, values: Values) -> list[np.ndarray]:
        """A single row gives its recent readings as an array: a step apart, and the latest last."""
        channel = channel_of(self.item)
        found = []
        for value in values:
            readings = recent_readings(self.item.name, value)[-2 * channel.window :]
            readings = readings if len(readings) else np.full(1, np.nan)
            starts = np.maximum(np.arange(1, len(readings) + 1) - channel.window, 0)
            filled = Totals(channel.standardised(readings)).filled(starts)
            found.append(filled[-channel.window :, None])
        return found
