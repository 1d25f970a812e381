"""A forest as a member of a model, and several forests that predict in one walk."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import BatchMember
from pg_automl.models.joining import Joint, by_shape
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.tensors import Trees, require, require_finite
from pg_automl.models.trees.walking import Walker

_STEP_COST = 100
"""One step down a tree takes as long as about so many multiply-adds."""
_UNBALANCED = 1.5
"""A tree is about so many times as deep as a balanced one of its size."""
_LEAST_VOTE = 0.02
"""Shared among the classes, so that none is impossible merely because no tree chose it."""


class Forest(BatchMember):
    """Trees over `inputs(batch)`, which has `width` columns, and then the encoded categories.

    A boosted tree adds to one output. An averaged tree adds to all: its share of the mean, or of
    the classes' votes. Votes are too timid to be probabilities, so are raised to `sharpness`.
    """

    scored_briefly = True

    def __init__(
        self,
        schema: Schema,
        inputs: Callable[[Batch], Tensor],
        width: int,
        averaged: bool = False,
        sharpness: float = 1.0,
        input_cost: float = 0.0,
    ) -> None:
        self.schema = schema
        self.inputs = inputs
        self.width = width
        self.averaged = averaged
        self.sharpness = sharpness
        self._input_cost = input_cost
        self.leaf_width = schema.outputs if averaged else 1
        self.group_count = schema.outputs // self.leaf_width
        self.trees = Trees.none(self.leaf_width)
        self.categories = CategoryTables.none()
        self.base = torch.zeros(schema.outputs)
        """(outputs,): what the trees add to."""
        self._walk: Forests | None = None

    def predict(self, inputs: Batch) -> Tensor:
        return (self._walk or Forests([self]))(inputs)[0]

    def state(self) -> dict[str, Tensor]:
        return _state(self.trees, self.categories, self.base)

    def load(self, state: Mapping[str, Tensor]) -> None:
        require(state.keys() == self.state().keys(), "It has other tensors than a forest's.")
        trees = Trees(*(state[name] for name in Trees._fields))
        categories = CategoryTables(*(state[name] for name in CategoryTables._fields))
        self.check(trees, categories, state["base"])
        self.trees = trees
        self.categories = categories
        self.base = state["base"]
        self._walk = Forests([self])

    def cost(self) -> float:
        count = len(self.trees.roots)
        depth = _UNBALANCED * math.log2(len(self.trees.lefts) / count) if count else 0
        return self._input_cost + _STEP_COST * count * (depth + 1)

    def having(self, trees: Trees, categories: CategoryTables, base: Tensor) -> Forest:
        """Return a forest of this kind with these newly grown trees, as it is to be stored."""
        forest = copy.copy(self)
        coarse = categories.coarsened(self.schema.categories, trees, self.width)
        forest.load(_state(trees, coarse, base))
        return forest

    def check(self, trees: Trees, categories: CategoryTables, base: Tensor) -> None:
        """Raise `Corrupt` unless a forest of this kind could have these tensors."""
        categories.check(self.schema.categories)
        trees.check(self.width + len(categories.sources), self.group_count, self.leaf_width)
        require(base.shape == self.base.shape, "It has other outputs.")
        require(base.dtype == self.base.dtype, "Its base is of another kind.")
        require_finite(base)


def _state(trees: Trees, categories: CategoryTables, base: Tensor) -> dict[str, Tensor]:
    return trees._asdict() | categories._asdict() | {"base": base}


class Forests:
    """Maps a `Batch` to (forests, rows, outputs), in one walk on the CPU.

    The forests are alike in `inputs`, and in whether they are averaged.
    """

    def __init__(self, forests: Sequence[Forest]) -> None:
        first = forests[0]
        self._inputs = first.inputs
        self._shape = len(forests), first.schema.outputs
        tables = [forest.categories for forest in forests]
        self._encode = CategoryTables.join(tables).encoder(first.schema.categories)
        skipped = itertools.accumulate((len(table.sources) for table in tables), initial=0)
        parts = []
        for index, (forest, skip) in enumerate(zip(forests, skipped, strict=False)):
            trees = forest.trees
            features = trees.features.where(trees.features < first.width, trees.features + skip)
            groups = trees.groups + index * first.group_count
            parts.append(trees._replace(features=features, groups=groups))
        self._walker = Walker(Trees.join(parts), len(forests) * first.group_count)
        self._base = torch.cat([forest.base for forest in forests])
        self._sharpness = None
        if first.averaged and first.schema.classifies:
            self._sharpness = torch.tensor([forest.sharpness for forest in forests])[:, None, None]

    def __call__(self, batch: Batch) -> Tensor:
        features = torch.cat([self._inputs(batch).cpu(), self._encode(batch.categories.cpu())], 1)
        outputs = (self._walker(features) + self._base).unflatten(1, self._shape).transpose(0, 1)
        if self._sharpness is not None:
            outputs = (outputs.relu() + _LEAST_VOTE / self._shape[1]).log() * self._sharpness
        return outputs.to(batch.numbers.device)


def joined(forests: Sequence[Forest]) -> Joint:
    """Return `Family.joint` for forests: one walk for each kind among them."""
    return by_shape(forests, lambda forest: (forest.inputs, forest.averaged), Forests)
