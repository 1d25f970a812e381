"""linear, as the search sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.checks import check_loss, is_table, usual_loss
from pg_automl.models.family import Family, Grids, Network, Params
from pg_automl.models.joining import Joint, by_shape
from pg_automl.models.linear.network import LinearNetwork, together

_MOST_BINNED_NUMBERS = 256
"""In a longer vector no one element matters enough to be worth its bins."""
_MOST_WEIGHTS = 2_000_000
"""A larger model would learn from too small a sample to be worth its time."""
_SHARE_IN_FLEET = 0.5
"""No held-out row shows how a long-lived machine fails. A flexible model learns that it never
does, and a straight line carries on from the machines that have failed."""


class Linear(Family):
    name = "linear"
    uses_optimizer = False
    parameters = {
        "penalty": Parameter(float, low=0),
        "bins": Parameter(int, 0, low=0, high=4096),
    }

    def learner(self, params: Params) -> str:
        return "closed_form"

    def check_settings(self, settings: Mapping[str, Any], schema: Schema) -> None:
        check_loss(self.name, settings, usual_loss(schema))

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return [Grids({"bins": sorted(_bin_counts(schema))})]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        if not is_table(schema) or schema.numbers * schema.outputs > _MOST_WEIGHTS:
            return ()
        return [Grids({"bins": bins}) for bins in _bin_counts(schema)]

    def search(self, schema: Schema) -> Mapping[str, Any]:
        return {"R": 3, "refit": True}

    def reserved_share(self, params: Params, schema: Schema) -> float:
        return _SHARE_IN_FLEET if schema.extrapolates and not params["bins"] else 0.0

    def build(self, params: Params, schema: Schema) -> Network:
        return LinearNetwork(params, schema)

    def joint(self, members: Sequence[Any]) -> Joint:
        return by_shape(members, lambda network: len(network.bins.columns), together)


def _bin_counts(schema: Schema) -> list[int]:
    """Return the numbers of bins to try."""
    binned = 0 < schema.numbers <= _MOST_BINNED_NUMBERS
    return [min(16 * schema.numbers, 128), 0] if binned else [0]
