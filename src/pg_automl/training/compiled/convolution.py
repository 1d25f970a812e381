"""The classic signal network's convolution, by the kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from pg_automl.training.kernel.convolution import convolve, convolve_backwards

_SHORTEST_HOP = 16
"""A processor's widest vector holds so many values."""


def compiled_convolution(conv: nn.Conv1d) -> Callable[[Tensor], Tensor]:
    """Return `conv` on (channels, steps), in float32 on the CPU."""
    channels, _, kernel = conv.weight.shape
    # For each value, the transforms cost as the hop, and the mixing as channels × kernel / hop.
    hop = max(2 ** round(math.log2(channels * kernel) / 2), _SHORTEST_HOP)
    partitions = math.ceil((kernel - 1) / hop) + 1
    # An input block reaches an output block through the weights within a hop of their distance.
    weights = functional.pad(conv.weight, (hop, partitions * hop - kernel)).unfold(2, 2 * hop, hop)
    real, imag = torch.view_as_real(torch.fft.rfft(weights)).permute(4, 3, 1, 2, 0)
    # A correlation is a product with the conjugate, which is written out as real matrices.
    reverse = torch.cat([torch.cat([real, -imag], 3), torch.cat([imag, real], 3)], 1)
    response = reverse.detach().transpose(1, 3).flatten(2).contiguous().numpy()
    reverse = reverse.flatten(2).contiguous()
    assert conv.bias is not None
    bias = conv.bias[:, None]
    return lambda x: _Convolution.apply(x, reverse, response, kernel) + bias


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, reverse: Tensor, response: np.ndarray, kernel: int) -> Tensor:
        channels, steps = x.shape
        frequencies, parts, columns = response.shape
        hop = frequencies - 1
        blocks = math.ceil((steps - kernel + 1) / hop) + columns // parts - 1
        spectra = np.empty((frequencies, parts, blocks), np.float32)
        y = np.empty((channels, steps - kernel + 1), np.float32)
        transform, inverse = _transforms(hop)
        convolve(_array(x), transform, response, inverse, spectra, y)
        ctx.saved = _array(reverse), spectra, x.shape
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        reverse, spectra, shape = ctx.saved
        transform, inverse = _transforms(len(spectra) - 1)
        slopes = np.empty(shape, np.float32), np.empty_like(reverse)
        convolve_backwards(_array(gradient), transform, reverse, inverse, spectra, *slopes)
        return torch.from_numpy(slopes[0]), torch.from_numpy(slopes[1]), None, None


@functools.cache
def _transforms(hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two Fourier matrices, (2 × frequencies, hop), with real and imaginary rows in turn.

    The first transforms a block that is followed by as many zeros. The second is the inverse
    transform's later half, which is the half that does not wrap around.
    """
    transform = np.fft.rfft(np.eye(hop), 2 * hop).view(np.float64).T
    inverse = np.fft.irfft(np.eye(2 * hop + 2).view(np.complex128))[:, hop:]
    return np.ascontiguousarray(transform, np.float32), np.ascontiguousarray(inverse, np.float32)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
