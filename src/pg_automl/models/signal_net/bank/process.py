"""A Gaussian process over views, fitted without a training loop.

Two rows are alike as exp(-Σ relevance × distance), summed over the views. The relevances maximise
the marginal likelihood, which needs no held-out rows; the predictor is then ridge regression on
the likeness to some of the rows, the anchors. The long functions are generators, so that a segment
can do other work in between.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_STEPS = 25
_LEAST_NOISE = 1e-3
_START_RATE = 0.5


@dataclass(frozen=True)
class Solution:
    coefficients: Tensor
    """(anchors, outputs)."""
    intercept: Tensor
    left_out: Tensor
    """(rows, outputs): what each row would get from a fit to the others."""


def distances(features: Tensor, others: Tensor, weights: Tensor) -> Tensor:
    """(rows, others): squared differences, weighted by feature and summed."""
    own, theirs = features.square() @ weights, others.square() @ weights
    return (own[:, None] + theirs - 2 * (features * weights) @ others.T).relu()


def relevances(
    apart: Tensor, targets: Tensor, prior: Tensor, freedom: float
) -> Generator[None, None, tuple[Tensor, float]]:
    """The relevance of each view, and the noise, for distances `apart` (views, rows, rows).

    `prior` is each view's expected share, and `freedom` the variance of its logarithm.
    """
    targets = targets - targets.mean(0)
    shift = torch.zeros(len(apart), requires_grad=True)
    rate = torch.tensor(math.log(_START_RATE), requires_grad=True)
    noise = torch.tensor(-3.0, requires_grad=True)
    optimizer = torch.optim.Adam([shift, rate, noise], lr=0.3, betas=(0.7, 0.9))
    identity = torch.eye(len(targets))

    def relevance() -> Tensor:
        return rate.exp() * (prior.log() + shift).softmax(0)

    for _ in range(_STEPS if targets.any() else 0):
        yield
        with torch.enable_grad():
            likeness = (-torch.tensordot(relevance(), apart, 1)).exp()
            covariance = likeness / rate.exp() + 1 + (noise.exp() + _LEAST_NOISE) * identity
            factor, failed = torch.linalg.cholesky_ex(covariance.detach())
            if failed:
                break
            # The likelihood's gradient in the covariance, with the overall scale at its best.
            precision = torch.cholesky_inverse(factor)
            solved = precision @ targets
            slope = precision - solved @ solved.T * (len(targets) / (targets * solved).sum())
            penalty = shift.square().sum() / freedom + 0.2 * (rate - math.log(_START_RATE)) ** 2
            optimizer.zero_grad()
            ((slope * covariance).sum() + penalty).backward()
            optimizer.step()
    return relevance().detach(), float((noise.detach().exp() + _LEAST_NOISE) * rate.detach().exp())


def ridge(
    likeness: Tensor, among: Tensor, targets: Tensor, weights: Tensor, noise: float
) -> Generator[None, None, Solution]:
    """Regress on `likeness` (rows, anchors); `among` is that of the anchors to each other.

    With every row an anchor this is the process's own mean, and with fewer Nyström's estimate.
    """
    likeness, among, targets, weights = (x.double() for x in (likeness, among, targets, weights))
    jitter = 1e-4 * torch.eye(len(among))
    root = torch.linalg.cholesky(among + jitter)
    basis = torch.linalg.solve_triangular(root.T, likeness, upper=True, left=False)
    yield
    centre, mean = weights @ basis / weights.sum(), weights @ targets / weights.sum()
    basis -= centre
    gram = basis.T @ (basis * weights[:, None]) + noise * torch.eye(len(among))
    yield
    solved = torch.cholesky_solve(basis.T * weights, torch.linalg.cholesky(gram))
    yield
    slopes = solved @ (targets - mean)
    unexplained = targets - mean - basis @ slopes
    leverage = basis.mul_(solved.T).sum(1) + weights / weights.sum()
    residual = unexplained / (1 - leverage).clamp(min=1e-9)[:, None]
    coefficients = torch.linalg.solve_triangular(root.T, slopes, upper=True)
    return Solution(
        coefficients.float(), (mean - centre @ slopes).float(), (targets - residual).float()
    )


def sharpness(scores: Tensor, classes: Tensor, weights: Tensor) -> float:
    """The factor that turns left-out scores into calibrated logits."""
    factors = torch.logspace(0, 2, 41).tolist()
    # Without smoothing, rows that are all told apart would ask for certainty.
    smoothing = 1 / (len(classes) + 2)

    def loss(factor: float) -> float:
        losses = functional.cross_entropy(
            scores * factor, classes, reduction="none", label_smoothing=smoothing
        )
        return float(losses @ weights)

    return min(factors, key=loss)
