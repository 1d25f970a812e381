"""A channel of a stream: summaries of its readings over the window that ends at each row."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common import serial
from pg_automl.common.errors import WrongType, shown
from pg_automl.common.layout import Column
from pg_automl.common.limits import MAX_WINDOW
from pg_automl.data.columns import Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.kinds.vector import as_array
from pg_automl.data.scaling import vector_scaling
from pg_automl.data.values.windows import Channel, Totals, spans_of, summary_count
from pg_automl.models.states import require_stored


class Summaries(Spooled):
    """Takes the place of a channel's column in a spool. Only some of its rows have summaries."""

    dtype = np.float32

    def __init__(self, column: Column, path: Path, channel: Channel, rows: np.ndarray) -> None:
        """`rows` are ascending, and their summaries are to be appended to `disk` in that order."""
        super().__init__(column, path)
        self.channel = channel
        self.rows = rows
        self.width = summary_count(channel.window)

    def values(self, start: int, stop: int) -> np.ndarray:
        first, last = np.searchsorted(self.rows, (start, stop)).tolist()
        found = np.full((stop - start, self.width), np.nan, np.float32)
        found[self.rows[first:last] - start] = self.stored(first, last)
        return found

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The latest values, standardised."""
        latest = np.full(self.rows[-1] + 1, np.nan)
        latest[self.rows] = self.stored(0, len(self.rows))[:, 0]
        return latest[start:stop]

    def stored(self, first: int, last: int) -> np.ndarray:
        return self.disk.read(first * self.width, last * self.width).reshape(-1, self.width)


class History(Kind):
    """Its state is a `Channel`."""

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return isinstance(column, Summaries)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Summaries)
        stored = column.stored(0, len(column.rows))[rows.mask[column.rows]]
        scaling = vector_scaling(lambda: [stored], column.width, clip=False)
        item = Input(
            column.name,
            "history",
            (column.width,),
            scaling.center,
            scaling.scale,
            scaling.incomplete,
            state=serial.dump(column.channel),
        )
        item = replace(item, missing=float(np.isnan(stored).mean()))
        latest = stored[~np.isnan(stored[:, 0]), 0]
        if not len(latest):
            return Learnt(item, "all NULL")
        return Learnt(item, None if np.ptp(latest) or scaling.incomplete else "constant")

    def encode(self, values: Values) -> ArrayLike:
        """A single row gives its recent readings as an array: a step apart, and the latest last."""
        return values if isinstance(values, np.ndarray) else list(map(self._summarised, values))

    def _summarised(self, value: Any) -> np.ndarray:
        channel = channel_of(self.item)
        readings = recent_readings(self.item.name, value)
        readings = np.append(math.nan, readings)[-channel.window :]
        stop = np.array([len(readings)])
        starts = [np.maximum(stop - span, 0) for span in spans_of(channel.window)]
        totals = Totals(channel.standardised(readings))
        summaries: np.ndarray = totals.summaries(stop - 1, starts, stop, channel.window)[0]
        return summaries


def recent_readings(name: str, value: Any) -> np.ndarray:
    readings = as_array(name, value)
    if readings.ndim != 1:
        raise WrongType(
            f'"{name}" must be an array of its recent readings, not {shown(value)}',
            "Give them a step apart, with the latest last.",
        )
    return readings


def channel_of(item: Input) -> Channel:
    channel = serial.load(Channel, item.state)
    sound = 1 <= channel.window <= MAX_WINDOW and channel.unit > 0
    size = summary_count(channel.window) if sound and item.kind == "history" else 1
    require_stored(sound and item.shape == (size,), "channel")
    return channel
