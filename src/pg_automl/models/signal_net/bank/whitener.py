"""Puts the bank's features on the scale at which distances between rows mean most."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn

_OUTLIER = 5.0
"""Standard deviations. One far feature must not settle a distance."""
_DIRECTIONS = 16
"""The leading directions of a view that may be shrunk. Later ones are small already."""
_BLOCK_ROWS = 512
"""Rows are transformed in blocks, to spare a copy of them all."""
_FAIR_SHARE = 0.03
"""A direction with more than this share of its view's variance is shrunk towards it."""


class Whitener(nn.Module):
    """Standardises every feature, and partly whitens the first `views` blocks of `width`.

    Random filters respond much alike, so a few directions would otherwise settle every distance.
    """

    centre: Tensor
    spread: Tensor
    directions: Tensor

    def __init__(self, features: int, views: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.register_buffer("directions", torch.zeros(views, width, _DIRECTIONS))

    def fit(self, features: Tensor) -> Iterator[None]:
        """Also transforms `features`, in place: copies of them would fill a small segment."""
        self.centre.copy_(features.mean(0))
        self.spread.copy_(features.std(0, correction=0) + 1e-3)
        for rows in features.split(_BLOCK_ROWS):
            rows.copy_(self._standardised(rows))
            yield
        blocks = self._split(features)[0].cpu()
        rank = min(_DIRECTIONS, *blocks.shape[1:])
        _, singular, directions = torch.svd_lowrank(blocks, rank)
        totals = torch.stack([part.square().sum((1, 2)) for part in blocks.split(_BLOCK_ROWS, 1)])
        share = singular.square() / totals.sum(0).clamp(min=1e-12)[:, None]
        removed = 1 - (1 + share / _FAIR_SHARE).rsqrt()
        self.directions[..., :rank] = directions * removed.sqrt()[:, None]
        for rows in features.split(_BLOCK_ROWS):
            yield
            rows.copy_(self._whitened(rows))

    def forward(self, features: Tensor) -> Tensor:
        return self._whitened(self._standardised(features))

    def _standardised(self, features: Tensor) -> Tensor:
        return ((features - self.centre) / self.spread).clamp(-_OUTLIER, _OUTLIER)

    def _whitened(self, standardised: Tensor) -> Tensor:
        blocks, rest = self._split(standardised)
        blocks = blocks - blocks @ self.directions @ self.directions.mT
        # An unusual row is large in every feature, and would be far from all the others.
        blocks = blocks * (blocks.square().mean(2, keepdim=True) + 0.01).pow(-0.25)
        return torch.cat([blocks.transpose(0, 1).flatten(1), rest], dim=1)

    def _split(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the blocks as (views, rows, width), and the other features."""
        views, width, _ = self.directions.shape
        blocks = features[:, : views * width].unflatten(1, (views, width))
        return blocks.transpose(0, 1), features[:, views * width :]
