"""Names of tables and types, resolved as SQL resolves them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from pg_automl.common.errors import (
    DuplicateTable,
    InvalidParameter,
    NameTooLong,
    NotPermitted,
    UndefinedObject,
    UndefinedTable,
    shown,
    suggest,
)
from pg_automl.database.interface import Database, Table, quote

NAME_BYTES = 63
"""PostgreSQL cuts a longer name short."""
_PART = r'\s*(?:"((?:[^"]|"")+)"|([A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*))\s*'
_QUERY = re.compile(r"[\s(]*(select|with|table|values)\s+[^\s.]", re.IGNORECASE)
_TYPE_WITH_MODIFIER = re.compile(r"[a-z ]+\(\d+(,-?\d+)?\)[a-z ]*(\[\])?")
_STRANGERS_TYPE = """
SELECT pg_catalog.format_type(NULLIF(t.typbasetype, 0), t.typtypmod) AS base
FROM pg_catalog.pg_type t JOIN pg_catalog.pg_roles author ON author.oid = t.typowner
WHERE t.oid = pg_catalog.to_regtype($1)::pg_catalog.oid AND NOT author.rolsuper
  AND NOT pg_catalog.pg_has_role(author.oid, CURRENT_USER, 'MEMBER')
  AND (t.typtype <> 'e' OR EXISTS (SELECT FROM pg_catalog.pg_cast WHERE casttarget = t.oid))
"""
"""Finds a type whose checks or casts could run another role's code. A plain enum has none."""
_LOCATE = """
SELECT n.nspname, c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = pg_catalog.to_regclass($1)::pg_catalog.oid
"""
_FIRST_SCHEMA = """
SELECT n.nspname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = $1 AND n.nspname = ANY ($2)
ORDER BY pg_catalog.array_position($2, n.nspname::pg_catalog.text) LIMIT 1
"""
_READABLE = """
SELECT c.oid::pg_catalog.regclass::pg_catalog.text AS name
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
  AND pg_catalog.has_any_column_privilege(c.oid, 'SELECT')
LIMIT 5000
"""


def identifiers(what: str, text: str, separator: str) -> list[str]:
    """Split a dotted name or a list of names, unquoting or folding each."""
    pattern = re.compile(rf"{_PART}({re.escape(separator)}|\Z)")
    names = []
    match = pattern.match(text)
    while match:
        quoted, bare, more = match.groups()
        names.append(quoted.replace('""', '"') if quoted else bare.encode().lower().decode())
        if not more or (separator == "," and match.end() == len(text.rstrip())):
            return names
        match = pattern.match(text, match.end())
    raise InvalidParameter(
        f"{what} {shown(text)} is not a valid name",
        "A name with spaces or punctuation needs double quotes: '\"like this\"'.",
    )


def table_parts(text: str | None, side: str) -> list[str]:
    if text is None or not text.strip():
        raise InvalidParameter(f"NULL/empty {side} table name")
    if side == "input" and _QUERY.match(text):
        raise InvalidParameter(
            f"{shown(text)} is a query, and not the name of a table",
            "Make a view of it, and pass the view's name: CREATE VIEW name AS SELECT ...",
        )
    parts = identifiers(f"{side} table", text, ".")
    if len(parts) > 2:
        raise InvalidParameter(f"{side} table {shown(text)} has too many dots")
    return parts


def locate(db: Database, name: str | Table) -> Table | None:
    if isinstance(name, Table) and _bytes(db, name.name) > NAME_BYTES:
        return None  # PostgreSQL would cut it short, and find some other table
    rows = db.query(_LOCATE, str(name))
    return Table(rows[0]["nspname"], rows[0]["relname"]) if rows else None


def existing_table(db: Database, text: str | None) -> Table:
    table = locate(db, ".".join(map(quote, table_parts(text, "input"))))
    if table is None:
        readable = [row["name"] for row in db.query(_READABLE)]
        off_the_path = (name for name in readable if name.endswith(f".{text}"))
        hint = suggest(next(off_the_path, text), readable)
        raise UndefinedTable(f"table '{text}' does not exist", hint and hint.replace('""', '"'))
    return table


def name_to_remember(db: Database, text: str | None, record: Table) -> str | None:
    """Spell a table's name so that `remembered_table` finds it under any `search_path`.

    It stays as it was typed, unless that leaves out a schema other than that of `record`.
    """
    if text is None:
        return None
    table = existing_table(db, text)
    near = table.schema == record.schema or table.schema.startswith("pg_temp")
    return text if near or len(table_parts(text, "input")) > 1 else qualified(db, table)


