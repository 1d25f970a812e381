"""`mlp`: a feed-forward network for tables, alone and as a stacked cohort."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.core.errors import InvalidParameter
from pg_automl.core.parameters import Parameter
from pg_automl.core.schema import Schema
from pg_automl.models.activations import Formula, activation, activation_parameter
from pg_automl.models.batch import Batch
from pg_automl.models.family import Family, Grids, Network, Params, Stack
from pg_automl.models.tabular import Categories


class RowNorm(nn.BatchNorm1d):
    """Batch normalisation that survives a last batch of one row, which has no variance."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and len(x) == 1:
            statistics = self.running_mean, self.running_var
            return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        return super().forward(x)


_NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": RowNorm}


class MlpNetwork(Network):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        depth, self.width, self.dropout = params["depth"], params["width"], params["dropout"]
        arrays = [schema.image] if schema.image else schema.tensors
        inputs = schema.numbers + sum(math.prod(shape) for shape in arrays)
        self.categories = None
        if schema.categories:
            self.categories = Categories(schema.categories, params["category_size"])
            inputs += self.categories.features
        sizes = [inputs, *[self.width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        self.norms = nn.ModuleList(_NORMS[params["norm"]](self.width) for _ in range(depth))
        self.activations = nn.ModuleList(activation(params["activation"]) for _ in range(depth))
        self.output = nn.Linear(sizes[-1], schema.outputs)

    def fixed_inputs(self, batch: Batch) -> Tensor:
        """The inputs that pass through no trainable weight, so that a cohort can share them."""
        arrays = batch.tensors if batch.image is None else (batch.image,)
        parts = [batch.numbers, *(array.reshape(array.shape[0], -1).float() for array in arrays)]
        return torch.cat(parts, 1) if len(parts) > 1 else batch.numbers

    def forward(self, batch: Batch) -> Tensor:
        x = self.fixed_inputs(batch)
        if self.categories is not None:
            x = torch.cat([x, self.categories(batch.categories)], 1)
        for linear, norm, function in zip(self.hidden, self.norms, self.activations, strict=True):
            x = function(norm(linear(x)))
            if self.training and self.dropout:
                x = x * _kept(self.width, batch, self.dropout).T
        return self.output(x)


def _kept(width: int, batch: Batch, rate: float | Tensor) -> Tensor:
    """Dropout's factors: (width, rows), for each rate. The draw does not depend on the rates."""
    uniform = torch.rand(width, len(batch), device=batch.numbers.device)
    return (uniform >= rate) / (1 - rate)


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
                x = x * _kept(self._first.width, batch, self._rates)
        return torch.baddbmm(self._output["bias"].unsqueeze(2), self._output["weight"], x).mT

    def _inputs(self, batch: Batch) -> Tensor:
        first, members = self._first, len(self.networks)
        x = first.fixed_inputs(batch).expand(members, -1, -1)
        if first.categories is not None:
            codes = (batch.categories + first.categories.offsets).flatten()
            embedded = self.weights["categories.weight"].index_select(1, codes)
            x = torch.cat([x, embedded.view(members, len(batch), -1)], 2)
        return x.mT


def _activate(function: nn.Module, x: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
    """An activation with trainable parameters, each member with its own."""
    values = {name: weight.view(-1, 1, 1) for name, weight in weights.items()}
    if isinstance(function, Formula):
        return function.function(x, **values)
    return torch.where(x > 0, x, values["weight"] * x)  # PReLU


class Mlp(Family):
    name = "mlp"
    parameters = {
        "depth": Parameter(int, 2, low=0, high=64),
        "width": Parameter(int, 64, low=1),
        "activation": activation_parameter("relu"),
        "dropout": Parameter(float, 0.0, low=0, high=0.99, per_member=True),
        "norm": Parameter(str, "none", choices=tuple(_NORMS)),
        "category_size": Parameter(int, 8, low=1, high=1024),
    }

    def check(self, schema: Schema) -> None:
        if schema.task == "embedding":
            raise InvalidParameter(
                "family mlp cannot learn an embedding", "Use family gmvae or seq_autoencoder."
            )
        if schema.signal:
            raise InvalidParameter(
                "family mlp cannot read a signal",
                "Use family signal_net, or leave the signal out of the features.",
            )

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        optimizer = {"optimizer": "AdamW", "lr": [1e-3, 1e-2, "log"]}
        optimizer["weight_decay"] = [1e-4, 0.1, "log"]
        return [
            Grids(
                model={"depth": 2, "width": 128, "dropout": [0.0, 0.3, "linear"]},
                compile={"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"},
                fit={"batch_size": 32 if schema.rows < 4096 else 256, "epochs": 1},
            )
        ]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        return {"R": 27}

    def build(self, params: Params, schema: Schema) -> Network:
        return MlpNetwork(params, schema)

    def stack_type(self, params: Params, schema: Schema) -> type[Stack] | None:
        # Running statistics and RReLU's noise belong to each member's own modules.
        alone = params["norm"] == "batch" or params["activation"] == "rrelu"
        return None if alone else MlpStack
