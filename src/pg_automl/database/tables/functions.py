"""Reading a table of custom losses and metrics, kept as Python source text."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedTable, shown
from pg_automl.database.interface import Database, Table
from pg_automl.database.names import locate, table_parts
from pg_automl.database.relation import Relation
from pg_automl.database.tables.checks import require_columns
from pg_automl.database.trust import read_trusted
from pg_automl.hyperparameters.metrics import CUSTOM
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import DefineFunctions

COLUMNS = {"id": "serial", "name": "text PRIMARY KEY", "description": "text", "object": "bytea"}
_NAMING_KEYS = ("loss", "metrics", "weighted_metrics")
SOURCE_HINT = "Pass Python source over torch tensors: def f(y_true, y_pred): return ..."


class Functions:
    """The custom functions of one call, read afresh. Without a table there are none."""

    def __init__(self, db: Database, object_table: str | None) -> None:
        self.table: str | None = None
        """Schema-qualified, for summaries."""
        self._sources: dict[str, str] = {}
        if object_table is not None:
            table = function_table(db, object_table)
            self._sources = {
                name: source_text(name, blob) for name, blob in read_functions(db, table).items()
            }
            self.table = db.value(
                "SELECT pg_catalog.format('%I.%I', $1, $2)", *vars(table).values()
            )

    @staticmethod
    def of_model(db: Database, model: Table) -> Functions:
        """Read them from the table that a fit's summary names."""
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
        """Define them in the service. Call this before the data is prepared."""
        if self._sources:
            connection.call(DefineFunctions(self._sources))


def function_table(db: Database, text: str | None) -> Table:
    *schema, name = table_parts(text, "input")
    own = db.extension_schema
    if schema not in ([], [own]):
        raise InvalidParameter(f"object_table must be in the schema {own}, not {schema[0]}")
    return Table(own, name)


def existing_function_table(db: Database, table: Table) -> Table:
    if not locate(db, table):
        raise UndefinedTable(f"table '{table.schema}.{table.name}' does not exist")
    return require_columns(Relation(db, table), "a table of custom functions", *COLUMNS).table


def read_functions(db: Database, table: Table) -> dict[str, bytes | None]:
    rows = read_trusted(
        db, existing_function_table(db, table), "name::text, object::bytea", "custom functions"
    )
    return {row["name"]: row["object"] for row in rows}


def source_text(name: str, blob: bytes | None) -> str:
    if not blob:
        raise InvalidParameter(
            f"the object of function {shown(name)} is NULL or empty", SOURCE_HINT
        )
    if blob.startswith(b"\x80"):
        raise InvalidParameter(
            f"the object of function {shown(name)} is a pickle, which is never loaded", SOURCE_HINT
        )
    try:
        return blob.decode()
    except UnicodeDecodeError:
        raise InvalidParameter(
            f"the object of function {shown(name)} is not UTF-8 text", SOURCE_HINT
        ) from None
