"""A forest as a network, and several forests as one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.models.batch import Batch
from pg_automl.models.family import Network
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.tensors import Trees, require, require_finite
from pg_automl.models.trees.walking import Walker

STEP_COST = 30
"""One step down a tree takes as long as about so many multiply-adds."""
_UNBALANCED = 1.5
"""A tree is about so many times as deep as a balanced one of its size."""
_LEAST_VOTE = 0.02
"""Shared among the classes, so that none is impossible merely because no tree chose it."""


class Forest(Network):
    """Trees over `inputs(batch)`, which has `width` columns, and then the encoded categories.

    A boosted tree adds to one output. An averaged tree adds to all: its share of the mean, or of
    the classes' votes. Votes are too timid to be probabilities, so are raised to `sharpness`.
    """

    scored_briefly = True
    base: Tensor
    """(outputs,): what the trees add to."""

    def __init__(
        self, schema: Schema, inputs: Callable[[Batch], Tensor], width: int,
        averaged: bool = False, sharpness: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__()
        self.schema, self.inputs, self.width = schema, inputs, width
        self.averaged, self.sharpness = averaged, sharpness
        self.leaf_width = schema.outputs if averaged else 1
        self.group_count = schema.outputs // self.leaf_width
        empty = Trees.none(self.leaf_width)._asdict() | CategoryTables.none()._asdict()
        for name, tensor in empty.items():
            self.register_buffer(name, tensor)
        self.register_buffer("base", torch.zeros(schema.outputs))
        self._alone: Forests | None = None
        self.register_load_state_dict_pre_hook(_before_loading)
        self.register_load_state_dict_post_hook(_after_loading)

    @property
    def trees(self) -> Trees:
        return Trees(*(self.get_buffer(name).cpu() for name in Trees._fields))

    @property
    def categories(self) -> CategoryTables:
        return CategoryTables(*(self.get_buffer(name).cpu() for name in CategoryTables._fields))

    def having(self, trees: Trees, categories: CategoryTables, base: Tensor) -> Forest:
        """A forest of this kind, with these tensors."""
        forest = Forest(self.schema, self.inputs, self.width, self.averaged, self.sharpness)
        categories = categories.coarsened(self.schema.categories, trees, self.width)
        forest.load_state_dict(trees._asdict() | categories._asdict() | {"base": base})
        return forest

    def check(self, trees: Trees, categories: CategoryTables, base: Tensor) -> None:
        """Raises `Corrupt` unless a forest of this kind could have these tensors."""
        categories.check(self.schema.categories)
        trees.check(self.width + len(categories.sources), self.group_count, self.leaf_width)
        require(base.shape == self.base.shape, "It has other outputs.")
        require_finite(base)

    def resize(self, weights: Mapping[str, Tensor]) -> None:
        for name in weights.keys() & {*Trees._fields, *CategoryTables._fields}:
            held = self.get_buffer(name)
            require(weights[name].dtype == held.dtype, f"Its {name} are of another kind.")
            self.register_buffer(name, held.new_empty(weights[name].shape))

    def forward(self, batch: Batch) -> Tensor:
        return (self._alone or Forests([self]))(batch)[0]


def walking_steps(weights: Mapping[str, Tensor]) -> float:
    """About how many steps a row takes down the forest with these weights; 0 if they are not a
    forest's."""
    if not len(weights.get("roots", ())) or "lefts" not in weights:
        return 0.0
    trees = len(weights["roots"])
    return trees * (_UNBALANCED * math.log2(len(weights["lefts"]) / trees) + 1)


def _before_loading(forest: Forest, weights: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    forest.resize({name.removeprefix(prefix): tensor for name, tensor in weights.items()})


def _after_loading(forest: Forest, _: Any) -> None:
    forest.check(forest.trees, forest.categories, forest.base)
    forest._alone = Forests([forest])


class Forests:
    """Maps a `Batch` to (forests, rows, outputs), in one walk. They are alike in `inputs`, and
    in whether they are averaged."""

    def __init__(self, forests: Sequence[Forest]) -> None:
        first = forests[0]
        self._inputs, self._shape = first.inputs, (len(forests), first.schema.outputs)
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
        self._base = torch.cat([forest.base.cpu() for forest in forests])
        self._sharpness = None
        if first.averaged and first.schema.classifies:
            self._sharpness = torch.tensor([forest.sharpness for forest in forests])[:, None, None]

    def __call__(self, batch: Batch) -> Tensor:
        features = torch.cat([self._inputs(batch).cpu(), self._encode(batch.categories.cpu())], 1)
        outputs = (self._walker(features) + self._base).unflatten(1, self._shape).transpose(0, 1)
        if self._sharpness is not None:
            outputs = (outputs.relu() + _LEAST_VOTE / self._shape[1]).log() * self._sharpness
        return outputs.to(batch.numbers.device)


def joined(forests: Sequence[Any]) -> Callable[[Batch], Tensor]:
    """`Family.joint` for forests: one walk for each kind among them."""
    kinds: dict[Any, list[int]] = {}
    for index, forest in enumerate(forests):
        kinds.setdefault((forest.inputs, forest.averaged), []).append(index)
    walks = [Forests([forests[index] for index in indices]) for indices in kinds.values()]
    if len(walks) == 1:
        return walks[0]
    places = torch.tensor([index for indices in kinds.values() for index in indices]).argsort()
    return lambda batch: torch.cat([walk(batch) for walk in walks])[places]
