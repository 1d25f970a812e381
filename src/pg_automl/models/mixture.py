"""A mixture of Gaussians that follows a changing set of points."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

_RIDGE = 1e-3
"""Added to each covariance, as a share of the points' overall variance."""
_STARTS = 4
"""A clustering depends on where it starts, so the best of a few is kept."""
_ROUNDS = 20
"""Enough for a start, which training then refines."""


class Mixture(nn.Module):
    """Full covariances, fitted by stepwise expectation-maximisation (Cappé and Moulines, 2009).

    Gradient steps would move the components far more slowly than they move the points.
    """

    shares: Tensor
    means: Tensor
    covariances: Tensor
    whiteners: Tensor
    """The inverses of the covariances' Cholesky factors, kept so that predicting needs none."""

    def __init__(self, components: int, size: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.full((components,), 1 / components))
        self.register_buffer("means", torch.randn(components, size))
        self.register_buffer("covariances", torch.eye(size).repeat(components, 1, 1))
        self.register_buffer("whiteners", torch.eye(size).repeat(components, 1, 1))

    def forward(self, points: Tensor) -> Tensor:
        """Return (points, components): the log of each component's share times its density."""
        white = (points - self.means[:, None]) @ self.whiteners.mT
        size = self.means.shape[1]
        diagonals = self.whiteners.flatten(1)[:, :: size + 1]
        scale = self.shares.log() + diagonals.log().sum(1) - size / 2 * math.log(2 * math.pi)
        return scale - white.square().sum(2).T / 2

    def sample(self, count: int) -> Tensor:
        chosen = torch.multinomial(self.shares.nan_to_num(1), count, replacement=True)
        noise = torch.randn(count, self.means.shape[1], 1, device=self.means.device)
        offsets = torch.linalg.solve_triangular(self.whiteners[chosen], noise, upper=False)
        return self.means[chosen] + offsets[..., 0]

    def fit(self, points: Tensor) -> None:
        """Start afresh: the likeliest of a few runs from random points."""
        runs = []
        for _ in range(_STARTS):
            seeds = points[torch.randint(len(points), self.shares.shape)]
            nearest = torch.cdist(points, seeds).argmin(1)
            self._move(points, nn.functional.one_hot(nearest, len(seeds)).to(points), 1.0)
            for _ in range(_ROUNDS):
                self.follow(points, 1.0)
            state = {name: buffer.clone() for name, buffer in self.named_buffers()}
            runs.append((self(points).logsumexp(1).mean().item(), state))
        self.load_state_dict(max(runs, key=lambda run: run[0])[1])

    @torch.no_grad()
    def follow(self, points: Tensor, rate: float) -> None:
        """Move `rate` of the way to the mixture that best explains `points`."""
        self._move(points, self(points).softmax(1), rate)

    def _move(self, points: Tensor, responsibilities: Tensor, rate: float) -> None:
        # Every component gets a sliver of every point, so that one left empty widens and returns.
        gained = rate * (responsibilities.T + 1e-4) / len(points)
        kept = (1 - rate) * self.shares
        shares = kept + gained.sum(1)
        kept = (kept / shares)[:, None]
        gained = gained / shares[:, None]
        means = kept * self.means + gained @ points
        drift = (self.means - means)[..., None]
        offsets = points - means[:, None]
        covariances = kept[..., None] * (self.covariances + drift * drift.mT)
        covariances += (gained[..., None] * offsets).mT @ offsets
        self.shares.copy_(shares / shares.sum())
        self.means.copy_(means)
        self.covariances.copy_(covariances)
        identity = torch.eye(means.shape[1], device=means.device)
        # The `_ex` form lets a diverged trial end as NaN, not as an exception.
        factors = torch.linalg.cholesky_ex(covariances + _RIDGE * self.variance() * identity).L
        self.whiteners.copy_(torch.linalg.solve_triangular(factors, identity, upper=False))

    def variance(self) -> Tensor:
        """Return the whole mixture's variance, averaged over the dimensions."""
        between = (self.means - self.shares @ self.means).square()
        return (self.shares @ (between + self.covariances.diagonal(0, 1, 2))).mean() + 1e-8
