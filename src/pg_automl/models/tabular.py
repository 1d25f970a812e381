"""Layers for a row's numbers and categories, for any family that reads them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Generator, Sequence

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import RowSample


def flat_size(schema: Schema) -> int:
    arrays = [schema.image] if schema.image else schema.tensors
    return schema.numbers + sum(math.prod(shape) for shape in arrays)


def flat_numbers(batch: Batch) -> Tensor:
    """Return (rows, `flat_size`): the numbers, then the elements of the image or the arrays."""
    arrays = batch.tensors if batch.image is None else (batch.image,)
    parts = [array.reshape(array.shape[0], -1).float() for array in arrays]
    return torch.cat([batch.numbers, *parts], 1) if parts else batch.numbers


def gathered(rows: RowSample) -> Generator[None, None, tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Return the flat numbers, categories, targets and weights of all rows, shuffled and on the
    CPU.

    The weights include those of the classes, and average 1.
    """
    parts = []
    for batch in rows.batches():
        assert batch.targets is not None
        weights = torch.ones(len(batch)) if batch.weights is None else batch.weights
        columns = flat_numbers(batch), batch.categories, batch.targets, weights
        parts.append([column.to("cpu", copy=True) for column in columns])
        yield
        if rows.hurried:
            break
    order = torch.randperm(sum(len(part[0]) for part in parts))
    numbers, categories, targets, weights = (torch.cat(c)[order] for c in zip(*parts, strict=True))
    if rows.class_weights is not None:
        classes = targets[:, 0].long() if targets.shape[1] == 1 else targets.argmax(1)
        weights = weights * torch.tensor(rows.class_weights, dtype=torch.float32)[classes]
    weights = weights if weights.any() else torch.ones_like(weights)
    return numbers, categories, targets, weights / weights.mean()


class OneHot(nn.Module):
    """(rows, `count`): a flag for each of the commonest categories, of whichever column."""

    columns: Tensor
    codes: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("codes", torch.zeros(count, dtype=torch.int64))

    @staticmethod
    def side_by_side(parts: Sequence[OneHot]) -> OneHot:
        whole = OneHot(0)
        whole.columns = torch.cat([part.columns for part in parts])
        whole.codes = torch.cat([part.codes for part in parts])
        return whole

    def place(self, categories: Tensor, counts: Sequence[int]) -> None:
        pairs = zip(categories.T, counts, strict=True)
        rows = torch.cat([column.bincount(minlength=count) for column, count in pairs])
        chosen = rows.argsort(descending=True, stable=True)[: len(self.codes)].sort().values
        self.columns.copy_(torch.repeat_interleave(torch.tensor(counts))[chosen])
        self.codes.copy_(torch.cat([torch.arange(count) for count in counts])[chosen])

    def forward(self, categories: Tensor) -> Tensor:
        return (categories.index_select(1, self.columns) == self.codes).float()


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
