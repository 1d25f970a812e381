"""Trained networks of one shape, made ready for few rows at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pg_automl.models.batch import Batch
from pg_automl.models.bins import Bins
from pg_automl.models.mlp.network import MlpNetwork
from pg_automl.models.tabular import flat_numbers


def can_join(network: MlpNetwork) -> bool:
    """Its linear layers hold all the weights that follow the inputs."""
    plain = network.params["norm"] == "none" and not network.extra
    return plain and not [*network.activations.parameters()]


class JointMlp:
    """Unlike in training, values are (networks, rows, features): for one row, the products are
    then five times quicker."""

    def __init__(self, networks: Sequence[MlpNetwork]) -> None:
        def stacked(name: str) -> Tensor:
            return torch.stack([network.get_parameter(name).detach() for network in networks])

        first = networks[0]
        self._first = first
        self._count = len(networks)
        names = [*(f"hidden.{index}" for index in range(len(first.hidden))), "output"]
        self._weights = [stacked(f"{name}.weight").mT.contiguous() for name in names]
        self._biases = [stacked(f"{name}.bias")[:, None] for name in names]
        if first.scale is not None:
            self._weights[0] *= first.params["scale_rate"] * stacked("scale")[..., None]
        if first.bins is not None:
            self._bins = Bins.side_by_side([n.bins for n in networks if n.bins is not None])
        if first.categories is not None:
            self._table = stacked("categories.weight")
        if first.periodic is not None:
            self._frequency = math.tau * stacked("periodic.frequency").mT[:, None]
            self._phase = math.tau * stacked("periodic.phase").mT[:, None]
            self._mixture = stacked("periodic.mixture")[:, None]

    def __call__(self, batch: Batch) -> Tensor:
        x = torch.baddbmm(self._biases[0], self._inputs(batch), self._weights[0])
        later = zip(self._first.activations, self._biases[1:], self._weights[1:], strict=True)
        for function, bias, weight in later:
            x = torch.baddbmm(bias, function.forward(x), weight)
        return x

    def _inputs(self, batch: Batch) -> Tensor:
        first = self._first
        parts = [flat_numbers(batch).expand(self._count, -1, -1)]
        if first.periodic is not None:
            angles = torch.addcmul(self._phase, self._frequency, batch.numbers[..., None, None])
            parts.insert(0, (angles.cos() * self._mixture).sum(4).flatten(2))
        if first.bins is not None:
            parts.append(self._bins(batch.numbers).unflatten(1, (self._count, -1)).transpose(0, 1))
        if first.categories is not None:
            parts.append(self._table[:, batch.categories + first.categories.offsets].flatten(2))
        return torch.cat(parts, 2)
