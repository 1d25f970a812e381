"""Rows held in memory, as the raw tensors that a shard would hold of them."""

from __future__ import annotations

import datetime
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import BadData, UndefinedColumn, WrongType, shown
from pg_automl.common.layout import CATEGORY_CHARACTERS, Layout
from pg_automl.common.signature import SIGNAL, Feature
from pg_automl.data.decoding import as_float32
from pg_automl.data.encoder import SCALARS, Encoder, Input
from pg_automl.data.sources import channels_of

Record = Mapping[str, Any]


class RawInputs(NamedTuple):
    """Unscaled, with NaN for what is missing; a kind that the model lacks has no columns."""

    scalars: Tensor
    """(rows, columns) float64; a time is in seconds since 1970."""
    categories: Tensor
    """(rows, columns) int64; 0 is unknown."""
    vectors: Tensor
    """(rows, values) float32, end to end."""
    image: Tensor
    """(rows, values) float32, in the column's own order."""
    signal: Tensor | None = None
    """(rows, longest, channels) float32."""
    lengths: Tensor | None = None


def features_of(encoder: Encoder, layout: Layout) -> tuple[Feature, ...]:
    types = {column.name: column.type for column in layout.features}
    features = [Feature(i.name, i.kind, types.get(i.name, ""), i.size) for i in encoder.inputs]
    if layout.readings:
        features += [Feature(channel.name, "signal") for channel in layout.readings.channels]
    return tuple(features)


class RecordReader:
    def __init__(self, encoder: Encoder, layout: Layout) -> None:
        self.features = features_of(encoder, layout)
        self._scalars = encoder.of_kind(*SCALARS)
        self._vectors, self._images = encoder.of_kind("vector"), encoder.of_kind("image")
        self._codes = {
            item.name: {category: code for code, category in enumerate(item.categories, start=1)}
            for item in encoder.of_kind("category")
        }
        self._blank_padded = {f.name for f in self.features if f.type.startswith("character(")}
        self._columns = [feature for feature in self.features if feature.kind == "signal"]
        self._channels = encoder.signal.channels if encoder.signal else ()

    def read(self, rows: Sequence[Record]) -> RawInputs:
        def table(values: list[list[Any]], columns: int, dtype: type) -> Tensor:
            return torch.from_numpy(np.array(values, dtype).reshape(len(rows), columns))

        scalars = [
            [_number(item, _field(row, item.name)) for item in self._scalars] for row in rows
        ]
        codes = [[self._code(name, _field(row, name)) for name in self._codes] for row in rows]
        return RawInputs(
            table(scalars, len(self._scalars), np.float64),
            table(codes, len(self._codes), np.int64),
            _side_by_side(self._vectors, rows),
            _side_by_side(self._images, rows),
            *(self._signals(rows) if self._channels else ()),
        )

    def _code(self, name: str, value: Any) -> int:
        if value is None or value != value:  # pandas has NaN for NULL
            return 0
        text = str(value).rstrip(" ") if name in self._blank_padded else str(value)
        return self._codes[name].get(text[:CATEGORY_CHARACTERS], 0)

    def _signals(self, rows: Sequence[Record]) -> tuple[Tensor, Tensor]:
        signals = [torch.from_numpy(self._signal(row)) for row in rows]
        lengths = torch.tensor([len(signal) for signal in signals])
        return torch.nn.utils.rnn.pad_sequence(signals, batch_first=True), lengths

    def _signal(self, row: Record) -> np.ndarray:
        widths = {column.name: column.size for column in self._columns}
        if SIGNAL in row and not all(name in row for name in widths):
            widths = {SIGNAL: len(self._channels)}
        parts = []
        for name, width in widths.items():
            values = _array(name, _field(row, name))
            if not values.size:
                raise BadData(f'"{name}" has no readings')
            if channels_of(values.shape) != width:
                raise BadData(
                    f'"{name}" has shape {list(values.shape)}, '
                    f"and the signal has {width} channel{'s' * (width != 1)}",
                    "A signal is a 1-D array, or a 2-D array of readings by channels.",
                )
            parts.append(values.reshape(-1, width))
            if len(values) != len(parts[0]):
                raise BadData(
                    f'"{next(iter(widths))}" and "{name}" have {len(parts[0])} and {len(values)} '
                    "readings"
                )
        signal = np.hstack(parts)
        for index in np.flatnonzero(~np.isfinite(signal).any(axis=0))[:1]:
            raise BadData(f'channel "{self._channels[index]}" is NULL or NaN in every reading')
        return signal


def _field(row: Record, name: str) -> Any:
    if name not in row:
        raise UndefinedColumn(f'a row has no "{name}"', "Give None for a value that is not known.")
    return row[name]


def _number(item: Input, value: Any) -> float:
    if value is None or value != value:
        return np.nan
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _epoch(value)
    try:
        return number if math.isfinite(number := float(value)) else math.nan
    except (TypeError, ValueError):
        wanted = "a date, a time or a timedelta" if item.kind == "time" else "a number"
        raise WrongType(f'feature "{item.name}" must be {wanted}, not {shown(value)}') from None


def _epoch(value: datetime.date | datetime.time | datetime.timedelta) -> float:
    """As PostgreSQL's `date_part('epoch', ...)`, which reads a time with no zone as UTC."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1970, 1, 1), value)
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()


def _array(name: str, value: Any) -> np.ndarray:
    try:
        values = as_float32(np.asarray([] if value is None else value, np.float64))
    except (TypeError, ValueError):
        raise WrongType(f'feature "{name}" must be a numeric array, not {shown(value)}') from None
    return np.where(np.isfinite(values), values, np.nan)


def _side_by_side(items: list[Input], rows: Sequence[Record]) -> Tensor:
    matrix = np.empty((len(rows), sum(item.size for item in items)), np.float32)
    at = 0
    for item in items:
        for index, row in enumerate(rows):
            values = _array(item.name, _field(row, item.name))
            if values.size and values.shape != item.shape:
                raise BadData(
                    f'"{item.name}" has shape {list(values.shape)}, '
                    f"and the model takes {list(item.shape)}"
                )
            matrix[index, at : at + item.size] = values.ravel() if values.size else np.nan
        at += item.size
    return torch.from_numpy(matrix)
