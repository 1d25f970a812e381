"""One feed-forward network."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn

from pg_automl.common.schema import Schema
from pg_automl.models import whole_batch
from pg_automl.models.activations import activation
from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins
from pg_automl.models.family import Network, Params
from pg_automl.models.mlp.periodic import Periodic
from pg_automl.models.tabular import Categories, RowNorm, flat_numbers, flat_size

NORMS = {"none": nn.Identity, "layer": nn.LayerNorm, "batch": RowNorm}


class ExtraLayer(nn.Module):
    """Adds to its input through a gate that starts shut, so that it can join a trained network."""

    def __init__(self, width: int, function: nn.Module) -> None:
        super().__init__()
        self.linear = nn.Linear(width, width)
        self.activation = function
        self.gate = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(x, self.gate, self.activation(self.linear(x)))


class MlpNetwork(Network):
    def __init__(self, params: Params, schema: Schema) -> None:
        super().__init__()
        depth = params["depth"]
        self.width = params["width"]
        self.dropout = params["dropout"]
        self.activation: str = params["activation"]
        self.params = params
        self.heads = schema.heads
        self.bins = None
        self.categories = None
        self.periodic = None
        self.scale = None
        inputs = flat_size(schema)
        if params["bins"] and schema.numbers:
            self.bins = Bins(params["bins"])
            inputs += params["bins"]
        if schema.categories:
            self.categories = Categories(schema.categories, params["category_size"])
            inputs += self.categories.features
        if params["periodic"] and schema.numbers:
            self.periodic = Periodic(schema.numbers, params["periodic"], params["frequency"])
            inputs += self.periodic.features
        if params["scale_rate"]:
            # Adam's steps are all of one size, so a weight that is multiplied learns faster.
            self.scale = nn.Parameter(torch.full((inputs,), 1 / params["scale_rate"]))
        sizes = [inputs, *[self.width] * depth]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise(sizes))
        self.norms = nn.ModuleList(NORMS[params["norm"]](self.width) for _ in range(depth))
        self.activations = nn.ModuleList(activation(params["activation"]) for _ in range(depth))
        self.extra = nn.ModuleList(
            ExtraLayer(sizes[-1], activation(params["activation"]))
            for _ in range(params["extra_layers"])
        )
        self.output = nn.Linear(sizes[-1], schema.outputs)
        if params["init"] == "he":
            self._keep_variance()

    def _keep_variance(self) -> None:
        """torch's own weights shrink the values at every layer, which costs a short run dearly."""
        for index, linear in enumerate(self.hidden):
            assert isinstance(linear, nn.Linear)
            nn.init.kaiming_normal_(linear.weight, nonlinearity="relu" if index else "linear")
            nn.init.normal_(linear.bias, std=0.3)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def inherit(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict({**self.extra.state_dict(prefix="extra."), **weights})

    def initialise(self, batches: Callable[[], Iterable[Batch]]) -> Iterator[None]:
        if self.bins is not None:
            yield from self.bins.place(batches(), self.heads, self.params["fill_bins"])

    def initialised(self) -> tuple[Hashable, nn.Module] | None:
        key = "bins", self.params["bins"], self.params["fill_bins"]
        return None if self.bins is None else (key, self.bins)

    def fixed_inputs(self, batch: Batch) -> Tensor:
        """Return the inputs that pass through no trainable weight, which a cohort can share."""
        numbers = flat_numbers(batch)
        return numbers if self.bins is None else torch.cat([numbers, self.bins(batch.numbers)], 1)

    def forward(self, batch: Batch) -> Tensor:
        x = self.fixed_inputs(batch)
        if self.categories is not None:
            x = torch.cat([x, self.categories(batch.categories)], 1)
        if self.periodic is not None:
            x = torch.cat([self.periodic(batch.numbers), x], 1)
        if self.scale is not None:
            x = x * (self.params["scale_rate"] * self.scale)
        for linear, norm, function in zip(self.hidden, self.norms, self.activations, strict=True):
            x = function(norm(linear(x)))
            if self.training and self.dropout:
                x = x * self.kept(batch, self.dropout).T
        for layer in self.extra:
            x = layer(x)
        return self.output(x)

    def draws(self, rows: int) -> int:
        """Return how many random numbers one layer's dropout takes.

        On a CPU, one for every unit of every row takes longer than the layer's product. With
        `sliding_dropout`, each unit reads the same line of them from one place further on.
        """
        return self.width + rows - 1 if self.params["sliding_dropout"] else self.width * rows

    def kept(self, batch: Batch, rate: float | Tensor) -> Tensor:
        """Return dropout's factors: (width, rows) for each rate.

        The draw does not depend on the rates.
        """
        device = batch.numbers.device

        def factors(rows: int) -> Tensor:
            line = (torch.rand(1, self.draws(rows), device=device) >= rate) / (1 - rate)
            stride = 1 if self.params["sliding_dropout"] else rows
            return line.squeeze(-2).unfold(-1, rows, stride)

        return whole_batch.drawn(factors, len(batch), dim=-1)
