"""Learnt periodic embeddings of numbers.

After Gorishniy, Rubachev and Babenko (NeurIPS 2022), in the small form of RealMLP (Holzmüller,
Grinsztajn and Steinwart, "Better by Default", NeurIPS 2024).
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

_WAVES = 8
"""The cosines of one number that each input mixes. The stored weights have this shape."""


class Periodic(nn.Module):
    """(rows, `features`): for each number, `size` mixtures of its own few cosines."""

    def __init__(self, numbers: int, size: int, frequency: float) -> None:
        super().__init__()
        self.features = numbers * size
        self.frequency = nn.Parameter(frequency * torch.randn(numbers, _WAVES, 1))
        self.phase = nn.Parameter(torch.rand(numbers, _WAVES, 1))
        self.mixture = nn.Parameter((2 * torch.rand(numbers, size, _WAVES) - 1) * _WAVES**-0.5)

    def forward(self, numbers: Tensor) -> Tensor:
        return embedded(numbers, self.frequency, self.phase, self.mixture).T


def embedded(numbers: Tensor, frequency: Tensor, phase: Tensor, mixture: Tensor) -> Tensor:
    """Return (..., features, rows), where the weights may have a leading dimension of members.

    `frequency` and `phase` are in whole turns.
    """
    angles = torch.addcmul(math.tau * phase, math.tau * frequency, numbers.T.contiguous()[:, None])
    return (mixture @ angles.cos()).flatten(-3, -2)
