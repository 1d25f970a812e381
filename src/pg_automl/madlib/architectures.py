"""Architecture tables: `load_model`, `delete_model`, and reading them for a fit."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterable
from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedObject
from pg_automl.common.limits import check_limit
from pg_automl.database.interface import Database
from pg_automl.database.names import existing_table, locate, new_table, output_table
from pg_automl.database.relation import Relation
from pg_automl.hyperparameters.config import KERAS, Architecture
from pg_automl.madlib.tables import drop_if_empty, require_columns
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    LoadWeights,
)

_COLUMNS = {
    "model_id": "integer PRIMARY KEY",
    "model_arch": "json",
    "model_weights": "bytea",
    "name": "text",
    "description": "text",
    "__internal_madlib_id__": "text",
}
_WHAT = "an architecture table"
_MAX_CHARACTERS = 4_000_000
_MAX_NESTING = 64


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
    require_columns(Relation(db, table), _WHAT, *_COLUMNS)
    db.query(
        f"INSERT INTO {table} ({', '.join(_COLUMNS)})"
        " SELECT COALESCE(pg_catalog.max(model_id), 0) + 1, $1::pg_catalog.json,"
        f" $2::pg_catalog.bytea, $3, $4, $5 FROM {table}",
        model_arch, blob, name, description, uuid.uuid4().hex,
    )  # fmt: skip


def delete_model(db: Database, keras_model_arch_table: str | None, model_id: int | None) -> None:
    db.require_writable("delete_model")
    table = existing_table(db, keras_model_arch_table)
    require_columns(Relation(db, table), _WHAT, *_COLUMNS)
    delete = f"DELETE FROM {table} WHERE model_id = $1::pg_catalog.int4 RETURNING 1"
    if not db.query(delete, model_id):
        raise UndefinedObject(f'"{table.name}" has no model_id {model_id}')
    drop_if_empty(db, table)


class Library:
    """An architecture table, opened for reading."""

    def __init__(self, db: Database, name: str | None) -> None:
        self._db = db
        relation = Relation.named(db, name)
        self.table = require_columns(relation, _WHAT, *list(_COLUMNS)[:3]).table

    def ids(self, listed: Iterable[Any] | None) -> list[int]:
        """`listed` without repeats, once each is known to be there."""
        listed = list(listed or ())
        if not listed or not all(type(model_id) is int for model_id in listed):
            raise InvalidParameter(f"model_id_list must list some model ids, not {listed}")
        for model_id in (ids := list(dict.fromkeys(listed))):
            self._column(model_id, "1")
        return ids

    def architecture(self, model_id: int | None) -> Architecture:
        what = f'model_arch {model_id} of "{self.table.name}"'
        text = self._column(model_id, "model_arch::pg_catalog.text") or "null"
        check_limit(f"the length of {what}", len(text), _MAX_CHARACTERS)
        try:
            document = json.loads(text)
            nesting = _nesting(document)
        except RecursionError:
            nesting = _MAX_NESTING + 1
        except ValueError as error:
            raise InvalidParameter(f"{what} cannot be read: {error}") from None
        check_limit(f"the nesting of {what}", nesting, _MAX_NESTING)
        if isinstance(document, dict) and isinstance(document.get("family"), str):
            return Architecture(document.pop("family").lower(), model_id, document)
        if isinstance(document, dict) and "class_name" in document:
            return Architecture(KERAS, model_id, document)
        raise InvalidParameter(
            f"{what} is neither a Keras model nor one of our families",
            'Load the text of model.to_json(), or something like {"family": "mlp"}.',
        )

    def weights(self, model_id: int | None) -> bytes | None:
        return self._column(model_id, "model_weights::pg_catalog.bytea") or None

    def send_weights(
        self, connection: Connection, architectures: Iterable[Architecture]
    ) -> dict[str, str]:
        """`Plan.starting`, for a fit whose data has been prepared."""
        return {
            str(architecture.model_id): send_weights(connection, architecture, blob)
            for architecture in architectures
            if (blob := self.weights(architecture.model_id))
        }

    def _column(self, model_id: int | None, expression: str) -> Any:
        query = f"SELECT {expression} AS v FROM {self.table} WHERE model_id = $1::pg_catalog.int4"
        if rows := self._db.query(query, model_id):
            return rows[0]["v"]
        raise UndefinedObject(f'"{self.table.name}" has no model_id {model_id}')


def send_weights(
    connection: Connection, architecture: Architecture, blob: bytes, warm: bool = False
) -> str:
    """The name of the blob that a trial of `architecture` can start from."""
    return connection.call(LoadWeights(architecture, blob, warm))


def _nesting(document: Any) -> int:
    depth, level = 0, [document]
    while level := [
        child
        for value in level
        if isinstance(value, dict | list)
        for child in (value.values() if isinstance(value, dict) else value)
    ]:
        depth += 1
    return depth
