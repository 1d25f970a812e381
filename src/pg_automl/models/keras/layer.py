"""What all layers share: shapes, weights in Keras's order, and activations."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pg_automl.common.errors import InvalidParameter, NotSupported, shown, suggest
from pg_automl.common.limits import MAX_MODEL_VALUES, check_limit
from pg_automl.models.keras.initializers import initial_weight, regularizer
from pg_automl.models.keras.options import Options

Shape = tuple[int | None, ...]
"""Of one row. None is a size that the JSON leaves open."""
Function = Callable[[Tensor], Tensor]


class OpenShape(InvalidParameter):
    """A weight's size depends on one that only the data can give."""


def _hard_sigmoid_of_keras2(x: Tensor) -> Tensor:
    return (0.2 * x + 0.5).clamp(0, 1)


def _linear(x: Tensor) -> Tensor:
    return x


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


_ACTIVATIONS: dict[str, Function] = {
    "linear": _linear,
    "relu": torch.relu,
    "relu6": F.relu6,
    "leaky_relu": partial(F.leaky_relu, negative_slope=0.2),
    "elu": F.elu,
    "celu": F.celu,
    "selu": F.selu,
    "gelu": F.gelu,
    "silu": F.silu,
    "swish": F.silu,
    "mish": F.mish,
    "tanh": torch.tanh,
    "hard_tanh": F.hardtanh,
    "sigmoid": torch.sigmoid,
    "hard_sigmoid": F.hardsigmoid,
    "hard_silu": F.hardswish,
    "hard_swish": F.hardswish,
    "log_sigmoid": F.logsigmoid,
    "softmax": softmax,
    "log_softmax": partial(F.log_softmax, dim=-1),
    "softplus": F.softplus,
    "softsign": F.softsign,
    "exponential": torch.exp,
}


def activation(options: Options, key: str, default: str) -> Function:
    name = "linear" if options.is_null(key) else options.get(key, default)
    if not isinstance(name, str) or name.lower() not in _ACTIVATIONS:
        raise NotSupported(
            f"{options.owner}: {key} {shown(name)} is not supported", suggest(name, _ACTIVATIONS)
        )
    if options.keras2 and name.lower() == "hard_sigmoid":
        return _hard_sigmoid_of_keras2
    return _ACTIVATIONS[name.lower()]


class Layer(nn.Module):
    """A subclass reads its options in `__init__` or `build`, and makes its weights in `build`."""

    rank: int | None = None
    """Dimensions of one input row, where the layer needs a certain number."""
    merges = False
    """It takes several inputs."""
    masking: Literal["keeps", "uses", "drops", "refuses"] = "drops"
    """What it does with the mask of an `Embedding` with mask_zero. A user is called with `mask`."""
    activation: Function | None = None
    """Applied after `forward` by the graph, which leaves out a final softmax or sigmoid."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._weight_names: list[str] = []
        self._penalties: dict[str, tuple[float, float]] = {}

    def build(self, shape: Shape) -> None:
        """Make the weights, for the first input of the first call."""

    def output_shape(self, *shapes: Shape) -> Shape:
        """Return the shape of the outputs, or raise if the layer cannot take such inputs."""
        return shapes[0]

    def add_weight(
        self,
        name: str,
        shape: tuple[int, ...],
        initializer: str,
        *,
        option: str | None = None,
        wanted: bool = True,
        trained: bool = True,
    ) -> None:
        """Set attribute `name`, as the options `<option>_initializer` and `_regularizer` say."""
        keys = f"{option or name}_initializer", f"{option or name}_regularizer"
        if not wanted:
            self.options.ignore(*keys)
            self.register_parameter(name, None)
            return
        check_limit(f"the size of {self.options.owner}", math.prod(shape), MAX_MODEL_VALUES)
        weight = initial_weight(self.options, keys[0], initializer, shape)
        self._weight_names.append(name)
        if not trained:
            self.register_buffer(name, weight)
            return
        self.register_parameter(name, nn.Parameter(weight))
        factors = regularizer(self.options, keys[1])
        if any(factors):
            self._penalties[name] = factors

    def keras_weights(self) -> Iterator[Tensor]:
        """Return the weights in the order of Keras's `get_weights`."""
        yield from (getattr(self, name) for name in self._weight_names)
        for child in self.children():
            if isinstance(child, Layer):
                yield from child.keras_weights()

    def penalties(self) -> Iterator[Tensor]:
        for name, (l1, l2) in self._penalties.items():
            weight = getattr(self, name)
            if l1 and weight.requires_grad:
                yield l1 * weight.abs().sum()
            if l2 and weight.requires_grad:
                yield l2 * weight.square().sum()

    def size(self, shape: Shape, axis: int, built_for: int | None = None) -> int:
        """Return the size of a dimension on which weights depend."""
        size = shape[axis]
        if size is None:
            raise OpenShape(f"{self.options.owner} cannot take an input of open shape {shape}")
        if built_for not in (None, size):
            raise self.options.invalid(
                f"it is shared between inputs of {built_for} and of {size} features"
            )
        return size

    def axis(self, axis: int, shape: Shape) -> int:
        """Keras's `axis`, which counts the rows as 0, as a negative index."""
        if not 0 < abs(axis) <= len(shape):
            raise self.options.invalid(f"axis {axis} does not fit an input of shape {shape}")
        return axis if axis < 0 else axis - len(shape) - 1
