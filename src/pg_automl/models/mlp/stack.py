"""A cohort of feed-forward networks, as batched matrix products."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from pg_automl.models.activations import Formula
from pg_automl.models.batch import Batch
from pg_automl.models.family import Stack
from pg_automl.models.mlp import periodic
from pg_automl.models.mlp.network import MlpNetwork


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
            codes = (batch.categories + first.categories.offsets).flatten()
            embedded = self.weights["categories.weight"].index_select(1, codes)
            x = torch.cat([x, embedded.view(members, -1, first.categories.features)], 2)
        return x.mT


def _activate(function: nn.Module, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    """Return an activation with trainable parameters, each member with its own."""
    values = {name: weight.view(-1, 1, 1) for name, weight in weights.items()}
    if isinstance(function, Formula):
        return function.function(x, **values)
    return torch.where(x > 0, x, values["weight"] * x)  # PReLU
