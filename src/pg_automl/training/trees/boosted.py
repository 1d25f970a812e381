"""Boosting on one split's rows, a block of rounds at a time."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np
import torch

from pg_automl.common.errors import Corrupt
from pg_automl.common.limits import MAX_FOREST_VALUES
from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.forest import Forest
from pg_automl.models.trees.tensors import Trees, require_finite
from pg_automl.training.trees.booster import Block
from pg_automl.training.trees.objectives import Objective


@dataclass(frozen=True)
class Problem:
    """What a run learns from, and the rows that tell it when to stop, if any do."""

    table: lightgbm.Dataset | None
    """None where no feature varies."""
    categories: CategoryTables
    objective: Objective
    held_features: np.ndarray | None = None
    held_objective: Objective | None = None


class BoostedTrees:
    """The trees so far, and the scores that they give. That is all that the next block needs."""

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self.rounds = self.best_rounds = 0
        self.finished = False
        self._best_loss = 0.0
        self._categories = CategoryTables.none()
        self._base = forest.base.cpu()
        self._kept = self._later = Trees.none(1)
        """The trees up to the best block, and those since."""
        self._scores: dict[str, np.ndarray] = {}

    def grow(
        self, problem: Problem, rounds: int, params: Mapping[str, Any], patience: int, seed: int
    ) -> Iterator[None]:
        """Nothing changes until the last yield is past, so a block may be abandoned."""
        scores = self._starting_scores(problem)
        if problem.table is None:
            self.finished = True
            return
        block = Block(problem.table, problem.objective, scores["training"], params, seed)
        for _ in range(rounds):
            block.boost()
            yield
        trees = block.trees()
        if self._kept.size + self._later.size + trees.size > MAX_FOREST_VALUES:
            self.finished = True
            return
        loss = yield from self._held_out_loss(problem, block, scores)
        self._scores = scores | {"training": block.scores()}
        self.rounds = self.rounds + rounds
        outputs = len(scores["training"])  # of two classes, only the second has a score
        trees = trees._replace(groups=trees.groups + len(self._base) - outputs)
        self._later = Trees.join([self._later, trees])
        if loss is None or loss < self._best_loss:
            self._kept = Trees.join([self._kept, self._later])
            self._later = Trees.none(1)
            self._best_loss = loss or 0.0
            self.best_rounds = self.rounds
        self.finished = 0 < patience <= self.rounds - self.best_rounds

    def forest(self) -> Forest:
        """Return the forest as it was at its best."""
        return self._forest.having(self._kept, self._categories, self._base)

    def state(self) -> dict[str, Any]:
        scores = {} if self.finished else self._scores
        return {
            "counts": [self.rounds, self.best_rounds, self.finished, self._best_loss],
            "kept": list(self._kept),
            "later": list(Trees.none(1) if self.finished else self._later),
            "categories": list(self._categories),
            "base": self._base,
            "scores": {side: torch.from_numpy(values) for side, values in scores.items()},
        }

    def load(self, state: Mapping[str, Any]) -> None:
        rounds, best_rounds, finished, loss = state["counts"]
        self.rounds = int(rounds)
        self.best_rounds = int(best_rounds)
        self.finished = bool(finished)
        self._best_loss = float(loss)
        self._kept = Trees(*state["kept"])
        self._later = Trees(*state["later"])
        self._categories = CategoryTables(*state["categories"])
        self._base = state["base"]
        for trees in (self._kept, self._later):
            self._forest.check(trees, self._categories, self._base)
        require_finite(*state["scores"].values())
        self._scores = {side: values.float().numpy() for side, values in state["scores"].items()}

    def _starting_scores(self, problem: Problem) -> dict[str, np.ndarray]:
        sides = {"training": problem.objective, "validation": problem.held_objective}
        shapes = {side: objective.targets.shape for side, objective in sides.items() if objective}
        if self.rounds:
            if {side: scores.shape for side, scores in self._scores.items()} != shapes:
                raise Corrupt("this checkpoint is of other rows")
            return dict(self._scores)
        start = problem.objective.start().astype(np.float32)
        self._categories = problem.categories
        self._base = torch.from_numpy(np.pad(start, (len(self._base) - len(start), 0)))
        scores = {side: start[:, None].repeat(rows, 1) for side, (_, rows) in shapes.items()}
        if problem.held_objective:
            self._best_loss = problem.held_objective.loss(scores["validation"])
        return scores

    @staticmethod
    def _held_out_loss(
        problem: Problem, block: Block, scores: dict[str, np.ndarray]
    ) -> Generator[None, None, float | None]:
        if problem.held_objective is None or problem.held_features is None:
            return None
        scores["validation"] = scores["validation"] + block.added(problem.held_features)
        yield
        return problem.held_objective.loss(scores["validation"])
