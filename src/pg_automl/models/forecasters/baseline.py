"""The family `baseline`: the forecasts that have nothing to learn from other series."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.family import BatchMember, Family, Params, RowSample
from pg_automl.models.forecasters.forecaster import as_corrections
from pg_automl.models.forecasters.summaries import SUMMARIES
from pg_automl.models.states import require_stored

PRETRAINED = "chronos"
_METHODS = ("linear_map", "smoothing", "theta", "seasonal", "slow_mover", "last")


class GivenForecast(BatchMember):
    """Gives a forecast that was made when the rows were."""

    most_rows = 1

    def __init__(self, method: str, schema: Schema) -> None:
        self._method = method
        self._first_summary = schema.first_summary

    def learn(self, rows: RowSample) -> Iterator[None]:
        yield from ()

    def predict(self, inputs: Batch) -> Tensor:
        if self._method in SUMMARIES:
            return inputs.numbers[:, [self._first_summary + SUMMARIES.index(self._method)]]
        corrections = np.zeros(len(inputs))
        if self._method == PRETRAINED and inputs.history:
            rows = inputs.history.rows
            corrections = as_corrections(rows["pretrained"], rows["base"], rows["unit"])
        return torch.from_numpy(np.nan_to_num(corrections)[:, None]).to(inputs.numbers)

    def state(self) -> dict[str, Tensor]:
        return {}

    def load(self, state: Mapping[str, Tensor]) -> None:
        require_stored(not state, "forecaster")


class Baseline(Family):
    name = "baseline"
    uses_optimizer = False
    parameters = {"method": Parameter(str, "linear_map", choices=(*_METHODS, PRETRAINED))}

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids({"method": list(_methods(schema))})]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        return [Grids({"method": method}) for method in _methods(schema)] if schema.horizon else ()

    def build(self, params: Params, schema: Schema) -> BatchMember:
        if params["method"] == PRETRAINED and not schema.pretrained_forecasts:
            raise InvalidParameter(
                f"the method {PRETRAINED} needs pretrained => 'amazon/chronos-2'"
            )
        return GivenForecast(params["method"], schema)

    def learner(self, params: Params) -> str:
        return "closed_form"


def _methods(schema: Schema) -> tuple[str, ...]:
    """A pretrained forecast has been paid for by now, so it is the first to be scored."""
    return (PRETRAINED, *_METHODS) if schema.pretrained_forecasts else _METHODS
