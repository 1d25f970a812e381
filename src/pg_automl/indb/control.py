"""Seeing the segments, and seeing and stopping fits."""

from __future__ import annotations

import contextlib
import json

from pg_automl.core.errors import Unavailable
from pg_automl.indb.database import Database, Row, Table
from pg_automl.indb.durable import LOCK_CLASS
from pg_automl.indb.names import display, table_parts

_DURABLE_SEARCHES = f"""
SELECT n.nspname, m.relname,
       (SELECT pg_catalog.min(l.pid) FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d
          ON d.oid = l.database AND d.datname = pg_catalog.current_database()
        WHERE l.locktype = 'advisory' AND l.granted AND l.objsubid = 2
          AND l.classid = {LOCK_CLASS}::pg_catalog.oid AND l.objid = m.oid) AS pid
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_class s ON s.oid = a.attrelid AND s.relkind = 'r'
JOIN pg_catalog.pg_namespace n ON n.oid = s.relnamespace
JOIN pg_catalog.pg_class m ON m.relnamespace = n.oid
 AND m.relname = pg_catalog.left(s.relname::pg_catalog.text, -8)::pg_catalog.name
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid
 AND c.relname = pg_catalog.concat(m.relname, '_checkpoint')::pg_catalog.name
WHERE a.attname = 'bookkeeping'
  AND a.atttypid = 'pg_catalog.jsonb'::pg_catalog.regtype::pg_catalog.oid
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = s.oid AND attname = 'state')
  AND pg_catalog.pg_has_role(s.relowner, 'USAGE')
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
  AND pg_catalog.has_table_privilege(s.oid, 'SELECT')
  AND NOT pg_catalog.pg_is_other_temp_schema(n.oid)
"""
_STORED_PROGRESS = {"diagonal", "diagonals", "iterations_done", "iterations_total", "best_score"}


def segments(db: Database) -> list[Row]:
    with db.connect() as connection:
        return list(connection.call("status")["segments"])


def progress(db: Database) -> list[Row]:
    """Fits under way come from the service; unfinished durable ones, from their tables."""
    fits: list[tuple[Table, Row]] = []
    with contextlib.suppress(Unavailable), db.connect() as connection:
        listed = connection.call("fits", **_scope(db))["fits"]
        fits = [(Table(*fit["model_table"]), fit) for fit in listed]
    live = {table for table, _ in fits}
    for search in db.query(_DURABLE_SEARCHES):
        table = Table(search["nspname"], search["relname"])
        query = f"SELECT state, bookkeeping -> 'progress' AS last FROM {table.sibling('_summary')}"
        for summary in () if table in live else db.query(query):
            state, last = str(summary["state"]), json.loads(summary["last"] or "{}")
            if search["pid"] or state == "running":
                state = "running" if search["pid"] else "interrupted"
            last = last if isinstance(last, dict) else {}
            known = {k: v for k, v in last.items() if k in _STORED_PROGRESS and type(v) is not str}
            if state != "finished":
                fits.append((table, known | {"state": state, "pid": search["pid"]}))
    return [fit | {"model_table": display(db, table)} for table, fit in fits]


def automl_stop(db: Database, model_table: str | None) -> bool:
    """The fit's table may not be committed yet, so its name is resolved by hand."""
    *schemas, name = table_parts(model_table, "input")
    schemas = schemas or db.value("SELECT pg_catalog.current_schemas(false)::pg_catalog.text[]")
    with db.connect() as connection:
        return any(
            connection.call("stop", model_table=[schema, name], **_scope(db))["stopped"]
            for schema in schemas
        )


def _scope(db: Database) -> Row:
    caller = db.caller
    return {"database": caller["database"], "role": None if caller["superuser"] else caller["role"]}
