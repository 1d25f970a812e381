"""The losses that trees are boosted on. Scores and targets are (outputs, rows)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import logit

from pg_automl.models.lifetimes import ScoreRanges, spread_of
from pg_automl.scoring.losses import head_weights
from pg_automl.scoring.postprocessor import HeadPostprocessor
from pg_automl.training.trees.rows import Labels

Heads = Sequence[HeadPostprocessor]

_TINY = 1e-7
"""About the precision of float32. It keeps divisors and logarithms finite."""
_LARGEST_EXPONENT = 30.0
"""Its exponential, and the square of that, still fit in float32."""


class Objective(ABC):
    """`weights` are (outputs, rows) or (1, rows), and zero where a target is missing."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray) -> None:
        self.targets = targets
        self.weights = weights

    def start(self) -> np.ndarray:
        """Return (outputs,): about the best constant scores."""
        weights = self.weights.astype(np.float64)
        return self._score((self.targets * weights).sum(1) / weights.sum(1).clip(_TINY))

    def derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's slope and curvature."""
        slopes, curvatures = self._derivatives(scores)
        return slopes * self.weights, curvatures * self.weights

    def loss(self, scores: np.ndarray) -> float:
        return float((self._losses(scores.astype(np.float64)) * self.weights).mean())

    def _score(self, means: np.ndarray) -> np.ndarray:
        return means

    @abstractmethod
    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    @abstractmethod
    def _losses(self, scores: np.ndarray) -> np.ndarray: ...


class Squared(Objective):
    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return scores - self.targets, np.ones_like(scores)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        return np.square(scores - self.targets)


class Huber(Objective):
    """By reweighted least squares: a far row counts for less, as its true curvature is zero."""

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - self.targets
        sizes = np.abs(errors)
        delta = self._delta(sizes)
        shares = delta / np.maximum(sizes, delta)
        return errors * shares, shares

    def _delta(self, sizes: np.ndarray) -> np.ndarray:
        """Return the error beyond which the loss is linear."""
        return np.ones(1, np.float32)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        sizes = np.abs(scores - self.targets)
        return np.where(sizes < 1, sizes**2 / 2, sizes - 0.5)


class Absolute(Huber):
    """Huber's loss with a delta that shrinks with the errors."""

    def _delta(self, sizes: np.ndarray) -> np.ndarray:
        total = self.weights.sum(1, keepdims=True).clip(_TINY)
        return ((sizes * self.weights).sum(1, keepdims=True) / total / 4).clip(_TINY)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(scores - self.targets)


class Poisson(Objective):
    """Targets are counts. Scores become rates just as any network's outputs do."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, heads: Heads) -> None:
        super().__init__(targets, weights)
        self._heads = heads
        rates, slopes = self._rates(np.zeros((len(targets), 1)))
        self._unit = rates / slopes**2
        """Makes the first curvatures one, as they are for a squared error."""

    def _score(self, means: np.ndarray) -> np.ndarray:
        return np.zeros_like(means)

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates, slopes = self._rates(scores)
        ratios = self.targets / rates
        # Fisher's curvature, raised where the rate is too low and a full step would overshoot.
        curvatures = slopes**2 / rates * np.maximum((1 + ratios) / 2, 1)
        return (1 - ratios) * slopes * self._unit, np.maximum(curvatures * self._unit, _TINY)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        rates, _ = self._rates(scores)
        return rates - self.targets * np.log(rates)

    @torch.enable_grad()
    def _rates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rates, and their slopes in the scores."""
        outputs = torch.from_numpy(scores.T).double().requires_grad_()
        parts = zip(self._heads, outputs.split(_widths(self._heads), 1), strict=True)
        rates = torch.cat([head.own_units(part) for head, part in parts], 1)
        (slopes,) = torch.autograd.grad(rates.sum(), outputs)
        return rates.detach().numpy().T.clip(_TINY), slopes.numpy().T


class Logistic(Objective):
    def _score(self, means: np.ndarray) -> np.ndarray:
        return logit(means.clip(_TINY, 1 - _TINY))

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = 1 / (1 + _exp(-scores))
        return chances - self.targets, np.maximum(chances * (1 - chances), _TINY)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, scores) - self.targets * scores


class Multinomial(Objective):
    def _score(self, means: np.ndarray) -> np.ndarray:
        return np.log(means.clip(_TINY))

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances = _exp(scores - scores.max(0))
        chances /= chances.sum(0)
        # Friedman's factor, since all the scores move at once.
        factor = len(scores) / (len(scores) - 1)
        return chances - self.targets, np.maximum(factor * chances * (1 - chances), _TINY)

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        shifted = scores - scores.max(0)
        return self.targets * (np.log(np.exp(shifted).sum(0)) - shifted)


class Censored(Objective):
    """The likelihood of lifetimes. One tree of a round moves the location, and one the spread."""

    def __init__(self, targets: np.ndarray, weights: np.ndarray, edges: Sequence[float]) -> None:
        super().__init__(targets, weights)
        self._ranges = ScoreRanges.of(torch.from_numpy(targets.T), edges)

    def _score(self, means: np.ndarray) -> np.ndarray:
        return np.zeros_like(means)

    def _derivatives(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, curvatures = self._ranges.derivatives(torch.from_numpy(scores))
        return slopes.numpy(), curvatures.numpy()

    def _losses(self, scores: np.ndarray) -> np.ndarray:
        location, log_spread = torch.from_numpy(scores)
        return self._ranges.losses(location, spread_of(log_spread)).numpy()


_DISTANCES: dict[str, type[Squared | Huber | Absolute]] = {
    "mse": Squared,
    "huber": Huber,
    "mae": Absolute,
}


def objective_of(heads: Heads, labels: Labels, settings: Mapping[str, Any]) -> Objective:
    """Return the objective of the loss that `heads` name.

    Two classes have one score, the second's log odds.
    """
    first = heads[0]
    smoothing = settings["label_smoothing"]
    shares = head_weights(settings["loss_weights"], [head.head for head in heads])
    if first.head.kind == "lifetime":
        return Censored(labels.values, labels.weights[None], first.head.edges)
    if first.head.kind == "class":
        count = first.head.width
        chances = labels.values == np.arange(count == 2, count)[:, None]
        chances = chances * np.float32(1 - smoothing) + np.float32(smoothing / count)
        weights = labels.weights * (labels.values >= 0)
        return (Logistic if count == 2 else Multinomial)(chances, weights)
    shares_by_output = np.repeat(np.array(shares, np.float32), _widths(heads))[:, None]
    weights = shares_by_output * labels.weights * ~np.isnan(labels.values)
    targets = np.nan_to_num(labels.values)
    if first.loss in _DISTANCES:
        return _DISTANCES[first.loss](targets, weights)
    parts = zip(heads, torch.from_numpy(targets.T).split(_widths(heads), 1), strict=True)
    targets = torch.cat([head.scaler.undo(part) for head, part in parts], 1).numpy().T
    if first.loss == "poisson":
        return Poisson(targets, weights, heads)
    return Logistic(targets + smoothing * (0.5 - targets), weights)


def _widths(heads: Heads) -> list[int]:
    return [head.head.width for head in heads]


def _exp(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT))
