"""intervals, as the search sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.limits import MAX_TREE_DEPTH
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.checks import check_loss, usual_loss
from pg_automl.models.family import PORTFOLIO_ITERATIONS, Family, Grids, Params
from pg_automl.models.intervals.features import IntervalFeatures
from pg_automl.models.trees.categories import CATEGORY_PARAMETERS
from pg_automl.models.trees.forest import Forest, joined
from pg_automl.models.trees.sizes import check_width, encoded_columns, smallest_leaf

_MOST_OUTPUTS = 500
"""Every leaf stores a value for each."""
_MOST_CHANNELS = 1024
"""Each channel has a few quantiles at the least, whatever `most_quantiles` says."""
_MOST_READINGS = 1 << 16
"""Of a typical signal, times its channels. Each is sorted about forty times."""
_LONGEST_READINGS = 1 << 20
"""The values in any one signal, which is read whole."""
_MOST_CELLS = 20_000_000
"""Rows x features, and rows x readings, of the sample that it learns from."""
_READING_COST = 10_000
"""Those sorts take as long as about so many multiply-adds."""


class IntervalForests(Family):
    name = "intervals"
    uses_optimizer = False
    parameters = {
        "interval_depth": Parameter(int, 6, low=1, high=10),
        "quantile_spacing": Parameter(int, 4, low=1),
        "most_quantiles": Parameter(int, 3000, low=1, high=50_000),
        "n_estimators": Parameter(int, 15, low=1, high=1000),
        "max_features": Parameter(float, 0.05, low=1e-6, high=1),
        "max_depth": Parameter(int, 32, low=1, high=MAX_TREE_DEPTH),
        "min_samples_leaf": Parameter(int, low=1),
        "sharpness": Parameter(float, 1.8, low=0.1, high=20),
        **CATEGORY_PARAMETERS,
    }

    def learner(self, params: Params) -> str:
        return "bagging"

    def check_limits(self, schema: Schema) -> None:
        check_width(self.name, schema, _MOST_OUTPUTS)
        signal = schema.signal
        assert signal, "the family needs a signal"
        for what, count, most in (
            ("channels", signal.channels, _MOST_CHANNELS),
            ("values in a typical signal", signal.median * signal.channels, _MOST_READINGS),
            ("values in any signal", signal.longest * signal.channels, _LONGEST_READINGS),
        ):
            if count > most:
                raise InvalidParameter(
                    f"family intervals takes at most {most:,} {what}, and there are {count:,}",
                    "Use family signal_net.",
                )

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:
        check_loss(self.name, settings, usual_loss(schema))

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        least = smallest_leaf(schema)
        return [
            Grids(
                {
                    "interval_depth": [2, 4, 6],
                    "most_quantiles": 1000,
                    "max_features": [0.01, 0.2, "log"],
                    "min_samples_leaf": [least, 2 * least, 4 * least],
                }
            )
        ]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        if not self.accepts(schema):
            return ()
        return [
            Grids({"interval_depth": 4, "most_quantiles": 1000, "max_features": 0.1}),
            Grids({"interval_depth": 6}),
        ]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        folds = {"folds": 5} if schema.rows < 2000 else {}
        return {"R": PORTFOLIO_ITERATIONS, **folds}

    def build(self, params: Params, schema: Schema) -> Forest:
        features = _features(params, schema)
        return Forest(
            schema,
            features,
            features.width,
            averaged=True,
            sharpness=params["sharpness"],
            input_cost=self.cost(params, schema),
        )

    def joint(self, members: Sequence[Any]) -> Callable[[Batch], Tensor]:
        return joined(members)

    def most_rows(self, params: Params, schema: Schema) -> int:
        features = _features(params, schema)
        columns = features.width + encoded_columns(params, schema)
        return _MOST_CELLS // max(columns, features.length * features.channels)

    def cost(self, params: Params, schema: Schema) -> float:
        assert schema.signal
        return float(schema.signal.median * schema.signal.channels * _READING_COST)


def _features(params: Params, schema: Schema) -> IntervalFeatures:
    keys = "interval_depth", "quantile_spacing", "most_quantiles"
    return IntervalFeatures.within(schema, *(params[key] for key in keys))
