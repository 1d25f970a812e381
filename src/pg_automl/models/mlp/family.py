"""mlp, as the search sees it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.activations import activation_parameter
from pg_automl.models.checks import is_table
from pg_automl.models.family import Family, Grids, Network, Params, Stack
from pg_automl.models.joining import Joint, by_shape
from pg_automl.models.mlp import portfolio
from pg_automl.models.mlp.joint import JointMlp, can_join
from pg_automl.models.mlp.network import NORMS, MlpNetwork
from pg_automl.models.mlp.stack import MlpStack


class Mlp(Family):
    name = "mlp"
    gains_from_bagging = True
    parameters = {
        "depth": Parameter(int, 2, low=0, high=64),
        "width": Parameter(int, 64, low=1),
        "extra_layers": Parameter(int, 0, low=0, high=1024),
        "activation": activation_parameter("relu"),
        "dropout": Parameter(float, 0.0, low=0, high=0.99, per_member=True),
        "norm": Parameter(str, "none", choices=tuple(NORMS)),
        "bins": Parameter(int, 0, low=0, high=4096),
        "fill_bins": Parameter(bool, False),
        "category_size": Parameter(int, 8, low=1, high=1024),
        "periodic": Parameter(int, 0, low=0, high=64),
        "frequency": Parameter(float, 0.1, low=0, high=1000, per_member=True),
        "scale_rate": Parameter(int, 0, low=0, high=10_000),
        "init": Parameter(str, "torch", choices=("torch", "he")),
        "sliding_dropout": Parameter(bool, False),
    }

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

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        return portfolio.entries(schema) if is_table(schema) else ()

    def exploration(self, schema: Schema) -> Sequence[Grids]:
        return portfolio.ranges(schema)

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

    def joint(self, members: Sequence[Any]) -> Joint:
        def shape(network: MlpNetwork) -> Hashable:
            keys = (key for key, parameter in self.parameters.items() if not parameter.per_member)
            return tuple(network.params[key] for key in keys)

        def run(group: Sequence[MlpNetwork]) -> Joint:
            return JointMlp(group) if can_join(group[0]) else Family.joint(self, group)

        return by_shape(members, shape, run)

    def growth(self, params: Params) -> Mapping[str, tuple[str, int]]:
        return {"layer": ("extra_layers", 1)}
