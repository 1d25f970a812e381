"""A bank of fixed random filters, and the statistics of their responses."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.models.signal_net.inputs import ROUNDING, squashed

DILATIONS = 16
"""Enough to cover every scale of a signal. The stored filters have this shape."""
_MOST_CHANNELS_MIXED = 9
"""As in MiniRocket. A mixture of more channels would blur each of them."""


def dilations(length: int, taps: int) -> list[int]:
    """From 1 to the dilation at which a filter spans `length`, in equal ratios."""
    widest = max(1.0, (length - 1) / (taps - 1))
    return [int(widest ** (step / (DILATIONS - 1))) for step in range(DILATIONS)]


class Filters(nn.Module):
    """`count` filters at each dilation. Each mixes a few channels and has a threshold."""

    weight: Tensor
    threshold: Tensor
    slope: Tensor
    typical: Tensor

    def __init__(self, count: int, taps: int, channels: int, zero_sum: bool) -> None:
        super().__init__()
        weight = torch.randn(DILATIONS, taps, channels, count)
        if zero_sum:
            weight -= weight.mean(1, keepdim=True)
        most = min(channels, _MOST_CHANNELS_MIXED)
        mixed = ((most + 1) ** torch.rand(DILATIONS, 1, 1, count)).floor()
        weight *= torch.rand(DILATIONS, 1, channels, count).argsort(2) < mixed
        self.register_buffer("weight", functional.normalize(weight.flatten(1, 2), dim=1))
        for name in ("threshold", "slope", "typical"):
            self.register_buffer(name, torch.ones(DILATIONS, 1, count))

    def calibrate(self, windows: Tensor) -> None:
        """Put each threshold at a random quantile of the responses to a sample of windows,
        (dilations, windows, taps × channels)."""
        ranked = (windows @ self.weight).sort(1).values
        last = ranked.shape[1] - 1
        rank = torch.randint(last + 1, self.threshold.shape).to(ranked.device)
        below, at, above = (
            ranked.gather(1, (rank + step * (1 + last // 50)).clamp(0, last)) for step in (-1, 0, 1)
        )
        self.threshold.copy_(at)
        # Across a hard step, rounding would decide on signals whose values repeat.
        self.slope.copy_(1 / (torch.minimum(at - below, above - at) / 8 + ROUNDING))
        self.typical.copy_(ranked.abs().median(1, keepdim=True).values + ROUNDING)

    def forward(self, windows: Tensor, moments: Tensor, wanted: Sequence[str]) -> list[Tensor]:
        """Statistics as (rows, filters), from (rows, dilations, places, taps × channels).

        share: how much of the response is above the threshold. drift, bend: whether that is late
        or early, at the ends or in the middle. size: the mean magnitude. peak: the maximum.
        """
        response = windows @ self.weight
        found = {}
        if "peak" in wanted:
            found["peak"] = squashed(response.amax(2, keepdim=True) / self.typical)
        if "size" in wanted:
            found["size"] = (moments[:1] @ response.abs() / self.typical + 0.01).log()
        side = response.sub_(self.threshold).mul_(self.slope).clamp_(-1, 1)
        share, found["drift"], found["bend"] = (moments @ side).unbind(2)
        # As log-odds, since the difference between rare and very rare tells much.
        found["share"] = ((1.02 + share) / (1.02 - share)).log()
        return [found[name].flatten(1) for name in wanted]
