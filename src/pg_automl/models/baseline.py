"""baseline: the forecasts that need no training, as members of a search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.family import Family, Grids, Network, Params, RowSample

_METHODS = {"linear_map": (0, 0, 0), "theta": (0, 0, 1), "seasonal": (0, 1, 0), "last": (1, 0, 0)}
"""A network's output is a correction to the linear map, and so are the numbers weighed here."""


class BaselineNetwork(Network):
    weight: Tensor
    most_rows = 1

    def __init__(self, params: Params, first: int) -> None:
        super().__init__()
        self._columns = slice(first, first + 3)
        self.register_buffer("weight", torch.tensor(_METHODS[params["method"]]).float()[:, None])

    def forward(self, batch: Batch) -> Tensor:
        return batch.numbers[:, self._columns] @ self.weight

    def learn(self, rows: RowSample) -> Iterator[None]:
        yield


class Baseline(Family):
    name = "baseline"
    uses_optimizer = False
    parameters = {"method": Parameter(str, "linear_map", choices=tuple(_METHODS))}

    def learner(self, params: Params) -> str:
        return "closed_form"

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids({"method": list(_METHODS)})]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        return () if schema.baselines is None else [Grids({"method": m}) for m in _METHODS]

    def build(self, params: Params, schema: Schema) -> Network:
        assert schema.baselines is not None
        return BaselineNetwork(params, schema.baselines)
