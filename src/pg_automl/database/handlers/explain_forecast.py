"""`automl_explain` on a forecast. Its row names a series and a time, and the history is read."""

from __future__ import annotations

import json
from dataclasses import astuple
from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, WrongType, shown
from pg_automl.common.layout import Layout
from pg_automl.database.handlers.forecast import send_series
from pg_automl.database.interface import Database, Table
from pg_automl.database.lifecycle.catalog import provenance
from pg_automl.database.names import remembered_table
from pg_automl.database.relation import Relation
from pg_automl.database.sources.time_columns import moment
from pg_automl.database.tables import models
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.predicting import OpenModel
from pg_automl.protocol.understanding import ExplainStep

TABLE_OPTIONS = {"source_table": Parameter(str), "future_table": Parameter(str)}
_TABLE_OF_TYPE = """
SELECT n.nspname, c.relname FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.reltype = $1::pg_catalog.oid AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""


def explain_forecast(
    db: Database,
    model_table: str | None,
    text: str,
    input_type: int | None,
    given: dict[str, Any],
    target: int,
) -> list[tuple[Any, ...]]:
    """Return a feature, its value and its contribution for each part of the forecast."""
    row = json.loads(text, parse_int=str, parse_float=str)
    if isinstance(row, str):
        row = json.loads(row, parse_int=str, parse_float=str) if row.startswith("{") else row
    if not isinstance(row, dict):
        raise WrongType(f"the input is {shown(row)}, not a row or a JSON object")
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, given["mst_key"])
    source = _source(db, model, given["source_table"])
    with db.connect() as connection:
        trained = connection.call(OpenModel(blob)).layout
        assert trained.time
        keys = trained.series.names if trained.series else []
        for name in (*keys, trained.time.name):
            if name not in row:
                hint = "Pass a row of the forecast, or of its future_table."
                raise UndefinedColumn(f'the input has no column "{name}"', hint)
        if row[trained.time.name] is None:
            raise InvalidParameter(f'"{trained.time.name}" is NULL in the input')
        future = _future(db, trained, given["future_table"], input_type, source)
        layout = send_series(db, connection, trained, source, future)
        assert layout.time
        series = tuple(_key(row[name], source.attribute(name).base) for name in keys)
        time = moment(db, layout.time, row[trained.time.name])
        return [astuple(part) for part in connection.call(ExplainStep(series, time, target))]


def _source(db: Database, model: Relation, named: str | None) -> Relation:
    """By default it is the table that the model was fitted on."""
    if named is not None:
        return Relation.named(db, named)
    remembered = provenance(db, model.table, None)["source_table"]
    table = remembered_table(db, remembered, model.table.schema)
    if table is None:
        raise InvalidParameter(
            "the table that this model was fitted on cannot be found",
            "Name the history with the option source_table.",
        )
    return Relation(db, table)


def _future(
    db: Database, trained: Layout, named: str | None, input_type: int | None, source: Relation
) -> Relation | None:
    """By default it is the input's own table, if that has the features; or else the source."""
    if named is not None:
        return Relation.named(db, named)
    if not trained.features:
        return None
    for found in db.query(_TABLE_OF_TYPE, input_type or 0):
        own = Relation(db, Table(found["nspname"], found["relname"]))
        if own.has(*(feature.name for feature in trained.features)):
            return own
    return source


def _key(value: Any, base: str) -> str | None:
    """Spell it as the history's keys are packed: with no padding, and no zeros at its end."""
    if not isinstance(value, str):
        return None if value is None else json.dumps(value)
    if base == "numeric" and "." in value:
        return value.rstrip("0").removesuffix(".")
    return value.rstrip(" ") if base == "bpchar" else value
