"""`<serving>_history`: the models that a serving table held before its present one."""

from __future__ import annotations

from pg_automl.common.errors import DuplicateTable, NameTooLong, NotPermitted, WrongState
from pg_automl.database.interface import Database, Table
from pg_automl.database.lifecycle import fits
from pg_automl.database.names import fits_in_a_name, locate
from pg_automl.database.relation import Relation

KEPT_MODELS = 10
"""Older rows keep all but their weights."""
_MODEL = {
    "mst_key": "integer",
    "model_weights": "bytea",
    "model_arch": "json",
    "published_from": "text",
    "published_at": "timestamptz",
    "source_table": "text",
    "objective": "text",
    "score": "float8",
}
_NAMES = ", ".join(_MODEL)
_COLUMNS = {
    "version": "integer PRIMARY KEY",
    **_MODEL,
    "replaced_at": "timestamptz NOT NULL",
    "rolled_back": "boolean NOT NULL",
}
_MAY_WRITE = """
SELECT pg_catalog.bool_and(pg_catalog.has_table_privilege($1, needed))
FROM pg_catalog.unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) needed
"""


def table_of(db: Database, serving: Relation) -> Table | None:
    """Return its history, if it has one."""
    found = locate(db, serving.table.sibling("_history"))
    history = Relation(db, found) if found else None
    return found if history and history.has(*_COLUMNS) and history.owner == serving.owner else None


def keep(db: Database, serving: Relation) -> None:
    """Record the model that is about to be replaced. The caller has locked its row."""
    history = table_of(db, serving) or create(db, serving)
    name = serving.table.name
    refusal = f'the model in "{name}" would be lost, since "{name}_history"'
    if history is None and not fits_in_a_name(db, f"{name}_history"):
        raise NameTooLong(f"{refusal} is too long a name", "Rename the serving table.")
    if history is None and locate(db, serving.table.sibling("_history")):
        raise DuplicateTable(f"{refusal} is another table", "Rename one of the two.")
    if history is None:
        hint = "The serving table's owner creates it, by publishing once."
        raise NotPermitted(f"{refusal} does not exist, and you may not create it", hint)
    if not db.value(_MAY_WRITE, str(history)):
        raise NotPermitted(f"{refusal} cannot be written", "It needs SELECT, INSERT and UPDATE.")
    _record(db, history, serving, rolled_back=False)


def restore(db: Database, serving: Relation) -> None:
    """Put back the model that the present one replaced. The caller has locked its row."""
    name = serving.table.name
    history = table_of(db, serving)
    # By the time, so that a publication that went unrecorded is never passed over.
    found = history and db.query(
        f"SELECT h.version, h.model_weights IS NOT NULL AS whole FROM {history} h"
        f" JOIN {serving.table} s ON s.published_at = h.replaced_at"
        " WHERE NOT h.rolled_back ORDER BY h.version DESC LIMIT 1"
    )
    if not history or not found:
        raise WrongState(f'"{name}" has no earlier model to roll back to', "Publish another.")
    if not found[0]["whole"]:
        raise WrongState(
            f'the earlier model of "{name}" is no longer kept',
            f"A history keeps the weights of {KEPT_MODELS} models. Publish another.",
        )
    version = found[0]["version"]
    _record(db, history, serving, rolled_back=True, spare=version)
    db.query(
        f"WITH earlier AS (DELETE FROM {history} WHERE version = $1 RETURNING *)"
        f" UPDATE {serving.table} SET ({_NAMES}) = (SELECT {_NAMES} FROM earlier)",
        version,
    )


def create(db: Database, serving: Relation) -> Table | None:
    """Give a serving table its history, if the name is free and the caller may."""
    history = serving.table.sibling("_history")
    may_create = db.value("SELECT pg_catalog.has_schema_privilege($1, 'CREATE')", history.schema)
    if not (may_create and fits.acts_for(db, serving.owner) and fits_in_a_name(db, history.name)):
        return None
    if locate(db, history):  # some other table has the name
        return None
    db.create(history, _COLUMNS, "pg_automl: the earlier models of a serving table")
    fits.give(db, history, serving.owner)
    return history


def _record(
    db: Database, history: Table, serving: Relation, rolled_back: bool, spare: int = 0
) -> None:
    db.query(
        f"INSERT INTO {history} (version, replaced_at, rolled_back, {_NAMES})"
        f" SELECT (SELECT COALESCE(pg_catalog.max(version), 0) + 1 FROM {history}),"
        f" pg_catalog.now(), $1, {_NAMES} FROM {serving.table}",
        rolled_back,
    )
    db.query(
        f"UPDATE {history} SET model_weights = NULL WHERE version IN (SELECT version FROM {history}"
        " WHERE model_weights IS NOT NULL AND version <> $1"
        f" ORDER BY version DESC OFFSET {KEPT_MODELS})",
        spare,
    )
