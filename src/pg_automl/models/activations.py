"""Elementwise activations by name: torch's own, and ten more, most with trainable parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pg_automl.common.errors import InvalidParameter, choose, shown
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.bessel import bessel


class Formula(nn.Module):
    """`function(x, **parameters)`, where each parameter is one trainable number.

    The parameters broadcast against x, so a cohort can pass one value per member.
    """

    def __init__(self, function: Callable[..., Tensor], **initial: float) -> None:
        super().__init__()
        self.function = function
        for name, value in initial.items():
            self.register_parameter(name, nn.Parameter(torch.tensor(value)))

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, **dict(self.named_parameters()))

    def extra_repr(self) -> str:
        return self.function.__name__


class RReLU(nn.RReLU):
    """Predicts through the leaky ReLU that it then equals, since only that exports to ONNX."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return super().forward(x)
        return nn.functional.leaky_relu(x, (self.lower + self.upper) / 2)


def softexp(x: Tensor, a: Tensor) -> Tensor:
    # Each branch gets a harmless `a` where it is not chosen: its NaN would leak into the gradient.
    negative = a < -1e-4
    positive = a > 1e-4
    low = torch.where(negative, a, -1.0)
    high = torch.where(positive, a, 1.0)
    # Both level off rather than leave the logarithm's domain or overflow.
    logarithmic = -torch.log1p((-low * (x + low)).clamp(min=1e-4 - 1)) / low
    exponential = torch.expm1((high * x).clamp(max=30)) / high + high
    # Both branches have this expansion in `a`, which is what lets `a` move away from zero.
    linear = x + a * (1 + x.square() / 2)
    return torch.where(negative, logarithmic, torch.where(positive, exponential, linear))


def pbessel(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    j0, j1 = bessel(b * x)
    return a * j0 + (1 - a) * j1


def bmu(x: Tensor) -> Tensor:
    inside = x.clamp(-1, 1)
    middle = 0.3130353 - 2.0261193 * 2 / (inside.exp() + (-inside).exp())
    return torch.where(x <= -1, 1 / x.clamp(max=-0.5), torch.where(x >= 1, x - 2, middle))


def leaky_prequ(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a * x.relu().square() + b * x


def isru(x: Tensor, a: Tensor) -> Tensor:
    return x * torch.rsqrt(1 + a.abs() * x.square())  # training may carry `a` past zero


def isrlu(x: Tensor, a: Tensor) -> Tensor:
    return x * torch.rsqrt(1 + a.abs() * x.clamp(max=0).square())


def sinusoid(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a * torch.sin(b * x)


def modulo(x: Tensor, a: Tensor) -> Tensor:
    return x - a * torch.floor(x / a)


def triwave(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    phase = x / b - 0.25  # rises through the origin, like a sine
    return a * (4 * (phase - phase.floor() - 0.5).abs() - 1)


def gaussian(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return a * torch.exp(-0.5 * (x / b).square())


_FORMULAS: dict[Callable[..., Tensor], dict[str, float]] = {
    softexp: {"a": 0.0},
    pbessel: {"a": 0.5, "b": 1.0},
    bmu: {},
    leaky_prequ: {"a": 0.05, "b": 1.0},
    isru: {"a": 1.0},
    isrlu: {"a": 1.0},
    sinusoid: {"a": 1.0, "b": 1.0},
    modulo: {"a": 1.0},
    triwave: {"a": 1.0, "b": 4.0},
    gaussian: {"a": 1.0, "b": 1.0},
}
_TORCH = (
    nn.CELU,
    nn.ELU,
    nn.GELU,
    nn.Hardshrink,
    nn.Hardsigmoid,
    nn.Hardswish,
    nn.Hardtanh,
    nn.Identity,
    nn.LeakyReLU,
    nn.LogSigmoid,
    nn.Mish,
    nn.PReLU,
    nn.ReLU,
    nn.ReLU6,
    RReLU,
    nn.SELU,
    nn.Sigmoid,
    nn.SiLU,
    nn.Softplus,
    nn.Softshrink,
    nn.Softsign,
    nn.Tanh,
    nn.Tanhshrink,
)
_NOT_ELEMENTWISE = ("glu", "logsoftmax", "softmax", "softmax2d", "softmin")
"""These are torch's too, but mix a layer's units, so they are refused by name."""

_MAKERS: dict[str, Callable[[], nn.Module]] = {
    **{kind.__name__.lower(): kind for kind in _TORCH},
    "threshold": functools.partial(nn.Threshold, 1.0, 0.0),  # torch has no defaults; Keras's
    **{
        function.__name__: functools.partial(Formula, function, **initial)
        for function, initial in _FORMULAS.items()
    },
}
ACTIVATIONS = tuple(sorted(_MAKERS))
_WITHOUT_UNDERSCORES = {name.replace("_", ""): name for name in ACTIVATIONS}


def activation(name: str) -> nn.Module:
    """Return a new module, with trainable parameters of its own if it has any."""
    return _MAKERS[_canonical(name)]()


def activation_parameter(default: str) -> Parameter:
    """Return a model key whose value names an activation."""
    return Parameter(str, _canonical(default), choices=ACTIVATIONS, convert=_canonical)


def _canonical(name: object) -> str:
    folded = str(name).lower().replace("_", "")
    if folded in _NOT_ELEMENTWISE:
        raise InvalidParameter(
            f"activation {shown(name)} does not work element by element",
            'Choose one that does, such as "relu". Class outputs get their softmax anyway.',
        )
    return _WITHOUT_UNDERSCORES.get(folded) or choose("activation", name, ACTIVATIONS)
