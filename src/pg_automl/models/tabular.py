"""Layers for a row's numbers and categories, for any family that reads them."""

from __future__ import annotations

import itertools

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch


class Categories(nn.Module):
    """`size` learnt numbers for each category of each column, all in one table."""

    offsets: Tensor

    def __init__(self, counts: tuple[int, ...], size: int) -> None:
        super().__init__()
        *offsets, total = itertools.accumulate(counts, initial=0)
        self.features = len(counts) * size
        self.register_buffer("offsets", torch.tensor(offsets))
        # Small, so that a rare category says little; "unknown" may never be trained, so is zero.
        table = 0.5 * size**-0.5 * torch.randn(total, size)
        self.weight = nn.Parameter(table.index_fill(0, self.offsets, 0))

    def forward(self, codes: Tensor) -> Tensor:
        return nn.functional.embedding(codes + self.offsets, self.weight).flatten(1)


class Scalars(nn.Module):
    """The numbers and embedded categories of a batch: (rows, `features`), maybe of no columns."""

    def __init__(self, schema: Schema, size: int = 8) -> None:
        super().__init__()
        self.categories = Categories(schema.categories, size) if schema.categories else None
        self.features = schema.numbers + (self.categories.features if self.categories else 0)

    def forward(self, batch: Batch) -> Tensor:
        if self.categories is None:
            return batch.numbers
        return torch.cat([batch.numbers, self.categories(batch.categories)], 1)


class RowNorm(nn.BatchNorm1d):
    """Batch normalisation that survives a last batch of one row, which has no variance."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) == 1:
            statistics = self.running_mean, self.running_var
            return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        return super().forward(x)
