"""`automl_drop`: the tables that a fit made, and no others."""

from __future__ import annotations

from pg_automl.common import serial
from pg_automl.common.errors import WrongType
from pg_automl.database.handlers.durable import exclusively
from pg_automl.database.interface import Database, Table
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.tables import definitions
from pg_automl.database.tables.outputs import extra_tables, selection_table

_SEARCH_STATE = ("_data", "_checkpoint")
_SUFFIXES = ("_info", "_summary", "_schedule", *_SEARCH_STATE)
_FORGET_STATE = """
UPDATE {} SET bookkeeping =
    pg_catalog.jsonb_set(bookkeeping, ARRAY['suffixes'], (bookkeeping -> 'suffixes') - $1)
"""


def automl_drop(db: Database, model_table: str | None, keep_model: bool | None) -> None:
    model = Relation.named(db, model_table)
    if not model.has("model_weights", "model_arch") or model.has("model_id"):
        raise WrongType(f'"{model.table.name}" is not the model table of a fit')
    with exclusively(db, model):
        tables = _tables_of(db, model)
        if keep_model:
            tables = [t for t in tables if t in map(model.table.sibling, _SEARCH_STATE)]
        if tables:
            db.query(f"DROP TABLE {', '.join(map(str, tables))}")
        if tables and keep_model:  # or a later table of such a name would pass for the fit's
            summary = model.table.sibling("_summary")
            db.ensure_replica_identity(summary)
            db.query(_FORGET_STATE.format(summary), list(_SEARCH_STATE))


def _tables_of(db: Database, model: Relation) -> list[Table]:
    table = model.table
    summary = locate(db, table.sibling("_summary"))
    columns = Relation(db, summary).attributes if summary else {}
    tables = [table]
    if "bookkeeping" in columns:
        bookkeeping = serial.parse("bookkeeping", db.value(f"SELECT bookkeeping FROM {summary}"))
        selection = selection_table(table, bookkeeping)
        tables += [table.sibling(s) for s in _SUFFIXES if s in bookkeeping["suffixes"]]
        tables += [selection, selection.sibling("_summary")]
    elif summary and definitions.VERSION in columns:
        tables += extra_tables(db, table, Relation(db, summary))
        tables += [table.sibling("_summary")] + [table.sibling("_info")] * ("model_info" in columns)
    # The summary is its owner's to edit, and must not steer a superuser at another's table.
    return [t for t in tables if locate(db, t) and Relation(db, t).owner == model.owner]
