"""Choosing an ensemble's weights and temperature from its trials' held-out predictions.

The weights come from greedy forward selection with replacement (Caruana and others, "Ensemble
Selection from Libraries of Models", ICML 2004). On few rows that picks a family by luck, so the
families that the rows cannot tell apart all keep a share.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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

_STEPS = 16
"""Of greedy selection. The weights are multiples of one over this, which is fine enough."""
_BAGGED_ROWS = 6000
"""Selection overfits few rows, so it is repeated on resamples that add up to about this many."""
_MOST_BAGS = 6
_BAGGED_STEPS = 10
"""Averaging the resamples makes the weights finer, so each needs fewer steps."""
_LEAST_WEIGHT = 0.04
"""A member with less changes little, and costs as much to predict with as any other."""
_MOST_MEMBERS = 8
_ALIKE = 5e-4
"""Of two ensembles whose scores are within this share, the smaller is taken."""
_SELECTION_VALUES = 100_000
"""Greedy selection scores hundreds of blends, so it reads about this many predictions of each."""
_COUNTABLE_ROWS = 10_000
"""On fewer, a metric that counts or ranks is too noisy to select by, and log loss guides."""
_MOST_LOG_TEMPERATURE = math.log(4)
_STANDARD_ERRORS = 2.0
"""The rows tell two models apart if their scores differ by more than so many."""
_BLOCKS = 20
"""A standard error comes from the scores of so many blocks of rows, which any metric can give."""
_TIED_SHARE = 0.5
"""Of the weight. It goes to tied families in equal parts, and selection gives out the rest."""


@dataclass(frozen=True)
class FoldPredictions:
    """What the finalists predict for the rows that one fold holds out."""

    predictions: Tensor
    """(trials, rows, outputs), the best trial first."""
    targets: Tensor
    weights: Tensor


@dataclass(frozen=True)
class Finalist:
    family: str
    size: int
    """The number of its weights."""
    reserved: float = 0.0
    """The share that it gets before any is selected."""


class Blender:
    """Chooses how some finalists are blended."""

    def __init__(
        self,
        folds: Sequence[FoldPredictions],
        finalists: Sequence[Finalist],
        scorer_of: Callable[[Sequence[str]], Scorer],
        metrics: Sequence[str],
        validates: bool,
        outdated: bool = False,
    ) -> None:
        """`metrics` are those to report, the objective first.

        Unless the fit `validates`, the rows are training rows. The finalists are `outdated` if the
        rows are later than all they learnt, and a refit is to learn them. They are then given no
        temperature: it would correct for drift, and the refit would be corrected twice.
        """
        self._folds = folds
        self._families = [finalist.family for finalist in finalists]
        self._sizes = torch.tensor([finalist.size for finalist in finalists])
        self._reserved = torch.tensor([each.reserved for each in finalists], dtype=torch.float64)
        self._metrics = metrics
        self._scorer_of = scorer_of
        self._scorer = scorer_of(metrics)
        self._validates = validates
        self._calibrates = validates and not outdated
        self._all = FoldPredictions(
            torch.cat([fold.predictions for fold in folds], 1),
            torch.cat([fold.targets for fold in folds]),
            torch.cat([fold.weights for fold in folds]),
        )

    def blend(self, classifies: bool, seed: int) -> Blend:
        """Return a blend that these rows do not show to be worse than the best trial.

        With `classifies`, the predictions are the probabilities of one target's classes.
        """
        selected = self._selected(classifies, seed)
        if self._reserved.any():
            reserved = self._reserved * self._reserved.max() / self._reserved.sum()
            weights = reserved + reserved.new_tensor(selected.weights) * (1 - reserved.sum())
            return replace(
                self._calibrated(self._without_the_least(weights), classifies), tied=True
            )
        tied = self._tied_families(classifies) if self._validates else []
        if len(tied) < 2:
            return selected
        weights = torch.tensor(selected.weights, dtype=torch.float64) * (1 - _TIED_SHARE)
        weights[tied] += _TIED_SHARE / len(tied)
        weights = self._without_the_least(weights)
        blend = self._calibrated(weights, classifies)
        predictions = tempered(
            torch.tensordot(weights, self._all.predictions, 1), blend.temperature
        )
        objective = self._metrics[0]
        if objective not in ("loss", "log_loss") and self._is_worse(predictions, objective):
            return selected
        return replace(blend, tied=True)

    def _selected(self, classifies: bool, seed: int) -> Blend:
        """Select greedily, and move towards the best trial until the objective is as good."""
        objective = self._metrics[0]
        alone = torch.eye(len(self._families), dtype=torch.float64)[0]
        best = self._scored(alone, 1.0)

        def badness(blend: Blend) -> float:
            return direction(objective) * blend.evaluation.held_out.get(objective, math.nan)

        weights = self._select(np.random.default_rng(seed))
        for share in (0.0, 0.25, 0.5, 0.75, 1.0):
            blend = self._calibrated(weights.lerp(alone, share), classifies)
            if badness(blend) <= badness(best):
                return blend
        return best

    def _tied_families(self, classifies: bool) -> list[int]:
        """Return each family's best trial, where the rows cannot tell it from the best of all.

        Classes are compared by squared error (Brier's score), since log loss mostly measures the
        overconfidence that calibration removes. One mistaken row is no difference either.
        """
        _, rows, outputs = self._all.predictions.shape
        metric = "mse" if classifies else "loss"
        one_mistake = 2 / (rows * outputs) if classifies else 0.0
        firsts = [self._families.index(family) for family in dict.fromkeys(self._families)]
        predictions = self._all.predictions
        return [at for at in firsts if not self._is_worse(predictions[at], metric, one_mistake)]

    def _is_worse(self, predictions: Tensor, metric: str, allowance: float = 0.0) -> bool:
        """Say whether they score worse than the best trial, by a paired test on blocks."""
        scorer = self._scorer_of([metric])

        def score(predicted: Tensor, block: Tensor) -> float:
            sums = scorer.tally(
                predicted[block], self._all.targets[block], self._all.weights[block]
            )
            return scorer.measures(sums).get(metric, math.nan)

        best = self._all.predictions[0]
        blocks = torch.arange(len(best)).tensor_split(min(_BLOCKS, len(best)))
        gaps = np.array([score(predictions, block) - score(best, block) for block in blocks])
        gaps = direction(metric) * gaps[~np.isnan(gaps)]
        if len(gaps) < 2:  # such as AUC, where each block has one class
            return False
        error = gaps.std(ddof=1) / math.sqrt(len(gaps))
        return not gaps.mean() <= _STANDARD_ERRORS * error + allowance

    def _calibrated(self, weights: Tensor, classifies: bool) -> Blend:
        calibrates = classifies and self._calibrates
        return self._scored(weights, self._temperature(weights) if calibrates else 1.0)

    def _select(self, random: np.random.Generator) -> Tensor:
        trials, rows, outputs = self._all.predictions.shape
        guide = self._metrics[0]
        if guide.partition(":")[0] in CLASS_METRICS + PER_CLASS_METRICS and rows < _COUNTABLE_ROWS:
            guide = "log_loss"
        scorer = self._scorer_of([guide])

        def badness(blended: Tensor, bag: Tensor) -> float:
            sums = scorer.tally(blended, self._all.targets[bag], self._all.weights[bag])
            score = scorer.measures(sums).get(guide, math.nan)
            return direction(guide) * score if math.isfinite(score) else math.inf

        bags = min(max(_BAGGED_ROWS // rows, 1), _MOST_BAGS)
        steps = _BAGGED_STEPS if bags > 2 else _STEPS
        size = min(rows, max(_SELECTION_VALUES // outputs, 1000))
        total = torch.zeros(trials, dtype=torch.float64)
        for _ in range(bags):
            bag = torch.from_numpy(random.choice(rows, size, replace=bags > 1))
            on_bag = functools.partial(badness, bag=bag)
            total += _greedy(self._all.predictions[:, bag], on_bag, steps) / bags
        return self._without_the_least(total)

    def _without_the_least(self, weights: Tensor) -> Tensor:
        """Keep few enough members to predict quickly, and to be stored with the best trial."""
        order = weights.argsort(descending=True, stable=True)[:_MOST_MEMBERS]
        size = self._sizes[0] + (self._sizes[order] * (order != 0)).cumsum(0)
        kept = order[
            (weights[order] >= weights.max().clamp(max=_LEAST_WEIGHT)) & (size <= MAX_MODEL_VALUES)
        ]
        chosen = torch.zeros_like(weights).index_copy(0, kept, weights[kept])
        return chosen / chosen.sum() if len(kept) else chosen.index_fill(0, torch.tensor(0), 1)

    def _temperature(self, weights: Tensor) -> float:
        """Fit the temperature to labels that are softened by one row's worth.

        Rows that are all predicted right would otherwise ask for certainty.
        """
        logs = torch.tensordot(weights, self._all.predictions, 1).clamp_min(1e-15).log()
        labels = self._all.targets[:, :1].long()
        counts = self._all.weights
        doubt = 1 / (len(labels) + 2)

        def loss(log_temperature: float) -> float:
            scaled = (logs / math.exp(log_temperature)).log_softmax(1)
            return float(-scaled.gather(1, labels)[:, 0].lerp(scaled.mean(1), doubt) @ counts)

        bounds = (-_MOST_LOG_TEMPERATURE, _MOST_LOG_TEMPERATURE)
        return round(math.exp(minimize_scalar(loss, bounds=bounds, method="bounded").x), 2)

    def _scored(self, weights: Tensor, temperature: float) -> Blend:
        """Score fold by fold, as the trials were."""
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
    if validates:
        return Evaluation(0, 0.0, {}, scores, confusion=scorer.confusion(sums))
    return Evaluation(0, 0.0, scores, confusion=scorer.confusion(sums))


def _greedy(predictions: Tensor, badness: Callable[[Tensor], float], steps: int) -> Tensor:
    """Add, again and again, the trial that most improves the average."""
    total = torch.zeros_like(predictions[0])
    chosen = []
    scores = []
    for count in range(1, steps + 1):
        score, best = min((badness((total + own) / count), n) for n, own in enumerate(predictions))
        total += predictions[best]
        chosen.append(best)
        scores.append(score)
    good = min(scores) + _ALIKE * abs(min(scores))
    count = next(count for count, score in enumerate(scores, start=1) if score <= good)
    return torch.bincount(torch.tensor(chosen[:count]), minlength=len(predictions)).double() / count
