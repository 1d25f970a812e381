"""Randomised trees on a signal's intervals, averaged. An iteration is a fixed number of them."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from pg_automl.common.limits import MAX_FOREST_VALUES
from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.models.intervals.features import IntervalFeatures
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.forest import Forest
from pg_automl.models.trees.tensors import Trees
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.forest import ForestLearner
from pg_automl.training.sampling import Memo
from pg_automl.training.trees.feature_cache import CachedFeatures
from pg_automl.training.trees.randomised import random_trees
from pg_automl.training.trees.rows import TreeRows, training_rows


class Bagging(ForestLearner):
    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        super().__init__(plan, jobs, dataset, memo)
        self._parts = [Trees.none(dataset.schema.outputs)]
        self._count = 0
        self._categories = CategoryTables.none()
        self._rows: TreeRows | None = None
        features = cast(IntervalFeatures, self.forest.inputs)
        rows = sum(shard.units for shard in dataset.manifest.shards)
        self.forest.inputs = CachedFeatures.of(features, memo, rows)

    def advance(self, iteration: int, step: int) -> Iterator[int | None]:
        wanted = self.params["n_estimators"]
        schema = self.dataset.schema
        size = sum(part.size for part in self._parts)
        while step < wanted and not self.settled:
            self._rows = rows = self._rows or (yield from self._read())
            seed = derive(self.plan.seed, "bagging", self.job.key, self.job.run, self._count)
            trees = yield from random_trees(rows, schema, self.params, seed)
            size += trees.size
            self.settled = size > MAX_FOREST_VALUES
            if not self.settled:
                self._parts.append(trees)
                self._categories = rows.categories
                self._count += 1
            step += 1
            if step < wanted:
                yield step

    def state(self) -> dict[str, Any]:
        trees = list(Trees.join(self._parts))
        categories = list(self._categories)
        return {"trees": trees, "categories": categories, "count": self._count}

    def load(self, state: dict[str, Any]) -> None:
        with self.reading_checkpoint():
            trees = Trees(*state["trees"])
            self._categories = CategoryTables(*state["categories"])
            self.forest.check(trees, self._categories, self.forest.base)
            self._parts = [trees]
            self._count = int(state["count"])

    def member(self) -> Forest:
        trees = Trees.join(self._parts)
        trees = trees._replace(leaves=trees.leaves / max(self._count, 1))
        return self.forest.having(trees, self._categories, torch.zeros_like(self.forest.base))

    def _read(self) -> Generator[None, None, TreeRows]:
        key = ("rows", self.job.split, self.forest.inputs, *self.encoding)
        rows = self.memo.get(key)
        if not rows:
            sample = self.sample(self.most_rows)
            rows = yield from training_rows(sample, self.forest, self.encoding, self.plan.seed)
            rows = replace(rows, features=np.asfortranarray(rows.features))  # read by column
            self.memo.put(key, rows, rows.features.nbytes)
        return replace(rows, labels=rows.labels.weighted(self.settings, self.dataset.manifest))
