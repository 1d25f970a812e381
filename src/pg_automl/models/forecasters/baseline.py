"""The family `baseline`: the forecasters that have nothing of their own to learn."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.family import Params
from pg_automl.models.forecasters.forecaster import Forecaster, ForecasterFamily
from pg_automl.models.forecasters.theta import Theta
from pg_automl.models.windows import Windows, every_step


class Naive(Forecaster):
    """Repeats the last value."""

    def predict(self, inputs: Windows) -> np.ndarray:
        return inputs.last[:, None].repeat(self.horizon, axis=1)


class SeasonalNaive(Forecaster):
    """Repeats the last season."""

    def predict(self, inputs: Windows) -> np.ndarray:
        return inputs.seasonal_naive(every_step(len(inputs), self.horizon))


class Uncorrected(Forecaster):
    """Lets the base forecast, which is the linear map's, stand as it is."""

    def predict(self, inputs: Windows) -> np.ndarray:
        return np.full((len(inputs), self.horizon), np.nan)


_METHODS: dict[str, type[Forecaster]] = {
    "linear_map": Uncorrected,
    "theta": Theta,
    "seasonal": SeasonalNaive,
    "last": Naive,
}


class Baseline(ForecasterFamily):
    name = "baseline"
    parameters = {"method": Parameter(str, "linear_map", choices=tuple(_METHODS))}

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids({"method": list(_METHODS)})]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        return [Grids({"method": method}) for method in _METHODS] if schema.horizon else ()

    def forecaster(self, params: Params, horizon: int) -> Forecaster:
        return _METHODS[params["method"]](horizon)
