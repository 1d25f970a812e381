"""From class probabilities to a class, and tuning that for an objective."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from pg_automl.common.errors import Corrupt, InvalidParameter, suggest
from pg_automl.common.signature import place_of_class

_TUNED = ("f1", "f1_macro", "f1_weighted", "balanced_accuracy")
_LOGITS = np.linspace(-9, 9, 121)
"""The thresholds that are tried, from about one in 8,000 to all but one in 8,000."""
_POWERS = np.linspace(0, 1.25, 21)
"""A power of 0 weighs no class, and 1 makes all classes equally likely beforehand."""
_SMOOTHING = 2
"""In steps of those grids. The very best step on few rows is mostly luck."""


@dataclass(frozen=True)
class Decision:
    """By default, the likeliest class."""

    positive: int | None = None
    """The class that a threshold is about: the objective's, or else the later of two."""
    threshold: float | None = None
    """`positive` is chosen from this probability on, and below it the likeliest other class."""
    weights: tuple[float, ...] = ()
    """Without a threshold: each class's probability is multiplied by its weight."""

    def choose(self, probabilities: Tensor) -> Tensor:
        """Return each row's class."""
        if self.threshold is not None:
            own = torch.arange(probabilities.shape[1]) == (self.positive or 0)
            verdict = torch.where(probabilities >= self.threshold, 2.0, -1.0)  # above or below all
            probabilities = torch.where(own, verdict.to(probabilities.dtype), probabilities)
        elif self.weights:
            probabilities = probabilities * torch.tensor(self.weights, dtype=probabilities.dtype)
        return probabilities.argmax(1)

    def choose_one(self, probabilities: list[float]) -> int:
        if self.weights or self.threshold is not None:
            return int(self.choose(torch.tensor([probabilities], dtype=torch.float64)))
        return probabilities.index(max(probabilities))  # a tensor would take ten times as long

    def guesses(self, probabilities: Tensor) -> Tensor | None:
        """Choose for `Scorer.tally`, which takes None for the likeliest class."""
        return self.choose(probabilities) if self.weights or self.threshold is not None else None

    def overridden(
        self, classes: Sequence[str], threshold: float | None, name: str | None
    ) -> Decision:
        """Apply the caller's options `threshold` and `class`."""
        if threshold is None:
            return self
        if not classes:
            raise InvalidParameter("the option threshold is for a model of one class target")
        return Decision(self.class_in_question(classes, name), threshold)

    def class_in_question(self, classes: Sequence[str], name: str | None) -> int:
        """Return the place of the class `name`, or else of `positive`, or of the later of two."""
        positive = self.positive if name is None else place_of_class(name, classes)
        if positive is None and len(classes) > 2:
            raise InvalidParameter(
                f"the model has {len(classes)} classes, so this needs the option class",
                suggest("", classes),
            )
        return len(classes) - 1 if positive is None else positive

    def check(self, classes: int) -> None:
        named = self.threshold is None if self.positive is None else 0 <= self.positive < classes
        numbers = all(0 <= n < math.inf for n in (*self.weights, self.threshold or 0))
        if not named or not numbers or len(self.weights) not in (0, classes):
            raise Corrupt("this model has an impossible threshold")


def tuned(
    objective: str,
    classes: Sequence[str],
    shares: Sequence[float],
    score: Callable[[Decision], float],
) -> Decision:
    """Return the decision that does best by `score`, which gives the objective on held-out rows.

    With more than two classes and no one of them named, each class is weighed by a power of its
    share of the training rows: a weight of its own would overfit.
    """
    measure, colon, name = objective.partition(":")
    plain = Decision(classes.index(name) if colon and name in classes else None)
    if measure not in _TUNED or len(classes) < 2:
        return plain
    if plain.positive is None and len(classes) > 2:
        inverse = np.array([max(shares) / share if share else 1.0 for share in shares])
        steps = _POWERS
        candidates = [replace(plain, weights=tuple((inverse**p).tolist())) for p in steps]
    else:
        steps = _LOGITS
        positive = 1 if plain.positive is None else plain.positive
        candidates = [Decision(positive, _rounded(1 / (1 + math.exp(-x)))) for x in steps]
    scores = np.nan_to_num(list(map(score, candidates)))
    smoothed = gaussian_filter1d(scores, _SMOOTHING, mode="nearest")
    best = int(np.argmax(smoothed - 1e-9 * np.abs(steps)))
    return candidates[best] if scores[best] > score(plain) else plain


def _rounded(probability: float) -> float:
    """Keep three digits of its distance from the nearer end, so that a person can type it."""
    return round(probability, 2 - math.floor(math.log10(min(probability, 1 - probability))))
