"""trees, as the search sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from pg_automl.common.limits import MAX_TREE_DEPTH
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.checks import check_loss, usual_loss
from pg_automl.models.family import PORTFOLIO_ITERATIONS, Family, Grids, Params
from pg_automl.models.trees import sizes, spaces
from pg_automl.models.trees.categories import CATEGORY_PARAMETERS
from pg_automl.models.trees.forest import Forest, joined
from pg_automl.models.trees.sizes import check_width

_MOST_OUTPUTS = 100
"""Every round grows a tree for each."""

_EXPECTED_STEP_COST = 30
"""Multiply-adds for a step down a tree. It is low, as most forests stop short of their limits."""

LIGHTGBM_PARAMETERS = {
    "learning_rate": Parameter(float, 0.1, low=1e-6, high=1),
    "num_leaves": Parameter(int, 31, low=2, high=4096),
    "max_depth": Parameter(int, 12, low=1, high=MAX_TREE_DEPTH),
    "min_data_in_leaf": Parameter(int, 20, low=1),
    "min_sum_hessian_in_leaf": Parameter(float, 1e-3, low=1e-9),
    "min_gain_to_split": Parameter(float, 0.0, low=0),
    "feature_fraction": Parameter(float, 1.0, low=1e-3, high=1),
    "feature_fraction_bynode": Parameter(float, 1.0, low=1e-3, high=1),
    "bagging_fraction": Parameter(float, 1.0, low=0.05, high=1),
    "lambda_l1": Parameter(float, 0.0, low=0),
    "lambda_l2": Parameter(float, 0.0, low=0),
    "max_delta_step": Parameter(float, 0.0, low=0),
    "path_smooth": Parameter(float, 0.0, low=0),
    "extra_trees": Parameter(bool, False),
}
"""Those that LightGBM's booster is given as they are."""

_NEEDED_MODELS = 3
"""Of the portfolio. The others take over half of its time, and gained nothing on the suite."""


class BoostedForests(Family):
    name = "trees"
    uses_optimizer = False
    gains_from_bagging = True
    parameters = {
        "num_boost_round": Parameter(int, 50, low=1, high=10_000),
        "early_stopping_rounds": Parameter(int, 50, low=0),
        **LIGHTGBM_PARAMETERS,
        "max_bin": Parameter(int, 255, low=2, high=1023),
        **CATEGORY_PARAMETERS,
    }

    def learner(self, params: Params) -> str:
        return "boosting"

    def check_limits(self, schema: Schema) -> None:
        check_width(self.name, schema, _MOST_OUTPUTS)

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:
        losses = ["mse", "mae", "huber", "poisson", "binary"]
        if schema.classifies:
            losses = ["cross_entropy", "binary"] if schema.outputs == 2 else ["cross_entropy"]
        if schema.has_lifetimes:
            losses = usual_loss(schema)
        check_loss(self.name, settings, losses)

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids(model) for model in spaces.ranges(schema)]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        if not self.accepts(schema):
            return ()
        models = enumerate(spaces.portfolio(schema))
        return [Grids(model, spare=place >= _NEEDED_MODELS) for place, model in models]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        folds = {"folds": 5} if schema.rows < 5000 else {}
        return {"R": PORTFOLIO_ITERATIONS, "ensemble": 3, **folds}

    def build(self, params: Params, schema: Schema) -> Forest:
        return Forest(schema, _numbers, schema.numbers)

    def joint(self, members: Sequence[Any]) -> Callable[[Batch], Tensor]:
        return joined(members)

    def most_rows(self, params: Params, schema: Schema) -> int:
        return sizes.boosted_rows(params, schema)

    def cost(self, params: Params, schema: Schema) -> float:
        trees = PORTFOLIO_ITERATIONS * params["num_boost_round"] * sizes.scored_outputs(schema)
        return float(
            trees * min(params["max_depth"], params["num_leaves"] - 1) * _EXPECTED_STEP_COST
        )


def _numbers(batch: Batch) -> Tensor:
    return batch.numbers
