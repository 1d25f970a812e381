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
from pg_automl.data.scaling import moments

FIELDS: tuple[Field, ...] = ("scalars", "codes", "vectors", "image")
"""These are the first four members of `RawInputs`, in its order. The signal's follow them."""

_BATCH_VALUES = 1 << 19
"""A batch of perturbed rows stays within a few megabytes."""
_BATCH_ROWS = 2048
"""Larger batches predict no quicker."""

EncodedRows = np.ndarray | dict[str, np.ndarray]
"""A shard's records, or the same fields by name: `FIELDS`, and a signal's "mean" and "spread"."""


def encoded_rows(encoder: Encoder, inputs: RawInputs) -> dict[str, np.ndarray]:
    """Return rows that were read in memory as a shard would hold them."""
    rows: dict[str, np.ndarray] = {
        field: part.numpy() for field, part in zip(FIELDS, inputs[:4], strict=True)
    }
    if encoder.signal and inputs.signal is not None and inputs.lengths is not None:
        padded = zip(inputs.signal.numpy(), inputs.lengths.tolist(), strict=True)
        found = np.array([moments(signal[:length].astype(float)) for signal, length in padded])
        # As in a shard, the origin comes off first, so that float32 keeps the digits that vary.
        rows["mean"] = (found[:, 0] - (encoder.signal.origin or 0)).astype(np.float32)
        rows["spread"] = found[:, 1].astype(np.float32)
    return rows


def spans(encoder: Encoder, field: Field) -> Iterator[tuple[Input, slice]]:
    """Yield each input of a field, with the columns that it takes there."""
    start = 0
    for item in encoder.in_field(field):
        yield item, slice(start, start + item.size)
        start += item.size


class FeatureMap:
    """A feature is a source column, or a channel of the signal."""

    def __init__(self, encoder: Encoder) -> None:
        columns = list(dict.fromkeys(i.name for i in encoder.inputs if i.field != "signal"))
        channels = encoder.signal.channels if encoder.signal else ()
        self.names = distinct_names([*columns, *channels])
        self.places = {name: place for place, name in enumerate(columns)}
        """Each column's place among the features. The channels follow the columns."""
        self._owners = [self._owners_of(encoder.in_field(field)) for field in FIELDS]

    def mixed(self, kept: Tensor, own: RawInputs, other: RawInputs) -> RawInputs:
        """Return rows with `own`'s features where `kept`, (rows, features), and else `other`'s.

        Either may be a single row, and `other`'s signal repeats to the length of `own`'s.
        """
        fields = zip(self._owners, own[:4], other[:4], strict=True)
        parts = [torch.where(kept[:, owners], mine, theirs) for owners, mine, theirs in fields]
        if own.signal is not None and own.lengths is not None and other.signal is not None:
            channels = kept[:, None, len(self.places) :]
            repeated = repeated_signal(other.signal.to(own.signal.dtype), own.signal.shape[1])
            parts.append(torch.where(channels, own.signal, repeated))
            parts.append(own.lengths.expand(len(kept)))
        return RawInputs(*parts)

    def _owners_of(self, items: list[Input]) -> Tensor:
        """Return the feature that each value of these inputs belongs to."""
        places = torch.tensor([self.places[item.name] for item in items], dtype=torch.int64)
        sizes = torch.tensor([item.size for item in items], dtype=torch.int64)
        return places.repeat_interleave(sizes)


def repeated_signal(signal: Tensor, length: int) -> Tensor:
    """Cut or repeat (rows, readings, channels) to `length` readings."""
    return signal[:, torch.arange(length) % signal.shape[1]]


def rows_of(inputs: RawInputs, index: Tensor) -> RawInputs:
    return RawInputs(*(part[index] for part in inputs if part is not None))


def batch_rows(*inputs: RawInputs) -> int:
    """Return how many rows like the largest of these to predict at once."""
    values = max(sum(part.shape[1:].numel() for part in one if part is not None) for one in inputs)
    return min(max(_BATCH_VALUES // max(values, 1), 1), _BATCH_ROWS)
