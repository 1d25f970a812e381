"""A cohort of feed-forward networks, as batched matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pg_automl.models.activations import Formula
from pg_automl.models.batch import Batch
from pg_automl.models.family import Differentiable, Stack
from pg_automl.models.mlp import periodic
from pg_automl.models.mlp.network import MlpNetwork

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
        self._periodic = self._weights_of("periodic") if first.periodic else None
        rates = [network.dropout for network in networks]
        device = self._output["weight"].device
        self._rates = torch.tensor(rates, device=device).view(-1, 1, 1) if any(rates) else None

    def _weights_of(self, module: str) -> dict[str, Tensor]:
        names = self._first.get_submodule(module).named_parameters()
        return {name: self.weights[f"{module}.{name}"] for name, _ in names}

    def __call__(self, batch: Batch) -> Tensor:
        x = self._inputs(batch)
        if self._periodic:
            x = torch.cat([periodic.embedded(batch.numbers, **self._periodic), x], 1)
        if self._first.scale is not None:
            x = x * (self._first.params["scale_rate"] * self.weights["scale"]).unsqueeze(2)
        for linear, norm, function, own in self._layers:
            x = torch.baddbmm(linear["bias"].unsqueeze(2), linear["weight"], x)
            if norm:
                x = nn.functional.layer_norm(x.mT, x.shape[1:2]).mT
                x = torch.addcmul(norm["bias"].unsqueeze(2), norm["weight"].unsqueeze(2), x)
            x = _activate(function, x, own) if own else function.forward(x)
            if self._rates is not None and self._first.training:
                x = x * self._first.kept(batch, self._rates)
        return torch.baddbmm(self._output["bias"].unsqueeze(2), self._output["weight"], x).mT

    @functools.cached_property
    def _share_inputs(self) -> bool:
        """Bins differ only between members that were initialised on different rows."""
        bins = self._first.bins
        return bins is None or all(bins.same_as(network.bins) for network in self.networks)

    def _inputs(self, batch: Batch) -> Tensor:
        first = self._first
        members = len(self.networks)
        if self._share_inputs:
            x = first.fixed_inputs(batch).expand(members, -1, -1)
        else:
            x = torch.stack([network.fixed_inputs(batch) for network in self.networks])
        if first.categories is not None:
            embedded = self.weights["categories.weight"].index_select(1, self._codes(batch))
            x = torch.cat([x, embedded.view(members, -1, first.categories.features)], 2)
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
        names = [*(f"hidden.{index}" for index in range(len(self._layers))), "output"]
        self._linears = [_Linear.of(weights, name) for name in names]

    def differentiate(
        self, batch: Batch, slopes: Callable[[Tensor], Tensor], gradients: Mapping[str, Tensor]
    ) -> None:
        x = self._inputs(batch)
        first = self._first
        passed = []
        linears = list(self._linears)
        if self._periodic:
            weights = self._periodic
            angles = periodic.angles(batch.numbers, weights["frequency"], weights["phase"])
            waves = angles.cos()
            x = torch.cat([(weights["mixture"] @ waves).flatten(1, 2), x], 1)
        if first.scale is not None:
            # Scaling the weights, not the inputs, spares finding the slope in every input.
            scale = (first.params["scale_rate"] * self.weights["scale"]).unsqueeze(1)
            scaled = linears[0].weight * scale
            linears[0] = linears[0]._replace(weight=scaled, transposed=scaled.mT)
        for linear in linears[:-1]:
            given = torch.baddbmm(linear.bias, linear.weight, x)
            output = self._activation(given)
            factors = None if self._rates is None else first.kept(batch, self._rates)
            passed.append((linear, x, given, output, factors))
            x = output if factors is None else output * factors
        later = linears[-1]
        slope = slopes(torch.baddbmm(later.bias, later.weight, x))
        later.write(gradients, slope, x)
        for linear, x, given, output, factors in reversed(passed):
            slope = torch.bmm(later.transposed, slope)
            slope = self._derivative(slope if factors is None else slope * factors, given, output)
            linear.write(gradients, slope, x)
            later = linear
        if first.categories is not None:
            table = gradients["categories.weight"].zero_()
            embedded = torch.bmm(slope.mT, later.weight[..., -first.categories.features :])
            table.index_add_(1, self._codes(batch), embedded.view(len(table), -1, table.shape[2]))
        if first.periodic is not None:
            slope = torch.bmm(later.transposed[:, : first.periodic.features], slope)
            self._differentiate_periodic(slope, batch.numbers, angles, waves, gradients)
        if first.scale is not None:
            gradient = gradients[later.weight_name]
            torch.sum(gradient * self._linears[0].weight, 1, out=gradients["scale"])
            gradients["scale"].mul_(first.params["scale_rate"])
            gradient.mul_(scale)

    def _differentiate_periodic(
        self,
        slope: Tensor,
        numbers: Tensor,
        angles: Tensor,
        waves: Tensor,
        gradients: Mapping[str, Tensor],
    ) -> None:
        mixture = self.weights["periodic.mixture"]
        slope = slope.unflatten(1, mixture.shape[1:3])
        gradients["periodic.mixture"].copy_(slope @ waves.mT)
        slope = ((-math.tau * mixture.mT) @ slope).mul_(angles.sin_())
        torch.sum(slope, 3, keepdim=True, out=gradients["periodic.phase"])
        slope.mul_(numbers.T.contiguous()[:, None])
        torch.sum(slope, 3, keepdim=True, out=gradients["periodic.frequency"])


def _activate(function: nn.Module, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    """Return an activation with trainable parameters, each member with its own."""
    values = {name: weight.view(-1, 1, 1) for name, weight in weights.items()}
    if isinstance(function, Formula):
        return function.function(x, **values)
    return torch.where(x > 0, x, values["weight"] * x)  # PReLU
