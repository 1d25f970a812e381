"""Gaussian process regression, fitted without a training loop.

The kernel of two rows is exp(-Σ relevance × squared distance), summed over views: groups of
features. The relevances maximise the marginal likelihood, which needs no held-out rows. The
predictor is then ridge regression on the kernel with some points, the anchors. The long functions
are generators, so that a segment can do other work in between.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

_LIKELIHOOD_STEPS = 25
"""Adam's steps are long, and the likelihood is flat near its peak."""
_LEAST_NOISE = 1e-3
"""Keeps the covariance invertible in float32."""
_START_RATE = 0.5
"""The sum of the relevances, a priori. Two typical rows then have a kernel of 0.6."""
_JITTER = 1e-4
"""Keeps the anchors' kernel matrix invertible where some of them coincide."""


@dataclass(frozen=True)
class Solution:
    coefficients: Tensor
    """(anchors, outputs)."""
    intercept: Tensor
    left_out: Tensor
    """(rows, outputs): what each row would get from a fit to the others."""


def distances(features: Tensor, others: Tensor, weights: Tensor) -> Tensor:
    """Return (rows, others): the squared differences, weighted by feature and summed."""
    own = features.square() @ weights
    theirs = others.square() @ weights
    return (own[:, None] + theirs - 2 * (features * weights) @ others.T).relu()


def kernel(features: Tensor, others: Tensor, weights: Tensor) -> Tensor:
    """Return (rows, others): the Gaussian kernel, with a weight for each feature."""
    return (-distances(features, others, weights)).exp()


def relevances(
    view_distances: Tensor, targets: Tensor, prior: Tensor, prior_variance: float
) -> Generator[None, None, tuple[Tensor, float]]:
    """Return the relevance of each view, and the noise, from distances (views, rows, rows).

    `prior` is each view's expected share, and `prior_variance` the variance of its logarithm.
    """
    targets = targets - targets.mean(0)
    shift = torch.zeros(len(view_distances), requires_grad=True)
    log_rate = torch.tensor(math.log(_START_RATE), requires_grad=True)
    log_noise = torch.tensor(-3.0, requires_grad=True)
    optimizer = torch.optim.Adam([shift, log_rate, log_noise], lr=0.3, betas=(0.7, 0.9))
    identity = torch.eye(len(targets))

    def relevance() -> Tensor:
        return log_rate.exp() * (prior.log() + shift).softmax(0)

    for _ in range(_LIKELIHOOD_STEPS if targets.any() else 0):
        yield
        with torch.enable_grad():
            gram = (-torch.tensordot(relevance(), view_distances, 1)).exp()
            covariance = gram / log_rate.exp() + 1 + (log_noise.exp() + _LEAST_NOISE) * identity
            factor, failed = torch.linalg.cholesky_ex(covariance.detach())
            if failed:
                break
            # The likelihood's gradient in the covariance, with the overall scale at its best.
            precision = torch.cholesky_inverse(factor)
            solved = precision @ targets
            gradient = precision - solved @ solved.T * (len(targets) / (targets * solved).sum())
            penalty = shift.square().sum() / prior_variance
            penalty = penalty + 0.2 * (log_rate - math.log(_START_RATE)) ** 2
            optimizer.zero_grad()
            ((gradient * covariance).sum() + penalty).backward()
            optimizer.step()
    noise = (log_noise.detach().exp() + _LEAST_NOISE) * log_rate.detach().exp()
    return relevance().detach(), float(noise)


def ridge(
    cross: Tensor, among: Tensor, targets: Tensor, weights: Tensor, noise: float
) -> Generator[None, None, Solution]:
    """Regress on the kernel `cross` (rows, anchors). `among` is that of the anchors to each other.

    With every row an anchor this is the process's own mean, and otherwise Nyström's estimate.
    """
    targets = targets.double()
    weights = weights.double()
    root = torch.linalg.cholesky(among.double() + _JITTER * torch.eye(len(among)))
    basis = torch.linalg.solve_triangular(root.T, cross.double(), upper=True, left=False)
    yield
    centre = weights @ basis / weights.sum()
    mean = weights @ targets / weights.sum()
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


def logit_scale(scores: Tensor, classes: Tensor, weights: Tensor) -> float:
    """Return the factor that turns left-out scores into calibrated logits."""
    factors = torch.logspace(0, 2, 41).tolist()
    # Without smoothing, rows that are all told apart would ask for certainty.
    smoothing = 1 / (len(classes) + 2)

    def loss(factor: float) -> float:
        losses = functional.cross_entropy(
            scores * factor, classes, reduction="none", label_smoothing=smoothing
        )
        return float(losses @ weights)

    return min(factors, key=loss)
