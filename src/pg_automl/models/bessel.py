"""Bessel functions of the first kind that can be differentiated and exported."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Abramowitz and Stegun, 9.4.1 to 9.4.6, for J0 and J1; lowest power first. The error is below 1e-7.
_NEAR = (
    (1.0, -2.2499997, 1.2656208, -0.3163866, 0.0444479, -0.0039444, 0.00021),
    (0.5, -0.56249985, 0.21093573, -0.03954289, 0.00443319, -0.00031761, 0.00001109),
)
_MODULUS = (
    (0.79788456, -0.00000077, -0.0055274, -0.00009512, 0.00137237, -0.00072805, 0.00014476),
    (0.79788456, 0.00000156, 0.01659667, 0.00017105, -0.00249511, 0.00113653, -0.00020033),
)
_PHASE = (
    (-0.78539816, -0.04166397, -0.00003954, 0.00262573, -0.00054125, -0.00029333, 0.00013558),
    (-2.35619449, 0.12499612, 0.0000565, -0.00637879, 0.00074348, 0.00079824, -0.00029166),
)


def bessel(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return J0(x) and J1(x)."""
    if torch.compiler.is_exporting() or torch.jit.is_tracing():
        return _approximate(0, x), _approximate(1, x)  # ONNX has no Bessel operator
    # torch has no half-precision kernels for them.
    j0, j1 = _Bessel.apply(x.to(torch.promote_types(x.dtype, torch.float32)))
    return j0.to(x.dtype), j1.to(x.dtype)


class _Bessel(torch.autograd.Function):
    """torch's own functions pass no gradient."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        j0 = torch.special.bessel_j0(x)
        j1 = torch.special.bessel_j1(x)
        context.save_for_backward(x, j0, j1)
        return j0, j1

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        x, j0, j1 = context.saved_tensors
        tiny = x.abs() < 1e-8
        j1_over_x = torch.where(tiny, 0.5, j1 / x.masked_fill(tiny, 1))
        return gradients[1] * (j0 - j1_over_x) - gradients[0] * j1


def _approximate(order: int, x: Tensor) -> Tensor:
    size = x.abs()
    near = _polynomial(_NEAR[order], (x / 3).square())
    far = size.clamp(min=3)
    wave = torch.cos(far + _polynomial(_PHASE[order], 3 / far))
    wave = wave * _polynomial(_MODULUS[order], 3 / far) / far.sqrt()
    if order == 1:
        near = near * x
        wave = wave * x.sign()
    return torch.where(size < 3, near, wave)


def _polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]
