"""What only the user can act on: columns that may have changed, and indexes that are lacking."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pg_automl.common.related import CLOCKS, Join, Related
from pg_automl.database.interface import Table
from pg_automl.database.sources.related.paths import FoundPath
from pg_automl.database.sources.related.tables import Tables, spelt
from pg_automl.database.sources.related.times import is_date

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


def advice(tables: Tables, related: Related, paths: Sequence[FoundPath]) -> Iterator[str]:
    ends = {found.path: found.table for found in paths}
    changing: dict[str, None] = {}
    timeless: dict[str, None] = {}
    borrowing: dict[str, None] = {}
    for feature in related.features if related.time else ():
        path = feature.path
        name = tables.name(ends[path])
        if path.is_timed and not any(join.times for join in path.joins if join.role == "child"):
            clock = next(join for join in path.joins if join.times and join.role == "clock")
            borrowing[f"{name} from {clock.table}"] = None
        if path.has_many and not path.is_timed:
            timeless[name] = None
        elif path.joins[path.end - 1].role == "parent" or _has_other_times(tables, ends[path]):
            columns = [spelt(o.column) for o in feature.operands if o.reading not in CLOCKS]
            changing |= dict.fromkeys(f"{name}.{column}" for column in columns)
    if timeless:
        yield (
            f"the rows of {', '.join(timeless)} have no time, so all are read; if some came after"
            f" an example's time, pass exclude => '{next(iter(timeless))}.*'"
        )
    if borrowing:
        yield (
            f"these take their time from a parent: {', '.join(borrowing)}; exclude any whose rows"
            " are added long after that"
        )
    if changing:
        yield (
            f"read as they are now: {', '.join(changing)}; if one has been updated since an"
            f" example's time, leave it out, as in exclude => '{next(iter(changing))}'"
        )
    statements = dict.fromkeys(filter(None, (_statement(tables, j) for j in related.joins)))
    if statements:
        yield f"these would make predictions much quicker: {' '.join(statements)}"


def _has_other_times(tables: Tables, table: Table) -> bool:
    """Tell whether its rows have a life after they are added, as an order that is shipped."""
    return sum(map(is_date, tables.relation(table).attributes.values())) > 1


def _statement(tables: Tables, join: Join) -> str | None:
    """Spell the index that a join lacks. That of a view goes on the table under it."""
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
