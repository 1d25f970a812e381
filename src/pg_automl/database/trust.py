"""Who may make the service run code or write files: superusers, through tables of their own."""

from __future__ import annotations

from collections.abc import Sequence

from pg_automl.common.errors import NotPermitted
from pg_automl.database.interface import Database, Row, Table
from pg_automl.hyperparameters.space import Space
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import KeepLogs

_WRITERS = """
SELECT c.reltype::int8 AS type, c.relkind = 'r' AND NOT EXISTS (
           SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)) AS plain,
       (SELECT r.rolname FROM pg_roles r
        WHERE NOT r.rolsuper AND r.rolname <> 'pg_write_all_data' AND EXISTS (
            SELECT FROM pg_roles g WHERE pg_has_role(r.oid, g.oid, 'MEMBER') AND (
                g.oid = c.relowner OR has_any_column_privilege(g.oid, c.oid, 'INSERT, UPDATE')
                OR has_table_privilege(g.oid, c.oid, 'DELETE, TRUNCATE, TRIGGER')))
        ORDER BY r.rolname LIKE 'pg\\_%', 1 LIMIT 1) AS writer
FROM pg_class c WHERE c.oid = $1::regclass
"""


def require_superuser(db: Database, action: str) -> None:
    if not db.caller["superuser"]:
        raise NotPermitted(f"only a superuser may {action}")


def read_trusted(db: Database, table: Table, columns: str, purpose: str) -> Sequence[Row]:
    """The rows of a table that no one but superusers can write."""
    # The caller's own operators must not answer.
    with db.settings({"search_path": "pg_catalog, pg_temp"}):
        found = db.query(_WRITERS, str(table))[0]
        if found["writer"] or not found["plain"]:
            raise NotPermitted(
                f"{purpose} must come from a plain table that only superusers can write, "
                f'and "{table.name}" is not one',
                detail=found["writer"] and f'Role "{found["writer"]}" can write it.',
            )
        # By now the name might mean another table, whose rows would have another type.
        same = "pg_typeof(t.*)::oid = $1::oid"
        return db.query(f"SELECT {columns} FROM ONLY {table} t WHERE {same}", found["type"])


def uses_callbacks(db: Database, space: Space) -> bool:
    """Tell whether the space has any, and raise if it has and the caller may not use them."""
    used = any(space.choices("fit", "callbacks"))
    if used:
        require_superuser(db, "use callbacks, since they write files")
    return used


def allow_callbacks(db: Database, connection: Connection, space: Space) -> None:
    """Let the service obey them. It ignores them otherwise, so no stored plan makes it write."""
    if uses_callbacks(db, space):
        connection.call(KeepLogs())
