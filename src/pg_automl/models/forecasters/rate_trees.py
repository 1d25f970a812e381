"""The family `rate_trees`: one boosted model for all series, which multiplies each one's rate.

Sales answer to a price or a holiday by a factor and not by a sum, and cannot fall below zero. So
these trees add to a logarithm, and are boosted on Poisson's or Tweedie's loss.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.checks import check_loss, usual_loss
from pg_automl.models.family import Family, Params
from pg_automl.models.forecasters.forecaster import FURTHEST
from pg_automl.models.forecasters.summaries import GUESSES, SUMMARIES
from pg_automl.models.trees import spaces
from pg_automl.models.trees.family import BoostedForests
from pg_automl.models.trees.forest import Forest

MEDIAN_SHIFT = 0.25
"""Of the rate. A median is learnt on the logarithm of the value plus this, as values can be 0."""
_LONGEST_STEP = 1.0
"""Of a leaf, in the logarithm. A leaf of zeros would otherwise ask for minus infinity."""


class RateForest(Forest):
    """Its trees read each guess as a multiple of the row's rate, and predict such a multiple."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema, functools.partial(_as_multiples, schema), schema.numbers)

    def predict(self, inputs: Batch) -> Tensor:
        multiples = super().predict(inputs).clamp(max=FURTHEST).exp()
        if self.schema.forecast_loss == "mae":
            multiples = (multiples - MEDIAN_SHIFT).relu()
        base, rate = base_and_rate(self.schema, inputs.numbers)
        return (multiples * rate - base).clamp(-FURTHEST, FURTHEST)


class RateTrees(BoostedForests):
    name = "rate_trees"
    parameters = {
        **BoostedForests.parameters,
        "max_delta_step": Parameter(float, _LONGEST_STEP, low=0),
        "variance_power": Parameter(float, 1.0, low=1, high=1.9),
    }

    def learner(self, params: Params) -> str:
        return "rate_boosting"

    def check_limits(self, schema: Schema) -> None:
        if not schema.nonnegative:
            raise InvalidParameter(f"family {self.name} is for targets that are never negative")
        super().check_limits(schema)

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:
        check_loss(self.name, settings, usual_loss(schema))

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids(model | {"variance_power": [1.0, 1.5]}) for model in spaces.ranges(schema)]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        if not self.accepts(schema):
            return ()
        plain, random, *_ = spaces.portfolio(schema)
        return [Grids(plain), Grids(random | {"variance_power": 1.5})]

    def build(self, params: Params, schema: Schema) -> Forest:
        return RateForest(schema)

    def joint(self, members: Sequence[Any]) -> Callable[[Batch], Tensor]:
        return Family.joint(self, members)


def base_and_rate(schema: Schema, numbers: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's base forecast and its rate, as (rows, 1) in the row's units."""
    base = numbers[:, [schema.first_summary + SUMMARIES.index("base")]]
    rate = numbers[:, [schema.first_summary + SUMMARIES.index("rate")]]
    return base.sinh(), rate.exp()


def _as_multiples(schema: Schema, batch: Batch) -> Tensor:
    base, rate = base_and_rate(schema, batch.numbers)
    guesses = [schema.first_summary + SUMMARIES.index(name) for name in GUESSES]
    features = batch.numbers.clone()
    features[:, guesses] = (base + features[:, guesses]) / rate
    return features