def remembered_table(db: Database, text: str | None, schema: str) -> Table | None:
    """Find the table that a record in `schema` names. The caller needs no right to it."""
    try:
        *schemas, name = table_parts(text, "input")
    except InvalidParameter:  # a record is its owner's to edit
        return None
    path = db.value("SELECT pg_catalog.current_schemas(true)::pg_catalog.text[]")
    if schemas == ["pg_temp"]:
        schemas = [*schemas, *(each for each in path if each.startswith("pg_temp"))]
    found = db.value(_FIRST_SCHEMA, name, schemas or [schema, *path])
    return Table(found, name) if found else None


def qualified(db: Database, table: Table) -> str:
    """Spell its name with its schema, and with quotes only where they are needed."""
    return str(db.value("SELECT pg_catalog.format('%I.%I', $1, $2)", table.schema, table.name))


def output_table(db: Database, text: str | None) -> Table:
    """Where a table of that name would be created."""
    *schema, name = table_parts(text, "output")
    schema = schema or [db.value("SELECT pg_catalog.current_schema()")]
    if schema[0] is None:
        raise UndefinedObject(f"search_path has no schema in which to create {shown(text)}")
    return Table(schema[0], name)


def new_table(db: Database, text: str | None, suffixes: Iterable[str] = ()) -> Table:
    """An output table that, with its siblings, can be created."""
    table = output_table(db, text)
    require_new(db, [table, *map(table.sibling, suffixes)])
    return table


def require_new(db: Database, tables: list[Table]) -> None:
    """Check that they can be created, and reserve their names until the transaction ends."""
    if len(set(tables)) < len(tables):
        twice = next(table for table in tables if tables.count(table) > 1)
        raise DuplicateTable(f"two output tables would both be named {shown(twice.name)}")
    require_short(db, tables)
    for table in tables:
        _reserve(db, table)
        # Not `locate`, whose snapshot may be older than the table.
        if db.value("SELECT pg_catalog.to_regclass($1) IS NOT NULL", str(table)):
            raise DuplicateTable(
                f"output table '{table.name}' already exists",
                "Choose another name, or drop it; automl_drop removes all of a fit's tables.",
            )
    for schema in {table.schema for table in tables} - {"pg_temp"}:
        if not db.value("SELECT pg_catalog.has_schema_privilege($1, 'CREATE')", schema):
            raise NotPermitted(f"permission denied for schema {schema}")


def require_short(db: Database, tables: list[Table]) -> None:
    longest = max(tables, key=lambda table: _bytes(db, table.name))
    excess = _bytes(db, longest.name) - NAME_BYTES
    if excess > 0:
        raise NameTooLong(
            f'the name "{longest.name}" is longer than {NAME_BYTES} bytes',
            f"Shorten the output table's name by {excess}.",
        )


def fits_in_a_name(db: Database, name: str) -> bool:
    return _bytes(db, name) <= NAME_BYTES


def _reserve(db: Database, table: Table) -> None:
    """Another session's table shows only once committed, and a fit creates its own late."""
    if table.schema == "pg_temp":
        return
    key = int.from_bytes(hashlib.sha256(str(table).encode()).digest()[:8], "big", signed=True)
    if not db.value("SELECT pg_catalog.pg_try_advisory_xact_lock($1)", key):
        raise DuplicateTable(
            f"output table '{table.name}' is being created by another session",
            "Choose another name. automl_progress lists the fits under way.",
        )


def _bytes(db: Database, name: str) -> int:
    """Return its length in the database's encoding."""
    return len(name) if name.isascii() else db.value("SELECT pg_catalog.octet_length($1)", name)


def display(db: Database, table: Table) -> str:
    """The shortest name by which the caller can refer to `table`, which need not exist yet."""
    return str(
        db.value(
            "SELECT CASE WHEN $1::pg_catalog.name = ANY (pg_catalog.current_schemas(true))"
            " THEN pg_catalog.quote_ident($2) ELSE pg_catalog.format('%I.%I', $1, $2) END",
            table.schema,
            table.name,
        )
    )


def type_sql(db: Database, stored: str) -> str:
    """Return a stored type's name, made safe to cast to; text where this database lacks it.

    Anyone may write a model table, so another role's domain gives way to its base type.
    """
    try:
        name = db.value(
            "SELECT pg_catalog.format_type(pg_catalog.to_regtype($1)::pg_catalog.oid, -1)", stored
        )
    except db.Error as error:
        if getattr(error, "sqlstate", "").startswith("57"):
            raise
        name = None
    if name is None:
        return "pg_catalog.text"
    for strangers in db.query(_STRANGERS_TYPE, name):
        return type_sql(db, strangers["base"] or "text")
    return stored if _TYPE_WITH_MODIFIER.fullmatch(stored) else str(name)
