"""A cohort of feed-forward networks, as batched matrix products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pg_automl.models.activations import Formula
from pg_automl.models.batch import Batch
from pg_automl.models.family import Differentiable, Stack
from pg_automl.models.mlp.network import MlpNetwork, kept

_aten = torch.ops.aten
_Derivative = Callable[[Tensor, Tensor, Tensor], Tensor]
"""The slope at an activation's input, from that at its output, its input and its output."""
DERIVATIVES: dict[str, tuple[Callable[[Tensor], Tensor], _Derivative]] = {
    "relu": (torch.relu_, lambda slope, _, y: _aten.threshold_backward.default(slope, y, 0)),
    "tanh": (torch.tanh_, lambda slope, _, y: _aten.tanh_backward.default(slope, y)),
    "silu": (nn.functional.silu, lambda slope, x, _: _aten.silu_backward.default(slope, x)),
    "gelu": (nn.functional.gelu, lambda slope, x, _: _aten.gelu_backward.default(slope, x)),
}
"""Each activation, in place where its derivative has no need of its input."""


class MlpStack(Stack):
    """One `baddbmm` a layer.

    Values are laid out (members, features, rows), so that weights and their gradients are used as
    they lie in memory, with no transposition.
    """

    batched = True

    def __init__(self, networks: Sequence[MlpNetwork], weights: Mapping[str, Tensor]) -> None:
        super().__init__(networks, weights)
        self._first = first = networks[0]
        self._layers = [
            (
                self._weights_of(f"hidden.{index}"),
                self._weights_of(f"norms.{index}"),
                function,
                self._weights_of(f"activations.{index}"),
            )
            for index, function in enumerate(first.activations)
        ]
        self._output = self._weights_of("output")
        rates = [network.dropout for network in networks]
        device = self._output["weight"].device
        self._rates = torch.tensor(rates, device=device).view(-1, 1, 1) if any(rates) else None

    def _weights_of(self, module: str) -> dict[str, Tensor]:
        names = self._first.get_submodule(module).named_parameters()
        return {name: self.weights[f"{module}.{name}"] for name, _ in names}

    def __call__(self, batch: Batch) -> Tensor:
        x = self._inputs(batch)
        for linear, norm, function, own in self._layers:
            x = torch.baddbmm(linear["bias"].unsqueeze(2), linear["weight"], x)
            if norm:
                x = nn.functional.layer_norm(x.mT, x.shape[1:2]).mT
                x = torch.addcmul(norm["bias"].unsqueeze(2), norm["weight"].unsqueeze(2), x)
            x = _activate(function, x, own) if own else function.forward(x)
            if self._rates is not None and self._first.training:
                x = x * kept(self._first.width, batch, self._rates)
        return torch.baddbmm(self._output["bias"].unsqueeze(2), self._output["weight"], x).mT

    @functools.cached_property
    def _share_inputs(self) -> bool:
        """Bins differ only between members that were initialised on different rows."""
        bins = self._first.bins
        return bins is None or all(bins.same_as(network.bins) for network in self.networks)

    def _inputs(self, batch: Batch) -> Tensor:
        first, members = self._first, len(self.networks)
        if self._share_inputs:
            x = first.fixed_inputs(batch).expand(members, -1, -1)
        else:
            x = torch.stack([network.fixed_inputs(batch) for network in self.networks])
        if first.categories is not None:
            embedded = self.weights["categories.weight"].index_select(1, self._codes(batch))
            x = torch.cat([x, embedded.view(members, len(batch), -1)], 2)
        return x.mT

    def _codes(self, batch: Batch) -> Tensor:
        assert self._first.categories is not None
        return (batch.categories + self._first.categories.offsets).flatten()


class _Linear(NamedTuple):
    weight_name: str
    bias_name: str
    weight: Tensor
    transposed: Tensor
    bias: Tensor

    @staticmethod
    def of(weights: Mapping[str, Tensor], module: str) -> _Linear:
        names = f"{module}.weight", f"{module}.bias"
        weight, bias = (weights[name].detach() for name in names)
        return _Linear(*names, weight, weight.mT, bias.unsqueeze(2))

    def write(self, gradients: Mapping[str, Tensor], slope: Tensor, inputs: Tensor) -> None:
        torch.bmm(slope, inputs.mT, out=gradients[self.weight_name])
        torch.sum(slope, 2, out=gradients[self.bias_name])


class PlainMlpStack(MlpStack, Differentiable):
    """With no norm, and an activation in `DERIVATIVES`."""

    def __init__(self, networks: Sequence[MlpNetwork], weights: Mapping[str, Tensor]) -> None:
        super().__init__(networks, weights)
        self._activation, self._derivative = DERIVATIVES[self._first.activation]
        self._hidden = [
            _Linear.of(weights, f"hidden.{index}") for index in range(len(self._layers))
        ]
        self._last = _Linear.of(weights, "output")

    def differentiate(
        self, batch: Batch, slopes: Callable[[Tensor], Tensor], gradients: Mapping[str, Tensor]
    ) -> None:
        x, first, passed = self._inputs(batch), self._first, []
        for linear in self._hidden:
            given = torch.baddbmm(linear.bias, linear.weight, x)
            output = self._activation(given)
            factors = None if self._rates is None else kept(first.width, batch, self._rates)
            passed.append((linear, x, given, output, factors))
            x = output if factors is None else output * factors
        later = self._last
        slope = slopes(torch.baddbmm(later.bias, later.weight, x))
        later.write(gradients, slope, x)
        for linear, x, given, output, factors in reversed(passed):
            slope = torch.bmm(later.transposed, slope)
            slope = self._derivative(slope if factors is None else slope * factors, given, output)
            (later := linear).write(gradients, slope, x)
        if first.categories is not None:
            table = gradients["categories.weight"].zero_()
            embedded = torch.bmm(slope.mT, later.weight[..., -first.categories.features :])
            table.index_add_(1, self._codes(batch), embedded.view(len(table), -1, table.shape[2]))


def _activate(function: nn.Module, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    """An activation with trainable parameters, each member with its own."""
    values = {name: weight.view(-1, 1, 1) for name, weight in weights.items()}
    if isinstance(function, Formula):
        return function.function(x, **values)
    return torch.where(x > 0, x, values["weight"] * x)  # PReLU
