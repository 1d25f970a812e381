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
        columns = list(dict.fromkeys(i.name for i in encoder.inputs if i.field != "signal"))
        channels = encoder.signal.channels if encoder.signal else ()
        self.names = distinct_names([*columns, *channels])
        self._columns = len(columns)
        places = {name: place for place, name in enumerate(columns)}
        self._owners = [
            torch.from_numpy(np.repeat([places[i.name] for i in own], [i.size for i in own])).long()
            if own
            else torch.zeros(0, dtype=torch.int64)
            for own in map(encoder.in_field, FIELDS)
        ]
        """For each field, the feature that each of its values belongs to."""

    def mixed(self, kept: Tensor, own: RawInputs, other: RawInputs) -> RawInputs:
        """Rows that have `own`'s features where `kept`, (rows, features), and else `other`'s.

        Either may be a single row, and `other`'s signal repeats to the length of `own`'s.
        """
        parts = [
            torch.where(kept[:, owners], mine, theirs)
            for owners, mine, theirs in zip(self._owners, own[:4], other[:4], strict=True)
        ]
        if own.signal is not None and own.lengths is not None and other.signal is not None:
            channels = kept[:, None, self._columns :]
            steps = torch.arange(own.signal.shape[1]) % other.signal.shape[1]
            repeated = other.signal.to(own.signal.dtype)[:, steps]
            parts.append(torch.where(channels, own.signal, repeated))
            parts.append(own.lengths.expand(len(kept)))
        return RawInputs(*parts)


def rows_of(inputs: RawInputs, index: Tensor) -> RawInputs:
    return RawInputs(*(part[index] for part in inputs if part is not None))


def values_in_a_row(inputs: RawInputs) -> int:
    return max(sum(part.shape[1:].numel() for part in inputs if part is not None), 1)
