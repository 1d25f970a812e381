"""The likelihood of lifetimes, some of which are only known to exceed a time.

A member gives two outputs for a row: the location and the log spread of a logistic distribution.
That distribution is of the time's *score*, the log odds that any training row has had its event by
then (`data/targets/time_scale.py`). So outputs of zero are the Kaplan-Meier curve, and this is a
proportional-odds model whose spread may differ between rows.

An event is known to lie between two of its head's `edges`. That takes tied times, and keeps the
likelihood below one however small the spread.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

BEYOND = 1e4
"""Stands for an infinite score, whose gradient would be NaN."""
LOG_SPREADS = (-5.0, 3.0)
"""From much narrower than the gap between two edges, to much wider than all of them."""
_LEAST_CURVATURE = 1e-3
"""Far in a tail the true curvature vanishes, and Newton's step would have no bound."""


def spread_of(log_spread: Tensor) -> Tensor:
    return log_spread.clamp(*LOG_SPREADS).exp()


class ScoreRanges(NamedTuple):
    """For each row, the scores between which its event is known to lie."""

    low: Tensor
    high: Tensor

    @staticmethod
    def of(targets: Tensor, edges: Sequence[float]) -> ScoreRanges:
        """`targets` are a `Batch`'s: each row's score, and whether its event was seen."""
        scores = targets[:, 0].clamp(-BEYOND / 2, BEYOND / 2)
        seen = targets[:, 1] > 0
        bounds = _bounds(tuple(edges), scores.dtype, scores.device)
        above = torch.bucketize(scores, bounds)
        return ScoreRanges(bounds[above - 1].where(seen, scores), bounds[above].where(seen, BEYOND))

    def losses(self, location: Tensor, spread: Tensor) -> Tensor:
        """Return each row's negative log likelihood."""
        width = (self.high - self.low) / spread
        below = functional.softplus((self.low - location) / spread)
        above = functional.softplus((location - self.high) / spread)
        return below + above - (-(-width).expm1()).log()

    def derivatives(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes of `losses` in the two outputs, and Gauss-Newton curvatures.

        All three are (2, rows).
        """
        spread = spread_of(outputs[1])
        low = (self.low - outputs[0]) / spread
        high = (self.high - outputs[0]) / spread
        width = (self.high - self.low) / spread
        earlier = low.sigmoid()
        later = (-high).sigmoid()
        at_low = earlier * (1 - earlier)
        at_high = later * (1 - later)
        narrowness = width / width.expm1()
        slopes = [(later - earlier) / spread, high * later - low * earlier + narrowness]
        curvatures = [
            (at_low + at_high).clamp_min(_LEAST_CURVATURE) / spread.square(),
            (low.square() * at_low + high.square() * at_high + narrowness).clamp_min(
                _LEAST_CURVATURE
            ),
        ]
        return torch.stack(slopes), torch.stack(curvatures)


@functools.lru_cache(maxsize=64)
def _bounds(edges: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the edges between the infinities. A step that copied them would wait for a GPU."""
    return torch.tensor([-BEYOND, *edges, BEYOND], dtype=dtype, device=device)
