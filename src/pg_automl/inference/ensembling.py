"""Choosing an ensemble's weights and temperature from its trials' held-out predictions.

The weights come from greedy forward selection with replacement (Caruana and others, "Ensemble
Selection from Libraries of Models", ICML 2004).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from pg_automl.common.limits import MAX_MODEL_VALUES
from pg_automl.hyperparameters.metrics import CLASS_METRICS, PER_CLASS_METRICS, direction
from pg_automl.inference.model import tempered
from pg_automl.scoring.metrics import Scorer, Sums
from pg_automl.search.jobs import Blend, Evaluation
from pg_automl.search.trial import mean_evaluation

_STEPS, _BAGGED_STEPS = 16, 10
_MOST_BAGS, _BAGGED_ROWS = 6, 6000
"""Selection overfits few rows, so it is repeated on resamples that add up to about this many."""
_LEAST_WEIGHT, _MOST_MEMBERS = 0.04, 8
_ALIKE = 5e-4
"""Of two ensembles whose scores are within this share, the smaller is taken."""
_SELECTION_VALUES = 100_000
_COUNTABLE_ROWS = 10_000
"""On fewer, a metric that counts or ranks is too noisy to select by, and log loss guides."""
_MOST_LOG_TEMPERATURE = math.log(4)


@dataclass(frozen=True)
class HeldOut:
    """The rows that one split holds out."""

    predictions: Tensor
    """(trials, rows, outputs), the best trial first."""
    targets: Tensor
    weights: Tensor


class Selection:
    def __init__(
        self,
        folds: Sequence[HeldOut],
        sizes: Sequence[int],
        scorer_of: Callable[[Sequence[str]], Scorer],
        metrics: Sequence[str],
        validates: bool,
    ) -> None:
        """`sizes` has each trial's number of weights. `metrics` are those to report, the objective
        first. Unless the fit `validates`, the rows are training rows."""
        self._folds, self._sizes, self._metrics = folds, torch.tensor(sizes), metrics
        self._scorer_of, self._scorer, self._validates = scorer_of, scorer_of(metrics), validates
        self._all = HeldOut(
            torch.cat([fold.predictions for fold in folds], 1),
            torch.cat([fold.targets for fold in folds]),
            torch.cat([fold.weights for fold in folds]),
        )

    def blend(self, calibrate: bool, seed: int) -> Blend:
        """Never worse on the objective than the best trial, on these rows."""
        objective, alone = self._metrics[0], torch.eye(len(self._all.predictions)).double()[0]

        def badness(blend: Blend) -> float:
            return direction(objective) * blend.evaluation.held_out.get(objective, math.nan)

        def towards_the_best() -> Iterator[Blend]:
            selected = self._select(np.random.default_rng(seed))
            for share in (0.0, 0.25, 0.5, 0.75, 1.0):
                weights = selected.lerp(alone, share)
                yield self._scored(weights, self._temperature(weights) if calibrate else 1.0)

        best = self._scored(alone, 1.0)
        return next((b for b in towards_the_best() if badness(b) <= badness(best)), best)

    def _select(self, random: np.random.Generator) -> Tensor:
        trials, rows, outputs = self._all.predictions.shape
        guide = self._metrics[0]
        if guide.partition(":")[0] in CLASS_METRICS + PER_CLASS_METRICS and rows < _COUNTABLE_ROWS:
            guide = "log_loss"
        scorer = self._scorer_of([guide])
        bags = min(max(_BAGGED_ROWS // rows, 1), _MOST_BAGS)
        steps = _BAGGED_STEPS if bags > 2 else _STEPS
        total = torch.zeros(trials, dtype=torch.float64)
        for _ in range(bags):
            size = min(rows, max(_SELECTION_VALUES // outputs, 1000))
            bag = torch.from_numpy(random.choice(rows, size, replace=bags > 1))
            targets, weights = self._all.targets[bag], self._all.weights[bag]

            def badness(
                blended: Tensor, given: tuple[Tensor, Tensor] = (targets, weights)
            ) -> float:
                score = scorer.measures(scorer.tally(blended, *given)).get(guide, math.nan)
                return direction(guide) * score if math.isfinite(score) else math.inf

            total += _greedy(self._all.predictions[:, bag], badness, steps) / bags
        return self._without_the_least(total)

    def _without_the_least(self, weights: Tensor) -> Tensor:
        """Few enough to predict quickly, and to be stored along with the best trial."""
        order = weights.argsort(descending=True, stable=True)[:_MOST_MEMBERS]
        size = self._sizes[0] + (self._sizes[order] * (order != 0)).cumsum(0)
        kept = order[
            (weights[order] >= weights.max().clamp(max=_LEAST_WEIGHT)) & (size <= MAX_MODEL_VALUES)
        ]
        chosen = torch.zeros_like(weights).index_copy(0, kept, weights[kept])
        return chosen / chosen.sum() if len(kept) else chosen.index_fill(0, torch.tensor(0), 1)

    def _temperature(self, weights: Tensor) -> float:
        """The labels are softened by one row's worth, or rows that are all right would ask for
        certainty."""
        logs = torch.tensordot(weights, self._all.predictions, 1).clamp_min(1e-15).log()
        labels, counts = self._all.targets[:, :1].long(), self._all.weights
        doubt = 1 / (len(labels) + 2)

        def loss(log_temperature: float) -> float:
            scaled = (logs / math.exp(log_temperature)).log_softmax(1)
            return float(-scaled.gather(1, labels)[:, 0].lerp(scaled.mean(1), doubt) @ counts)

        bounds = (-_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE)
        return round(math.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x), 2)

    def _scored(self, weights: Tensor, temperature: float) -> Blend:
        """Fold by fold, as the trials were."""
        evaluations = []
        for fold in self._folds:
            blended = tempered(torch.tensordot(weights, fold.predictions, 1), temperature)
            sums = self._scorer.tally(blended, fold.targets, fold.weights)
            evaluations.append(evaluation_of(self._scorer, sums, self._metrics, self._validates))
        return Blend(tuple(weights.tolist()), temperature, mean_evaluation(evaluations))


def evaluation_of(
    scorer: Scorer, sums: Sums, metrics: Sequence[str], validates: bool
) -> Evaluation:
    found = scorer.measures(sums)
    scores = {metric: found[metric] for metric in metrics if metric in found}
    training, validation = ({}, scores) if validates else (scores, None)
    return Evaluation(0, 0.0, training, validation, confusion=scorer.confusion(sums))


def _greedy(predictions: Tensor, badness: Callable[[Tensor], float], steps: int) -> Tensor:
    """Add, again and again, the trial that most improves the average."""
    total, chosen, scores = torch.zeros_like(predictions[0]), [], []
    for count in range(1, steps + 1):
        score, best = min((badness((total + own) / count), n) for n, own in enumerate(predictions))
        total += predictions[best]
        chosen.append(best)
        scores.append(score)
    good = min(scores) + _ALIKE * abs(min(scores))
    count = next(count for count, score in enumerate(scores, start=1) if score <= good)
    return torch.bincount(torch.tensor(chosen[:count]), minlength=len(predictions)).double() / count
