"""`mlp`: a feed-forward network for tables, alone and as a stacked cohort."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pg_automl.core.parameters import Parameter
from pg_automl.core.schema import Schema
from pg_automl.models.activations import Formula, activation, activation_parameter
from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins
from pg_automl.models.checks import refuse_signal, require_targets
from pg_automl.models.family import Family, Grids, Network, Params, Stack
from pg_automl.models.tabular import Categories, RowNorm

_NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": RowNorm}


class ExtraLayer(nn.Module):
    """Adds to its input through a gate that starts shut, so that it can join a trained network."""

    def __init__(self, width: int, function: nn.Module) -> None:
        super().__init__()
        self.linear, self.activation = nn.Linear(width, width), function
        self.gate = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(x, self.gate, self.activation(self.linear(x)))


class MlpNetwork(Network):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        depth, self.width, self.dropout = params["depth"], params["width"], params["dropout"]
        arrays = [schema.image] if schema.image else schema.tensors
        inputs = schema.numbers + sum(math.prod(shape) for shape in arrays)
        self.heads, self.bins, self.categories = schema.heads, None, None
        if params["bins"] and schema.numbers:
            self.bins = Bins(params["bins"])
            inputs += params["bins"]
        if schema.categories:
            self.categories = Categories(schema.categories, params["category_size"])
            inputs += self.categories.features
        sizes = [inputs, *[self.width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        self.norms = nn.ModuleList(_NORMS[params["norm"]](self.width) for _ in range(depth))
        self.activations = nn.ModuleList(activation(params["activation"]) for _ in range(depth))
        self.extra = nn.ModuleList(
            ExtraLayer(sizes[-1], activation(params["activation"]))
            for _ in range(params["extra_layers"])
        )
        self.output = nn.Linear(sizes[-1], schema.outputs)

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict({**self.extra.state_dict(prefix="extra."), **weights})

    def initialise(self, batches: Callable[[], Iterable[Batch]]) -> None:
        if self.bins is not None:
            self.bins.place(batches(), self.heads)

    def fixed_inputs(self, batch: Batch) -> Tensor:
        """The inputs that pass through no trainable weight, so that a cohort can share them."""
        arrays = batch.tensors if batch.image is None else (batch.image,)
        parts = [batch.numbers, *(array.reshape(array.shape[0], -1).float() for array in arrays)]
        if self.bins is not None:
            parts.append(self.bins(batch.numbers))
        return torch.cat(parts, 1) if len(parts) > 1 else batch.numbers

    def forward(self, batch: Batch) -> Tensor:
        x = self.fixed_inputs(batch)
        if self.categories is not None:
            x = torch.cat([x, self.categories(batch.categories)], 1)
        for linear, norm, function in zip(self.hidden, self.norms, self.activations, strict=True):
            x = function(norm(linear(x)))
            if self.training and self.dropout:
                x = x * _kept(self.width, batch, self.dropout).T
        for layer in self.extra:
            x = layer(x)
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
        "extra_layers": Parameter(int, 0, low=0, high=1024),
        "activation": activation_parameter("relu"),
        "dropout": Parameter(float, 0.0, low=0, high=0.99, per_member=True),
        "norm": Parameter(str, "none", choices=tuple(_NORMS)),
        "bins": Parameter(int, 0, low=0, high=4096),
        "category_size": Parameter(int, 8, low=1, high=1024),
    }

    def check(self, schema: Schema) -> None:
        require_targets(self.name, schema)
        refuse_signal(self.name, schema)

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        rows = schema.rows
        optimizer = {"optimizer": "AdamW", "lr": [1e-3, 1e-2, "log"]}
        optimizer["weight_decay"] = [0.005, 1.0 if rows < 4096 else 0.2, "log"]
        compiled = {"optimizer_params_list": [optimizer], "lr_schedule": "trapezoid"}
        fit = {"batch_size": min(max(2 ** round(math.log2(rows / 64)), 32), 512), "epochs": 1}
        model = {
            "depth": 2 if rows < 1000 else 3,
            "width": 64 if rows < 1000 else 128,
            "dropout": [0, 0.1, 0.25, 0.4] if rows < 1000 else [0, 0.05, 0.15, 0.3],
        }
        # Whoever describes the whole network gets that network. In a long vector no one element
        # matters enough to be worth its bins.
        described = {"depth", "width", "activation", "dropout", "norm"} <= given.keys()
        if described or not 0 < schema.numbers <= 256:
            return [Grids(model | {"activation": ["relu", "silu"]}, compiled, fit)]
        bins = min(16 * schema.numbers, 128)
        # Three shapes only, so that cohorts are large: for thresholds, for curves, for little data.
        return [
            Grids(model | {"activation": "relu", "bins": bins, "depth": 2}, compiled, fit),
            Grids(model | {"activation": "silu", "bins": bins}, compiled, fit),
            Grids(model | {"activation": "silu"}, compiled, fit, share=1 if rows < 4096 else 0.4),
        ]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        if schema.rows < 500:  # a hold-out of under a hundred rows would rank by luck
            return {"R": 27, "folds": 4, "refit": True, "ensemble": 5}
        if schema.rows < 15_000:
            return {"R": 27, "refit": True, "ensemble": 5}
        if schema.rows < 80_000:  # a third of the work, for winners trained half as long
            return {"R": 16, "eta": 4, "refit": True, "ensemble": 3}
        return {"R": 9}

    def build(self, params: Params, schema: Schema) -> Network:
        return MlpNetwork(params, schema)

    def stack_type(self, params: Params, schema: Schema) -> type[Stack] | None:
        # Running statistics and RReLU's noise belong to each member's own modules.
        alone = params["norm"] == "batch" or params["activation"] == "rrelu"
        return None if alone or params["extra_layers"] else MlpStack

    def growth(self, params: Params) -> Mapping[str, tuple[str, int]]:
        return {"layer": ("extra_layers", 1)}
