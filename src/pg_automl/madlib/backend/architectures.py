"""`load_model` and `delete_model`."""

from __future__ import annotations

import uuid

from pg_automl.common.errors import InvalidParameter, UndefinedObject
from pg_automl.database.interface import Database
from pg_automl.database.names import existing_table, locate, new_table, output_table
from pg_automl.database.relation import Relation
from pg_automl.database.tables.architectures import WHAT
from pg_automl.database.tables.checks import drop_if_empty, require_columns

_COLUMNS = {
    "model_id": "integer PRIMARY KEY",
    "model_arch": "json",
    "model_weights": "bytea",
    "name": "text",
    "description": "text",
    "__internal_madlib_id__": "text",
}


def load_model(
    db: Database,
    keras_model_arch_table: str | None,
    model_arch: str | None,
    name: str | None,
    description: str | None,
    blob: bytes | None = None,
) -> None:
    db.require_writable("load_model")
    if model_arch is None:
        raise InvalidParameter("model_arch is NULL")
    table = locate(db, output_table(db, keras_model_arch_table))
    table = table or locate(db, str(keras_model_arch_table))
    if table is None:
        table = new_table(db, keras_model_arch_table)
        db.create(table, _COLUMNS, "pg_automl: architectures and starting weights")
    require_columns(Relation(db, table), WHAT, *_COLUMNS)
    db.query(
        f"INSERT INTO {table} ({', '.join(_COLUMNS)})"
        " SELECT COALESCE(pg_catalog.max(model_id), 0) + 1, $1::pg_catalog.json,"
        f" $2::pg_catalog.bytea, $3, $4, $5 FROM {table}",
        model_arch,
        blob,
        name,
        description,
        uuid.uuid4().hex,
    )


def delete_model(db: Database, keras_model_arch_table: str | None, model_id: int | None) -> None:
    db.require_writable("delete_model")
    table = existing_table(db, keras_model_arch_table)
    require_columns(Relation(db, table), WHAT, *_COLUMNS)
    delete = f"DELETE FROM {table} WHERE model_id = $1::pg_catalog.int4 RETURNING 1"
    if not db.query(delete, model_id):
        raise UndefinedObject(f'"{table.name}" has no model_id {model_id}')
    drop_if_empty(db, table)
