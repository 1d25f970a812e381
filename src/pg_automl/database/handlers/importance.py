"""`automl_importance`. It only reads, so it works in a view and in a read-only transaction."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter, WrongType, shown
from pg_automl.database.interface import Database, Row
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.tables.outputs import Outputs
from pg_automl.hyperparameters.parameters import Parameter, with_defaults
from pg_automl.protocol.fitting import RankParameters
from pg_automl.search.policies.observations import observations

_OPTIONS = {"top": Parameter(float, 0.2, low=0.01, high=0.5)}


def automl_importance(db: Database, model_table: str | None, options: Any) -> list[Row]:
    if not isinstance(options, dict | None):
        raise InvalidParameter(
            f"options must be a JSON object, not {shown(options)}", 'For example: {"top": 0.1}.'
        )
    top = with_defaults("option", options or {}, _OPTIONS)["top"]
    model = Relation.named(db, model_table).table
    for suffix, column in (("_summary", "plan"), ("_info", "ledger")):
        table = model.sibling(suffix)
        if not (locate(db, table) and Relation(db, table).has(column)):
            raise WrongType(
                f'"{model.name}" is not a search: it has no "{table.name}" with a {column} column',
                "Pass the output table of automl_fit.",
            )
    _, ledger, _ = Outputs.open(db, model)
    with db.connect() as connection:
        shares = connection.call(RankParameters(ledger.plan.space, observations(ledger), top))
    return [{"parameter": name, "importance": share} for name, share in shares.items()]
