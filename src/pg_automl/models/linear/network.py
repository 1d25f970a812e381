"""A linear function of a row's numbers, their bins and its categories."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence

import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins
from pg_automl.models.family import Network, Params, RowSample
from pg_automl.models.joining import Joint
from pg_automl.models.lifetimes import ScoreRanges
from pg_automl.models.linear.solver import (
    CensoredLikelihood,
    CrossEntropy,
    Loss,
    PenalisedRegression,
    SquaredError,
    principal_axes,
)
from pg_automl.models.tabular import OneHot, flat_numbers, flat_size, gathered

_MOST_FLAGS = 768
"""With the numbers, the commonest categories' flags still fit the solver's axes."""
_MOST_ROWS = 50_000
"""A linear model gains little from more."""
_FEWEST_ROWS = 16
"""It learns from this many however wide they are."""
_MOST_VALUES = 2**23
"""Of the sample's inputs, or an eighth as many of its outputs."""
_MOST_BINNED_VALUES = 2**20
"""Bins are placed on this many values, since each column is sorted."""
_MOST_WORK = 2**29
"""Multiply-adds in predicting the sample."""


class LinearNetwork(Network):
    weight: Tensor
    bias: Tensor

    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        self._penalty = params["penalty"]
        self.bins = Bins(params["bins"] if schema.numbers else 0)
        self.one_hot = OneHot(min(sum(schema.categories), _MOST_FLAGS))
        inputs = flat_size(schema) + len(self.bins.columns) + len(self.one_hot.columns)
        self.register_buffer("weight", torch.zeros(inputs, schema.outputs))
        self.register_buffer("bias", torch.zeros(schema.outputs))
        room = _MOST_VALUES // max(inputs, 8 * schema.outputs)
        self.most_rows = max(min(room, _MOST_WORK // self.weight.numel(), _MOST_ROWS), _FEWEST_ROWS)

    def forward(self, batch: Batch) -> Tensor:
        inputs = self._inputs(flat_numbers(batch), batch.categories)
        return torch.addmm(self.bias, inputs, self.weight)

    def learn(self, rows: RowSample) -> Iterator[None]:
        device = self.weight.device
        numbers, categories, targets, weights = yield from gathered(rows)
        self.cpu()
        if len(self.bins.columns):
            some = slice(max(_MOST_BINNED_VALUES // numbers.shape[1], _FEWEST_ROWS))
            sample = Batch(numbers[some], categories[some], targets=targets[some])
            yield from self.bins.place([sample], self.schema.heads, fill=True)
        if self.schema.categories:
            self.one_hot.place(categories, self.schema.categories)
        yield
        inputs = self._inputs(numbers, categories)
        center = weights @ inputs / len(inputs)
        inputs -= center
        # One penalty then suits all: a number counts in deviations, a bin or a flag as it is.
        scale = torch.ones_like(center)
        count = numbers.shape[1]
        scale[:count] = (weights @ inputs[:, :count].square() / len(inputs)).sqrt().clamp(min=0.1)
        inputs /= scale
        # An input that pulls against `monotone` is held at zero, and the others are fitted again.
        held = torch.zeros(inputs.shape[1], dtype=torch.bool)
        while True:
            coefficients = yield from self._solve(inputs, targets, weights, rows)
            coefficients[:-1][held] = 0
            contrary = self._contrary(coefficients[:-1])
            held |= contrary
            if not contrary.any() or rows.hurried:
                break
            inputs[:, contrary] = 0
        self.weight.copy_(coefficients[:-1].masked_fill(held[:, None], 0) / scale[:, None])
        self.bias.copy_(coefficients[-1] - center @ self.weight)
        self.to(device)

    def _solve(
        self, inputs: Tensor, targets: Tensor, weights: Tensor, rows: RowSample
    ) -> Generator[None, None, Tensor]:
        """Return (inputs + 1, outputs): each input's coefficients, and then the intercepts."""
        axes = yield from principal_axes(inputs, weights)
        regressions = [PenalisedRegression(axes, loss) for loss in self._losses(targets, weights)]
        for regression in regressions:
            yield from regression.solve(self._penalty, lambda: rows.hurried)
        coefficients = torch.cat([each.coefficients for each in regressions], 1).float()
        return torch.cat([axes.directions @ coefficients[:-1], coefficients[-1:]])

    def _contrary(self, coefficients: Tensor) -> Tensor:
        """Mask the inputs whose sign breaks `Schema.monotone`. A bin rises with its number."""
        schema = self.schema
        directions = torch.zeros(len(coefficients))
        if schema.monotone:
            directions[: schema.numbers] = torch.tensor(schema.monotone)
            binned = directions[self.bins.columns]
            directions[flat_size(schema) :][: len(binned)] = binned
        if schema.classifies:
            coefficients = coefficients[:, -1:] - coefficients[:, :1]
        elif schema.has_lifetimes:
            coefficients = coefficients[:, :1]  # the median does not depend on the spread
        return (directions[:, None] * coefficients < 0).any(1)

    def _inputs(self, numbers: Tensor, categories: Tensor) -> Tensor:
        parts = [numbers]
        if len(self.bins.columns):
            parts.append(self.bins(numbers))
        if self.schema.categories:
            parts.append(self.one_hot(categories))
        return torch.cat(parts, 1)

    def _losses(self, targets: Tensor, weights: Tensor) -> list[Loss]:
        heads = self.schema.heads
        if self.schema.has_lifetimes:
            return [CensoredLikelihood(ScoreRanges.of(targets.double(), heads[0].edges), weights)]
        if all(head.kind != "class" for head in heads):
            return [SquaredError(targets, weights)]
        columns = targets.split([head.target_columns for head in heads], 1)
        return [
            CrossEntropy(own, head.width, weights)
            if head.kind == "class"
            else SquaredError(own, weights)
            for head, own in zip(heads, columns, strict=True)
        ]


def together(networks: Sequence[LinearNetwork]) -> Joint:
    """Return one pass for networks with as many bins as each other."""
    bins = Bins.side_by_side([network.bins for network in networks])
    one_hot = OneHot.side_by_side([network.one_hot for network in networks])
    weight = torch.stack([network.weight for network in networks])
    bias = torch.stack([network.bias for network in networks])[:, None]
    count = len(networks)

    def predict(batch: Batch) -> Tensor:
        numbers = flat_numbers(batch)
        parts = [numbers[:, None].expand(-1, count, -1)]
        if len(bins.columns):
            parts.append(bins(numbers).unflatten(1, (count, -1)))
        if len(one_hot.columns):
            parts.append(one_hot(batch.categories).unflatten(1, (count, -1)))
        return torch.baddbmm(bias, torch.cat(parts, 2).transpose(0, 1), weight)

    return predict
