"""Gradient-boosted trees. An iteration is a fixed number of rounds."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.models.family import Params
from pg_automl.models.trees.family import LIGHTGBM_PARAMETERS
from pg_automl.models.trees.forest import Forest
from pg_automl.models.trees.sizes import round_seconds
from pg_automl.scoring.postprocessor import Postprocessor
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.forest import ForestLearner
from pg_automl.training.sampling import Memo, Sample
from pg_automl.training.trees.boosted import BoostedTrees, Problem
from pg_automl.training.trees.booster import binned
from pg_automl.training.trees.objectives import objective_of
from pg_automl.training.trees.rows import held_out_rows, training_rows

_BLOCK_ROUNDS = 20
"""A run can stop or save only between blocks, and starting one costs about six small rounds."""
_BLOCK_SECONDS = 1.0
"""Dear rounds make shorter blocks, of about one time slice."""
_HELD_OUT_ROWS = 50_000
"""Enough to tell when to stop, and they are predicted after every block."""


class Boosting(ForestLearner):
    """A run that trains on every row has none to say when to stop. So a guide is boosted beside
    it on the first fold, and the run goes as far as the guide gains."""

    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        super().__init__(plan, jobs, dataset, memo)
        self._patience = self.params["early_stopping_rounds"]
        guided = self.job.split is None and self._patience and dataset.manifest.validates(0)
        self._leading = 0 if guided else self.job.split
        self._boosted = {
            split: BoostedTrees(self.forest) for split in (self._leading, self.job.split)
        }
        self._problems: dict[int | None, Problem] = {}
        self._lightgbm = {key: self.params[key] for key in LIGHTGBM_PARAMETERS}

    @classmethod
    def seconds(cls, params: Params, schema: Schema) -> float:
        return float(params["num_boost_round"] * round_seconds(params, schema))

    def advance(self, iteration: int, step: int) -> Iterator[int | None]:
        # Blocks depend on sizes alone, never on a clock, so that any run gives the same trees.
        affordable = int(_BLOCK_SECONDS / round_seconds(self.params, self.dataset.schema))
        size = min(max(affordable, 1), _BLOCK_ROUNDS)
        rounds = self.params["num_boost_round"]
        leader = self._boosted[self._leading]
        own = self._boosted[self.job.split]
        while step < rounds and not self.settled:
            block = min(size, rounds - step)
            yield from self._grow(self._leading, block)
            while own.rounds < leader.best_rounds and not own.finished:
                yield from self._grow(self.job.split, min(size, leader.best_rounds - own.rounds))
            self.settled = leader.finished
            step += block
            if step < rounds:
                yield step

    def state(self) -> dict[str, Any]:
        return {"boosted": [trees.state() for trees in self._boosted.values()]}

    def load(self, state: dict[str, Any]) -> None:
        with self.reading_checkpoint():
            for trees, stored in zip(self._boosted.values(), state["boosted"], strict=True):
                trees.load(stored)
        self.settled = self._boosted[self._leading].finished

    def member(self) -> Forest:
        return self._boosted[self.job.split].forest()

    def _grow(self, split: int | None, rounds: int) -> Iterator[None]:
        if split not in self._problems:
            self._problems[split] = yield from self._problem(split)
        trees = self._boosted[split]
        seed = derive(self.plan.seed, "boosting", self.job.key, self.job.run, trees.rounds)
        problem = self._problems[split]
        params = self._lightgbm
        monotone = self.dataset.schema.monotone
        if monotone:  # the encoded categories follow the numbers
            free = [0] * len(problem.categories.sources)
            params = params | {"monotone_constraints": [*monotone, *free]}
        yield from trees.grow(problem, rounds, params, self._patience, seed)

    def _problem(self, split: int | None) -> Generator[None, None, Problem]:
        key = ("binned", split, self.params["max_bin"], *self.encoding)
        found = self.memo.get(key) or (yield from self._read(split, key))
        table, categories, labels, held = found
        manifest = self.dataset.manifest
        heads = Postprocessor(manifest.encoder, self.forest, self.settings["loss"]).heads
        objective = objective_of(heads, labels.weighted(self.settings, manifest), self.settings)
        problem = Problem(table, categories, objective)
        if not (self._patience and held):
            return problem
        judge = objective_of(heads, held.labels.weighted(self.settings, manifest), self.settings)
        return replace(problem, held_features=held.features, held_objective=judge)

    def _read(self, split: int | None, key: tuple[Any, ...]) -> Generator[None, None, Any]:
        seed = self.plan.seed
        most = self.most_rows
        sample = Sample(self.dataset, seed, split, most)
        rows = yield from training_rows(sample, self.forest, self.encoding, seed)
        table = binned(rows.features, self.params["max_bin"])
        size = rows.features.size + 2 * rows.labels.values.nbytes
        held = None
        yield
        sample = Sample(self.dataset, seed, split, min(most, _HELD_OUT_ROWS), held_out=True)
        if sample:
            held = yield from held_out_rows(sample, self.forest, rows.categories)
            size += held.features.nbytes
        found = table, rows.categories, rows.labels, held
        self.memo.put(key, found, size)
        return found
