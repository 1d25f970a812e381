"""One feed-forward network."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins
from pg_automl.models.family import Network, Params
from pg_automl.models.tabular import Categories, RowNorm

NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": RowNorm}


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
        self.activation: str = params["activation"]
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
        self.norms = nn.ModuleList(NORMS[params["norm"]](self.width) for _ in range(depth))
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
                x = x * kept(self.width, batch, self.dropout).T
        for layer in self.extra:
            x = layer(x)
        return self.output(x)


def kept(width: int, batch: Batch, rate: float | Tensor) -> Tensor:
    """Dropout's factors: (width, rows), for each rate. The draw does not depend on the rates."""
    uniform = torch.rand(width, len(batch), device=batch.numbers.device)
    return (uniform >= rate) / (1 - rate)
