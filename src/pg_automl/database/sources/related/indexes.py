"""The indexes that would make a model's features much quicker to compute. None is created."""

from __future__ import annotations

from pg_automl.common.related import Join, Related
from pg_automl.database.interface import Table
from pg_automl.database.sources.related.tables import Tables

_FEWEST_ROWS = 1000
"""Reading a smaller table whole takes about as long as the rest of one row's prediction."""
_LEADING_COLUMNS = """
SELECT a.attname FROM pg_catalog.pg_index i
JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid JOIN pg_catalog.pg_am m ON m.oid = c.relam
WHERE i.indisvalid AND i.indpred IS NULL AND m.amname IN ('btree', 'hash')
  AND (i.indrelid = $1::pg_catalog.regclass::pg_catalog.oid OR i.indrelid IN (
      SELECT relid::pg_catalog.oid FROM pg_catalog.pg_partition_tree($1::pg_catalog.regclass)))
"""
_STATEMENT = """
SELECT pg_catalog.format('CREATE INDEX ON %s (%s);', $1::pg_catalog.regclass,
                         pg_catalog.string_agg(pg_catalog.quote_ident(name), ', '))
FROM pg_catalog.unnest($2) name
"""


def missing_indexes(tables: Tables, related: Related) -> list[str]:
    """Return a CREATE INDEX for each join that has to read a whole table."""
    statements = (_statement(tables, join) for join in related.joins)
    return list(dict.fromkeys(filter(None, statements)))


def _statement(tables: Tables, join: Join) -> str | None:
    """An index for a view goes on the table that its columns come from."""
    db = tables.db
    joined = Table(join.schema, join.table)
    times = [time.column for time in join.times if join.role == "child"]
    attributes = map(tables.relation(joined).attribute, (*join.columns, *times))
    origins = list(map(tables.lineage(joined).stored_in, attributes))
    if origins[0] is None:
        return None
    table = origins[0][0]
    names = [origin[1] for origin in origins if origin and origin[0] == table]
    indexed = {row["attname"] for row in db.query(_LEADING_COLUMNS, str(table))}
    if not indexed.isdisjoint(names[: len(join.columns)]):
        return None
    if not db.query(f"SELECT 1 FROM {joined} OFFSET {_FEWEST_ROWS - 1} LIMIT 1"):
        return None
    return str(db.value(_STATEMENT, str(table), names))
