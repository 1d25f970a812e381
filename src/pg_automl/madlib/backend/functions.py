"""`load_custom_function`, `load_top_k_accuracy_function` and `delete_custom_function`."""

from __future__ import annotations

import ast

from pg_automl.common.errors import InvalidParameter, UndefinedObject, shown
from pg_automl.database.interface import Database
from pg_automl.database.names import locate, require_new
from pg_automl.database.tables.checks import drop_if_empty
from pg_automl.database.tables.functions import (
    COLUMNS,
    SOURCE_HINT,
    existing_function_table,
    function_table,
    read_functions,
    source_text,
)
from pg_automl.database.trust import require_superuser
from pg_automl.hyperparameters.parameters import Parameter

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
    object: str | None = None,
) -> None:
    """The source is the `blob` of one form, or the text `object` of the other."""
    require_superuser(db, "load a custom function")
    table = function_table(db, object_table)
    if not name:
        raise InvalidParameter("NULL/empty function name")
    source = _source(name, object.encode() if object else blob)
    if not locate(db, table):
        require_new(db, [table])
        db.create(table, COLUMNS, "pg_automl: custom losses and metrics")
        db.query(f"GRANT SELECT ON {table} TO automl_user")
    if name in read_functions(db, table):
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
    table = existing_function_table(db, function_table(db, object_table))
    delete = f"DELETE FROM {table} WHERE id = $1::pg_catalog.int4 OR name = $2 RETURNING 1"
    if not db.query(delete, id, name):
        raise UndefinedObject(f'"{table.name}" has no function {shown(name or id)}')
    drop_if_empty(db, table)


def _source(name: str, blob: bytes | None) -> str:
    source = source_text(name, blob)
    try:
        tree = ast.parse(source, name)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InvalidParameter(
            f"function {shown(name)} is not Python: {error}", SOURCE_HINT
        ) from None
    if not any(isinstance(node, ast.FunctionDef) for node in tree.body):
        raise InvalidParameter(f"the source of {shown(name)} defines no function", SOURCE_HINT)
    return source
