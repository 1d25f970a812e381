"""Rows held in memory, as the raw tensors that a shard would hold of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import BadData, UndefinedColumn
from pg_automl.common.layout import Column, Layout
from pg_automl.common.signature import SIGNAL, Feature
from pg_automl.data.decoding import as_float32
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.encoding import RowEncoder, own_values
from pg_automl.data.kinds.bagged import Bagged
from pg_automl.data.kinds.base import Kind
from pg_automl.data.kinds.history import History
from pg_automl.data.kinds.picture import Picture
from pg_automl.data.kinds.pretrained import Pretrained
from pg_automl.data.kinds.signal import Signal

Record = Mapping[str, Any]


class RawInputs(NamedTuple):
    """Unscaled, with NaN for what is missing; a kind that the model lacks has no columns."""

    scalars: Tensor
    """(rows, columns) float64; a time is in seconds since 1970."""
    categories: Tensor
    """(rows, columns) int64; 0 is unknown."""
    vectors: Tensor
    """(rows, values) end to end; float32, or float64 where the values need it."""
    image: Tensor
    """(rows, values) in the column's own order; float32 or float64 likewise."""
    signal: Tensor | None = None
    """(rows, longest, channels); float32, or float64 where the values need it."""
    lengths: Tensor | None = None


class RecordReader:
    """Encodes rows that map each column's name to its value."""

    def __init__(self, encoder: Encoder, layout: Layout) -> None:
        self._encoder = encoder
        self._rows = RowEncoder(encoder, layout)
        self.kinds = self._rows.kinds
        columns = {column.name: column for column in layout.features}
        channels = layout.readings.channels if layout.readings else ()
        self._signal_parts = [kind for kind in self.kinds if isinstance(kind, Signal)]
        self._signal_parts += [_signal_named(channel.name, 1) for channel in channels]
        self.features = (
            *{kind.item.name: _feature(kind, columns) for kind in self.kinds}.values(),
            *(Feature(channel, "signal") for channel in channels),
        )

    def read(self, rows: Sequence[Record]) -> RawInputs:
        fields = self._rows.encode(len(rows), lambda n: _values(rows, n))
        return RawInputs(
            torch.from_numpy(fields["scalars"]),
            torch.from_numpy(fields["codes"].astype(np.int64)),
            torch.from_numpy(fields["vectors"]),
            torch.from_numpy(fields["image"]),
            *(self._signals(rows) if self._encoder.signal else ()),
        )

    def texts_and_pictures(self, rows: Sequence[Record]) -> dict[str, np.ndarray]:
        """Encode each input that takes more than arithmetic, and return them by label."""
        found = {}
        for kind in self.kinds:
            if isinstance(kind, Bagged | Picture | Pretrained):
                name = kind.item.name
                values = own_values(kind.item, _values(rows, name))
                found[kind.item.label] = np.asarray(kind.encode(values), np.float32)
        return found

    def _signals(self, rows: Sequence[Record]) -> tuple[Tensor, Tensor]:
        readings = list(map(self._signal, rows))
        signals = list(map(torch.from_numpy, readings))
        lengths = torch.tensor([len(signal) for signal in signals])
        return torch.nn.utils.rnn.pad_sequence(signals, batch_first=True), lengths

    def _signal(self, row: Record) -> np.ndarray:
        assert self._encoder.signal
        kinds = self._signal_parts
        channels = self._encoder.signal.channels
        if SIGNAL in row and not all(kind.item.name in row for kind in kinds):
            kinds = [_signal_named(SIGNAL, len(channels))]
        parts = [kind.encode(_values([row], kind.item.name))[0] for kind in kinds]
        for kind, part in zip(kinds, parts, strict=True):
            if len(part) != len(parts[0]):
                raise BadData(
                    f'"{kinds[0].item.name}" and "{kind.item.name}" have '
                    f"{len(parts[0])} and {len(part)} readings"
                )
        signal = np.hstack(parts).clip(*self._encoder.signal.edges)
        if not self._encoder.signal.origin:
            signal = as_float32(signal)
        empty = np.isnan(signal).all(axis=0)
        if empty.any():
            raise BadData(f'channel "{channels[empty.argmax()]}" is NULL or NaN in every reading')
        return signal


def _feature(kind: Kind, columns: dict[str, Column]) -> Feature:
    item = kind.item
    if item.path is not None:
        return Feature(columns.get(item.name) or Column(item.name, "document"), "json")
    return Feature(kind.column, item.kind, 1 if isinstance(kind, Bagged | History) else item.size)


def _signal_named(name: str, channels: int) -> Signal:
    return Signal(Input(name, "signal", (channels,)), Column(name, "array"))


def _values(rows: Sequence[Record], name: str) -> list[Any]:
    try:
        return [row[name] for row in rows]
    except KeyError:
        hint = "Give None for a value that is not known."
        raise UndefinedColumn(f'a row has no "{name}"', hint) from None
