"""signal_net, as the search sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.models.family import Family, Grids, Network, Params, Stack
from pg_automl.models.signal_net import space
from pg_automl.models.signal_net.bank.network import Bank, bank_cost
from pg_automl.models.signal_net.classic import Classic, classic_cost
from pg_automl.models.signal_net.compressing import SharedPass
from pg_automl.models.signal_net.inputs import shape_of
from pg_automl.models.signal_net.parameters import DEFAULTS, PARAMETERS
from pg_automl.models.signal_net.pooled import Pooled, is_long, pooled_cost

_NETWORKS = {"pooled": Pooled, "bank": Bank, "classic": Classic}
_COSTS = {"pooled": pooled_cost, "bank": bank_cost, "classic": classic_cost}


class SignalNet(Family):
    name = "signal_net"
    parameters = PARAMETERS

    def resolve(self, params: Params) -> dict[str, Any]:
        """Only the keys that the chosen form reads, so that one grid can span several forms."""
        given = super().resolve(params)
        return {"preset": given["preset"]} | {
            key: default if given[key] is None else given[key]
            for key, default in DEFAULTS[given["preset"]].items()
        }

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        return space.arms(schema, given)

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        return space.portfolio(schema) if self.accepts(schema) else ()

    def exploration(self, schema: Schema) -> Sequence[Grids]:
        return space.exploration(schema)

    def search(self, schema: Schema) -> Params:
        return space.budget(schema)

    def build(self, params: Params, schema: Schema) -> Network:
        if schema.has_lifetimes and params["preset"] == "bank":
            raise InvalidParameter("preset bank cannot learn lifetimes", "Use pooled or classic.")
        return _NETWORKS[params["preset"]](params, schema)

    def learner(self, params: Params) -> str:
        return "closed_form" if params["preset"] == "bank" else "gradient"

    def stack_type(self, params: Params, schema: Schema) -> type[Stack] | None:
        # Only the compressor is shared, and at stride 1 it is a small part of the classic form.
        form = params["preset"]
        dominates = form == "pooled" or (form == "classic" and params["conv_stride"] > 1)
        return SharedPass if dominates and is_long(shape_of(schema)) else None

    def growth(self, params: Params) -> Mapping[str, tuple[str, int]]:
        convolves = params["preset"] == "pooled" and params["conv_depth"]
        return {"kernel": ("conv_kernel_size", 2)} if convolves else {}

    def cost(self, params: Params, schema: Schema) -> float:
        return _COSTS[params["preset"]](params, schema)
