"""Anchors that are not training rows.

A kernel regression on the rows themselves stores them, and its coefficients then give back their
targets. So it is solved once on the rows, and again on a reduced set of made-up points (Burges,
"Simplified support vector decision rules", 1996), which is all that is stored. These points
depend on the rows only through sums over them all, so knowing the seed gives no row back.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN

_MOST_AXES = 64
"""More principal axes gained nothing on the suite."""
_ROWS_PER_AXIS = 5
"""With an axis for each row, the anchors would span the rows."""
_STEP = 0.25
"""The distance of a gradient's anchor from the centre, where a typical row's is 1. So near, the
difference of their kernels is almost linear."""
_SPREAD = 0.75
"""The spread of the drawn anchors, where the rows' is 1. Wider draws fall where no rows are."""


def synthetic_anchors(rows: Tensor, relevance: Tensor, coefficients: Tensor, count: int) -> Tensor:
    """Return `count` points that can stand in for `rows`, the anchors of `coefficients`.

    The centre, and a step from it along each output's gradient, carry the linear part of the
    regression. Draws from a Gaussian on the rows' leading principal axes carry its curvature.
    """
    scale = relevance.sqrt().clamp(min=torch.finfo().tiny)
    points = rows.float() * scale
    centre = points.mean(0)
    points -= centre
    squares = points.square().sum(1)
    gradients = (coefficients * (-squares).exp()[:, None]).T @ points
    steps = functional.normalize(gradients, dim=1) * _STEP * squares.mean().sqrt()
    linear = torch.cat([torch.zeros_like(steps[:1]), steps])[:count]
    return (torch.cat([linear, _drawn_like(points, count - len(linear))]) + centre) / scale


def _drawn_like(points: Tensor, count: int) -> Tensor:
    """Draw from a Gaussian of low rank with about the mean and the covariance of `points`."""
    # Covariances with a flag or an outlier that only one row has would be that row's features.
    rank = min(FEWEST_ROWS_IN_A_MEAN, (len(points) + 1) // 2)
    low = points.topk(rank, dim=0, largest=False).values[-1]
    high = points.topk(rank, dim=0).values[-1]
    winsorised = points.clamp(low, high)
    mean = winsorised.mean(0)
    axis_count = min(_MOST_AXES, max(len(points) // _ROWS_PER_AXIS, 1), points.shape[1])
    _, singular_values, axes = torch.svd_lowrank(winsorised.sub_(mean), axis_count)
    deviations = _SPREAD * singular_values / len(points) ** 0.5
    return mean + torch.randn(count, axis_count) * deviations @ axes.T
