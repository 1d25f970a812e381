"""Boosting the logarithm of the factor by which a forecast's rate is multiplied."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace

import numpy as np
import torch

from pg_automl.models.forecasters.rate_trees import MEDIAN_SHIFT, base_and_rate
from pg_automl.training.learners.boosting import Boosting
from pg_automl.training.sampling import Sample
from pg_automl.training.trees.boosted import Problem
from pg_automl.training.trees.booster import binned
from pg_automl.training.trees.objectives import Absolute, Objective
from pg_automl.training.trees.rows import TreeRows, held_out_rows, training_rows

_HEAVIEST_RATE = 4.0
"""In a row's units. A row counts by its rate, up to this, or smooth series would drown the rest."""
_LARGEST_SCORE = 15.0
"""Its exponential, and the square of that, still fit in float32."""


class Tweedie(Objective):
    """The deviance of a mean whose logarithm is the score. With a power of 1 it is Poisson's."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, power: float) -> None:
        super().__init__(targets, weights)
        self._power = power

    def _score(self, means: np.ndarray) -> np.ndarray:
        return np.log(means.clip(np.exp(-_LARGEST_SCORE)))

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        observed, expected = self._terms(scores)
        return expected - observed, (2 - self._power) * expected + (self._power - 1) * observed

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        observed, expected = self._terms(scores)
        if self._power == 1:
            return expected - observed * scores
        return expected / (2 - self._power) + observed / (self._power - 1)

    def _terms(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = scores.clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        return self.targets * np.exp((1 - self._power) * scores), np.exp((2 - self._power) * scores)


class RateBoosting(Boosting):
    def _problem(self, split: int | None) -> Generator[None, None, Problem]:
        seed = self.plan.seed
        sample = Sample(self.dataset, seed, split, self.most_rows)
        rows = yield from training_rows(sample, self.forest, self.encoding, seed)
        table = binned(rows.features, self.params["max_bin"])
        problem = Problem(table, rows.categories, self._objective(rows))
        sample = Sample(self.dataset, seed, split, self.most_rows, held_out=True)
        if not (self._patience and sample):
            return problem
        held = yield from held_out_rows(sample, self.forest, rows.categories)
        return replace(problem, held_features=held.features, held_objective=self._objective(held))

    def _objective(self, rows: TreeRows) -> Objective:
        schema = self.dataset.schema
        parts = base_and_rate(schema, torch.from_numpy(rows.features))
        base, rate = (part.numpy().T for part in parts)
        multiples = (base + rows.labels.values).clip(0) / rate
        weights = rate.clip(max=_HEAVIEST_RATE)
        if schema.forecast_loss == "mae":
            return Absolute(np.log(multiples + MEDIAN_SHIFT), weights / weights.mean())
        weights = np.square(weights)
        return Tweedie(multiples, weights / weights.mean(), self.params["variance_power"])
