"""Find the tables that a query reads, and those that a model was trained on."""

from __future__ import annotations

import json
from collections.abc import Iterable

from pg_automl.common.related import Related
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import remembered_table
from pg_automl.database.relation import inert

_READ = """
WITH RECURSIVE edges(kind, object, next_kind, next_object) AS NOT MATERIALIZED (
    SELECT 'pg_catalog.pg_class'::pg_catalog.regclass::pg_catalog.oid, ev_class, tableoid, oid
    FROM pg_catalog.pg_rewrite WHERE ev_type = '1'
  UNION ALL
    SELECT 'pg_catalog.pg_class'::pg_catalog.regclass::pg_catalog.oid, inhparent,
           'pg_catalog.pg_class'::pg_catalog.regclass::pg_catalog.oid, inhrelid
    FROM pg_catalog.pg_inherits
  UNION ALL
    SELECT classid, objid, refclassid, refobjid FROM pg_catalog.pg_depend
    WHERE deptype = 'n' AND classid IN ('pg_catalog.pg_rewrite'::pg_catalog.regclass,
                                        'pg_catalog.pg_proc'::pg_catalog.regclass)
), read(kind, object) AS (
    SELECT c.tableoid, c.oid
    FROM pg_catalog.json_to_recordset($1::pg_catalog.json)
         AS given(schema pg_catalog.name, name pg_catalog.name)
    JOIN pg_catalog.pg_namespace n ON n.nspname = given.schema
    JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = given.name
  UNION
    SELECT next_kind, next_object FROM read JOIN edges USING (kind, object))
SELECT n.nspname, c.relname
FROM read JOIN pg_catalog.pg_class c ON c.tableoid = read.kind AND c.oid = read.object
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
"""
_NAMING_COLUMNS = f"""
SELECT a.attname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
WHERE n.nspname = $1 AND c.relname = $2 AND {inert("c")}
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute
              WHERE attrelid = c.oid AND attname IN ('model_weights', 'dependent_varname'))
  AND a.attname IN ('source_table', 'validation_table', 'published_from')
  AND a.atttypid = 'pg_catalog.text'::pg_catalog.regtype::pg_catalog.oid
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
  AND pg_catalog.has_column_privilege(c.oid, a.attnum, 'SELECT')
"""
"""The columns in which a summary or a serving table names the tables that it came from."""


def tables_read(db: Database, tables: Iterable[Table]) -> set[Table]:
    """Return them with all that lies under them: through views, partitions and inheritance.

    A function is followed where the catalog knows its body, as after `BEGIN ATOMIC` or `RETURN`.
    """
    given = json.dumps([vars(table) for table in tables], ensure_ascii=False)
    return {Table(row["nspname"], row["relname"]) for row in db.query(_READ, given)}


def training_tables(db: Database, model: Table) -> set[Table]:
    """Return what a model's records name as its sources, as far as the caller may read them.

    A serving table leads to its fit, and a packed table to the rows that were packed.
    """
    found = tables_read(db, [model])
    pending = list(found)
    while pending:
        table = pending.pop()
        named = _named_by(db, table) | _named_by(db, table.sibling("_summary"))
        pending += named - found
        found |= named
    return found


def related_tables(related: Related | None) -> list[Table]:
    """Return the tables that a model's related features read."""
    joins = related.joins if related else []
    return [Table(join.schema, join.table) for join in joins]


def _named_by(db: Database, record: Table) -> set[Table]:
    tables = []
    for row in db.query(_NAMING_COLUMNS, record.schema, record.name):
        text = db.value(f"SELECT {quote(row['attname'])} FROM ONLY {record} LIMIT 1")
        tables.append(remembered_table(db, text, record.schema))
    return {table for table in tables if table}
