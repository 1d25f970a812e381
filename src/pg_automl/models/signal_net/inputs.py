"""What the forms share in reading a batch: masks, per-sample scaling and the scalars."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.common.schema import Schema, SignalShape
from pg_automl.models.batch import Batch, Signals

ROUNDING = 1e-5
"""Below this share of the training spread, variation is taken for rounding."""


def shape_of(schema: Schema) -> SignalShape:
    assert schema.signal is not None, "SignalNet.check lets no other schema through"
    return schema.signal


def signals_of(batch: Batch) -> Signals:
    assert batch.signal is not None, "SignalNet.check lets no other schema through"
    return batch.signal


def inside(lengths: Tensor, steps: int) -> Tensor:
    """Return (rows, steps): true before each row's end."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def ceiling(count: Tensor, by: int) -> Tensor:
    return (count + (by - 1)) // by


def grouped(x: Tensor, size: int) -> Tensor:
    """Return (rows, steps, width) as (rows, groups, size, width), filled up with zeros."""
    groups = (x.shape[1] + size - 1) // size
    filled = functional.pad(x, (0, 0, 0, groups * size - x.shape[1]))
    return filled.reshape(x.shape[0], groups, size, x.shape[2])


def squashed(x: Tensor) -> Tensor:
    """Compress values: linearly near zero, and logarithmically far from it."""
    return x.sign() * x.abs().log1p()


def divisor(spread: Tensor) -> Tensor:
    return spread + ROUNDING


def standardised(signals: Signals) -> Tensor:
    """`padded`, with each signal scaled by its own mean and spread."""
    values = signals.padded()
    scaled = (values - signals.mean[:, None]) / divisor(signals.spread)[:, None]
    return scaled * inside(signals.lengths, values.shape[1])[..., None]


def summary_width(shape: SignalShape) -> int:
    return 2 * shape.channels + 1


def summary(signals: Signals, shape: SignalShape) -> Tensor:
    """Return what per-sample scaling and pooling take away: level, spread and length."""
    length = (signals.lengths[:, None].to(signals.mean.dtype) / shape.median).log()
    return torch.cat([signals.mean, divisor(signals.spread).log(), length], dim=1)


def scalar_width(schema: Schema) -> int:
    return schema.numbers + sum(schema.categories)


def scalars(batch: Batch, schema: Schema) -> Tensor:
    """Return the numbers, then each category as a column of its own."""
    columns = [batch.numbers]
    for index, count in enumerate(schema.categories):
        codes = torch.arange(count, device=batch.categories.device)
        columns.append((batch.categories[:, index, None] == codes).to(batch.numbers.dtype))
    return torch.cat(columns, dim=1)
