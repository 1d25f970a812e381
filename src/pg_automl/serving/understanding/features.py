"""The user's own columns, and where each of them lies in an encoded row."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.kinds import Field
from pg_automl.common.layout import distinct_names
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.records import RawInputs

FIELDS: tuple[Field, ...] = ("scalars", "codes", "vectors", "image")
"""In the order of `RawInputs`."""


def sources_of(item: Input) -> tuple[str, ...]:
    """The columns that an input is made from."""
    return (item.name,)


def spans(encoder: Encoder, field: Field) -> Iterator[tuple[Input, slice]]:
    start = 0
    for item in encoder.in_field(field):
        yield item, slice(start, start := start + item.size)


def sane(item: Input, values: np.ndarray) -> np.ndarray:
    """(rows, size) as float64, with NaN for what the model takes as missing."""
    values = values.astype(np.float64)
    if len(item.low) in (1, item.size):
        values[(values < item.low) | (values > item.high)] = np.nan
    values[np.isinf(values)] = np.nan
    return values


class FeatureMap:
    """A feature is a source column, or a channel of the signal."""

    def __init__(self, encoder: Encoder) -> None:
        items = [item for item in encoder.inputs if item.field != "signal"]
        columns = list(dict.fromkeys(name for item in items for name in sources_of(item)))
        self.names = distinct_names(
            [*columns, *(encoder.signal.channels if encoder.signal else ())]
        )
        self.columns = len(columns)
        """The channels follow so many columns."""
        places = {name: place for place, name in enumerate(columns)}
        most = max((len(sources_of(item)) for item in items), default=1)
        self._fields = []
        for own in map(encoder.in_field, FIELDS):
            sources = [[places[name] for name in (sources_of(i) * most)[:most]] for i in own]
            sizes = torch.tensor([item.size for item in own], dtype=torch.int64)
            self._fields.append((torch.tensor(sources, dtype=torch.int64).view(-1, most), sizes))

    def mixed(self, kept: Tensor, own: RawInputs, other: RawInputs) -> RawInputs:
        """Rows that have `own`'s features where `kept`, (rows, features), and else `other`'s.

        Either may be a single row, and `other`'s signal a single reading. An input that is made
        from several columns is `own`'s only where all of them are.
        """
        parts = [
            torch.where(kept[:, sources].all(2).repeat_interleave(sizes, dim=1), mine, theirs)
            for (sources, sizes), mine, theirs in zip(self._fields, own[:4], other[:4], strict=True)
        ]
        if own.signal is not None and own.lengths is not None and other.signal is not None:
            channels = kept[:, None, self.columns :]
            parts.append(torch.where(channels, own.signal, other.signal.to(own.signal.dtype)))
            parts.append(own.lengths.expand(len(kept)))
        return RawInputs(*parts)


def rows_of(inputs: RawInputs, index: Tensor) -> RawInputs:
    return RawInputs(*(part[index] for part in inputs if part is not None))


def values_in_a_row(inputs: RawInputs) -> int:
    return max(sum(part.shape[1:].numel() for part in inputs if part is not None), 1)
