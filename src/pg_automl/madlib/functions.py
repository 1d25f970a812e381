"""Tables of custom losses and metrics, kept as Python source text."""

from __future__ import annotations

import ast
from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedObject, UndefinedTable, shown
from pg_automl.database.interface import Database, Table
from pg_automl.database.names import locate, require_new, table_parts
from pg_automl.database.relation import Relation
from pg_automl.hyperparameters.metrics import CUSTOM
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.madlib.tables import drop_if_empty, require_columns
from pg_automl.madlib.trust import read_trusted, require_superuser
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    DefineFunctions,
)

_COLUMNS = {"id": "serial", "name": "text PRIMARY KEY", "description": "text", "object": "bytea"}
_NAMING_KEYS = ("loss", "metrics", "weighted_metrics")
_EXAMPLE = "Pass Python source over torch tensors: def f(y_true, y_pred): return ..."
_TOP_K = """\
def top_{k}_accuracy(y_true, y_pred):
    own = y_pred.gather(1, y_true.argmax(1, keepdim=True))
    return (y_pred > own).sum(1) < {k}
"""


def load_custom_function(
    db: Database,
    object_table: str | None,
    name: str | None,
    description: str | None,
    blob: bytes | None = None,
) -> None:
    require_superuser(db, "load a custom function")
    table = _table(db, object_table)
    if not name:
        raise InvalidParameter("NULL/empty function name")
    source = _source(name, blob)
    if not locate(db, table):
        require_new(db, [table])
        db.create(table, _COLUMNS, "pg_automl: custom losses and metrics")
        db.query(f"GRANT SELECT ON {table} TO automl_user")
    if name in _read(db, table):
        raise InvalidParameter(f'"{table.name}" already has a function {shown(name)}')
    insert = f"INSERT INTO {table} (name, description, object) VALUES ($1, $2, $3)"
    db.query(insert, name, description, source.encode())


def load_top_k_accuracy_function(db: Database, object_table: str | None, k: int | None) -> None:
    k = Parameter(int, low=1).check("k", k or 0)
    description = f"returns top_{k}_accuracy"
    source = _TOP_K.format(k=k).encode()
    load_custom_function(db, object_table, f"top_{k}_accuracy", description, source)


def delete_custom_function(
    db: Database, object_table: str | None, id: int | None = None, name: str | None = None
) -> None:
    require_superuser(db, "delete a custom function")
    table = _existing(db, _table(db, object_table))
    delete = f"DELETE FROM {table} WHERE id = $1::pg_catalog.int4 OR name = $2 RETURNING 1"
    if not db.query(delete, id, name):
        raise UndefinedObject(f'"{table.name}" has no function {shown(name or id)}')
    drop_if_empty(db, table)


class Functions:
    """The custom functions of one call, read afresh. Without a table there are none."""

    def __init__(self, db: Database, object_table: str | None) -> None:
        self.table: str | None = None
        """Schema-qualified, for summaries."""
        self._sources: dict[str, str] = {}
        if object_table is not None:
            table = _table(db, object_table)
            self._sources = {name: _text(name, blob) for name, blob in _read(db, table).items()}
            self.table = db.value(
                "SELECT pg_catalog.format('%I.%I', $1, $2)", *vars(table).values()
            )

    @staticmethod
    def of_model(db: Database, model: Table) -> Functions:
        """From the table that a fit's summary names."""
        summary = locate(db, model.sibling("_summary"))
        if summary is None or not Relation(db, summary).has("object_table"):
            return Functions(db, None)
        return Functions(db, db.value(f"SELECT object_table::pg_catalog.text FROM {summary}"))

    def mark(self, compile_keys: dict[str, Any]) -> dict[str, Any]:
        """Compile parameters, or a grid of them, with the names of these functions marked."""
        return {
            k: self.marked(v) if k.lower() in _NAMING_KEYS else v for k, v in compile_keys.items()
        }

    def marked(self, names: Any) -> Any:
        if isinstance(names, list):
            return list(map(self.marked, names))
        return CUSTOM + names if isinstance(names, str) and names in self._sources else names

    def send(self, connection: Connection) -> None:
        """Before the data is prepared."""
        if self._sources:
            connection.call(DefineFunctions(self._sources))


def _table(db: Database, text: str | None) -> Table:
    *schema, name = table_parts(text, "input")
    own = db.extension_schema
    if schema not in ([], [own]):
        raise InvalidParameter(f"object_table must be in the schema {own}, not {schema[0]}")
    return Table(own, name)


def _existing(db: Database, table: Table) -> Table:
    if not locate(db, table):
        raise UndefinedTable(f"table '{table.schema}.{table.name}' does not exist")
    return require_columns(Relation(db, table), "a table of custom functions", *_COLUMNS).table


def _read(db: Database, table: Table) -> dict[str, bytes | None]:
    rows = read_trusted(db, _existing(db, table), "name::text, object::bytea", "custom functions")
    return {row["name"]: row["object"] for row in rows}


def _text(name: str, blob: bytes | None) -> str:
    if not blob:
        raise InvalidParameter(f"the object of function {shown(name)} is NULL or empty", _EXAMPLE)
    if blob.startswith(b"\x80"):
        raise InvalidParameter(
            f"the object of function {shown(name)} is a pickle, which is never loaded", _EXAMPLE
        )
    try:
        return blob.decode()
    except UnicodeDecodeError:
        raise InvalidParameter(
            f"the object of function {shown(name)} is not UTF-8 text", _EXAMPLE
        ) from None


def _source(name: str, blob: bytes | None) -> str:
    source = _text(name, blob)
    try:
        tree = ast.parse(source, name)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InvalidParameter(f"function {shown(name)} is not Python: {error}", _EXAMPLE) from None
    if not any(isinstance(node, ast.FunctionDef) for node in tree.body):
        raise InvalidParameter(f"the source of {shown(name)} defines no function", _EXAMPLE)
    return source
