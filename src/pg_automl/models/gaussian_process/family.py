"""gaussian_process, as the search sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.checks import check_loss, is_table, usual_loss
from pg_automl.models.family import Family, Grids, Network, Params
from pg_automl.models.gaussian_process.network import Processes, ProcessNetwork
from pg_automl.models.joining import Joint, by_shape

_MOST_NUMBERS = 512
"""In a wider table all rows are about equally far apart."""
_MOST_CLASSES = 256
"""Each class takes a column of coefficients, and an anchor."""
_MOST_TARGETS = 16
"""Targets with different missing rows each need a regression of their own."""
_CHEAP_ROWS = 400
"""On more it takes a sixth of a portfolio's time, and gained nothing on the suite's tables."""


class GaussianProcess(Family):
    name = "gaussian_process"
    uses_optimizer = False
    parameters = {
        "anchors": Parameter(int, 1024, low=1, high=2048),
        "selectivity": Parameter(float, 1.5, low=1e-3, high=1e3),
    }

    def learner(self, params: Params) -> str:
        return "closed_form"

    def check_limits(self, schema: Schema) -> None:
        if not _is_small_table(schema):
            raise InvalidParameter(
                f"family {self.name} takes a plain table with at most {_MOST_NUMBERS} numbers, "
                f"and at most {_MOST_CLASSES} classes or {_MOST_TARGETS} numeric targets",
                "Use family mlp or linear.",
            )

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:
        check_loss(self.name, settings, usual_loss(schema))

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids({"selectivity": [0.5, 1.5, 4.0]})]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        suits = _is_small_table(schema) and schema.rows <= ProcessNetwork.most_rows
        return [Grids({"selectivity": 1.5}, spare=schema.rows > _CHEAP_ROWS)] if suits else ()

    def search(self, schema: Schema) -> Mapping[str, Any]:
        return {"R": 3, "refit": True}

    def build(self, params: Params, schema: Schema) -> Network:
        return ProcessNetwork(params, schema)

    def joint(self, members: Sequence[Any]) -> Joint:
        return by_shape(members, lambda network: len(network.anchors), Processes)


def _is_small_table(schema: Schema) -> bool:
    kinds = [head.kind for head in schema.heads]
    classes = kinds == ["class"] and schema.outputs <= _MOST_CLASSES
    numbers = set(kinds) == {"number"} and schema.outputs <= _MOST_TARGETS
    return is_table(schema) and schema.numbers <= _MOST_NUMBERS and (classes or numbers)
