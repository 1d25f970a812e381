"""Layers over a padded batch, (rows, steps, width), that never let the padding count."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pg_automl.models import whole_batch
from pg_automl.models.activations import activation
from pg_automl.models.family import Params
from pg_automl.models.signal_net.inputs import grouped

_FEWEST_ROWS = 4
"""The statistics of fewer rows than this would erase what tells rows apart."""
_MOMENTUM = 0.1
"""As in torch's batch norm."""


class BatchNorm(nn.Module):
    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        mean = self.mean
        variance = self.variance
        if self.training and whole_batch.rows(len(x)) >= _FEWEST_ROWS:
            values = x.flatten(0, -2).to(mean.dtype)
            counted = (
                values.new_ones(len(values)) if mask is None else mask.flatten().to(mean.dtype)
            )
            shares = counted / whole_batch.summed(counted.sum())
            mean = whole_batch.summed(shares @ values)
            variance = whole_batch.summed(shares @ (values - mean).square())
            # A plain mean at first, so that a trial is scored fairly after a few steps.
            momentum = self.batches.add_(1).reciprocal().clamp(min=_MOMENTUM)
            self.mean.lerp_(mean.detach().to(momentum.dtype), momentum)
            self.variance.lerp_(variance.detach().to(momentum.dtype), momentum)
        scale = self.weight * (variance + 1e-5).rsqrt()
        return torch.addcmul(self.bias - mean * scale, x, scale)


class Stage(nn.Module):
    """A convolution that leaves ceil(steps / stride) steps, so never none.

    It is a matrix product because torch's own sets itself up anew for every length.
    """

    def __init__(self, before: int, width: int, params: Params) -> None:
        super().__init__()
        self.kernel = params["conv_kernel_size"]
        self.stride = params["conv_stride"]
        self.conv = nn.Linear(self.kernel * before, width)
        self.norm = BatchNorm(width) if params["conv_norm"] else None
        self.act = activation(params["conv_act"])

    def convolve(self, x: Tensor) -> Tensor:
        steps = (x.shape[1] + self.stride - 1) // self.stride
        spanned = math.ceil(self.kernel / self.stride)
        filled = functional.pad(x, (0, 0, (self.kernel - 1) // 2, spanned * self.stride))
        groups = grouped(filled, self.stride).flatten(2)
        windows = torch.cat([groups.narrow(1, first, steps) for first in range(spanned)], dim=2)
        if self.kernel % self.stride:
            windows = windows[..., : self.conv.in_features]
        convolved: Tensor = self.conv(windows)
        return convolved

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """`x` is zero past each row's end, and `mask` marks the output's steps."""
        x = self.convolve(x)
        activated: Tensor = self.act(x if self.norm is None else self.norm(x, mask))
        return activated * mask


def mean_and_peak(x: Tensor, mask: Tensor) -> Tensor:
    """Over the steps that `mask` marks, side by side; zero if none. `x` is zero at the others."""
    count = mask.sum(-2)
    lowered = x + (mask - 1) * (torch.finfo(x.dtype).max / 2)
    return torch.cat([x.sum(-2) / count.clamp(min=1), lowered.max(-2).values * (count > 0)], dim=-1)
