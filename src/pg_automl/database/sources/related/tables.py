"""What the catalog says of the tables that a fit may reach, and of the keys between them."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import display
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.lineage import Lineage

SOURCE = Table("", "")
"""Stands for a fit's source at either end of a key."""
SAMPLED_ROWS = 10_000
"""So many of a table's first rows show whether a column repeats, or is mostly NULL."""
_NAMES = """
ARRAY(SELECT a.attname::pg_catalog.text
      FROM pg_catalog.unnest(k.{numbers}) WITH ORDINALITY n(attnum, place)
      JOIN pg_catalog.pg_attribute a ON a.attrelid = k.{table} AND a.attnum = n.attnum
      ORDER BY n.place)"""
_FOREIGN_KEYS = f"""
SELECT DISTINCT cn.nspname AS child_schema, c.relname AS child, pn.nspname AS parent_schema,
       p.relname AS parent, {_NAMES.format(numbers="conkey", table="conrelid")} AS columns,
       {_NAMES.format(numbers="confkey", table="confrelid")} AS parent_columns
FROM pg_catalog.pg_constraint k
JOIN pg_catalog.pg_class c
  ON c.oid = COALESCE(pg_catalog.pg_partition_root(k.conrelid)::pg_catalog.oid, k.conrelid)
JOIN pg_catalog.pg_namespace cn ON cn.oid = c.relnamespace
JOIN pg_catalog.pg_class p ON p.oid = k.confrelid
JOIN pg_catalog.pg_namespace pn ON pn.oid = p.relnamespace
WHERE k.contype = 'f' AND k.conparentid = 0
ORDER BY 1, 2, 3, 4, 5
"""
"""A key that only partitions declare counts for their whole table."""
_FACTS = """
SELECT pg_catalog.has_schema_privilege(n.oid, 'USAGE')
       AND pg_catalog.has_any_column_privilege(c.oid, 'SELECT') AS readable,
       pg_catalog.obj_description(c.oid, 'pg_class') AS comment,
       EXISTS (SELECT FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
               WHERE a.attrelid = c.oid AND t.typcategory = 'D') AS dated
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2
"""
_COLUMN_COMMENT = """
SELECT pg_catalog.col_description(a.attrelid, a.attnum)
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
WHERE n.nspname = $1 AND c.relname = $2 AND a.attname = $3
"""
_OWN_COMMENT = "pg_automl: "
_OUTPUT_COLUMNS = (("confidence", "probabilities"), ("score", "is_anomaly"), ("model_weights",))
"""They show an output that was written into a table of the user's, which has no comment of ours."""


@dataclass(frozen=True)
class TableLink:
    """A foreign key, or a join that the caller has named."""

    child: Table
    columns: tuple[str, ...]
    parent: Table
    parent_columns: tuple[str, ...]
    unique: bool = True
    """Each row of the child has at most one parent, so the link can be followed both ways."""


class Tables:
    """Asks each question once."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._ask = functools.cache(db.query)
        self.relation = functools.cache(lambda table: Relation(db, table))
        self.lineage = functools.cache(lambda table: Lineage(db, self.relation(table)))
        self.name = functools.cache(lambda table: display(db, table))

    @functools.cached_property
    def foreign_keys(self) -> list[TableLink]:
        return [
            TableLink(
                Table(row["child_schema"], row["child"]),
                tuple(row["columns"]),
                Table(row["parent_schema"], row["parent"]),
                tuple(row["parent_columns"]),
            )
            for row in self.db.query(_FOREIGN_KEYS)
        ]

    def may_read(self, table: Table, columns: Sequence[str] = ()) -> bool:
        if not self._ask(_FACTS, table.schema, table.name)[0]["readable"]:
            return False
        return all(self.relation(table).attribute(name).readable for name in columns)

    def has_dates(self, table: Table) -> bool:
        """The caller needs no right to the table."""
        return bool(self._ask(_FACTS, table.schema, table.name)[0]["dated"])

    def is_output(self, table: Table) -> bool:
        """Tell whether pg_automl wrote a readable table."""
        comment = self._ask(_FACTS, table.schema, table.name)[0]["comment"] or ""
        relation = self.relation(table)
        return comment.startswith(_OWN_COMMENT) or any(relation.has(*c) for c in _OUTPUT_COLUMNS)

    def is_empty(self, table: Table) -> bool:
        return not self._ask(f"SELECT 1 FROM {table} LIMIT 1")

    def is_mostly_null(self, table: Table, column: str) -> bool:
        rows = f"SELECT {quote(column)} AS value FROM {table} LIMIT {SAMPLED_ROWS}"
        query = f"SELECT 2 * pg_catalog.count(value) < pg_catalog.count(*) AS is FROM ({rows}) t"
        return bool(self._ask(query)[0]["is"])

    def repeats(self, table: Table, columns: Sequence[str]) -> bool:
        names = ", ".join(map(quote, columns))
        rows = f"SELECT {names} FROM {table} WHERE ROW({names}) IS NOT NULL LIMIT {SAMPLED_ROWS}"
        groups = f"SELECT 1 FROM ({rows}) t GROUP BY {names} HAVING pg_catalog.count(*) > 1"
        return bool(self._ask(f"{groups} LIMIT 1"))

    def shown_columns(self, view: Table, table: Table, names: Sequence[str]) -> tuple[str, ...]:
        """Return what a view, or a table itself, calls a table's columns. It may lack them."""
        lineage = self.lineage(view)
        own: dict[tuple[Table, str] | None, Attribute] = {}
        for attribute in self.relation(view).attributes.values():
            if attribute.readable:
                own.setdefault(lineage.stored_in(attribute), attribute)
        found = [own.get((table, name)) for name in names]
        return tuple(attribute.name for attribute in found if attribute) if all(found) else ()

    def keys_under(self, view: Table) -> list[TableLink]:
        """Return the foreign keys of the tables that a view's columns come from, as its own."""
        lineage = self.lineage(view)
        stored = map(lineage.stored_in, self.relation(view).attributes.values())
        under = {origin[0] for origin in stored if origin}
        links = []
        for key in self.foreign_keys:
            if key.child in under and (own := self.shown_columns(view, key.child, key.columns)):
                links.append(TableLink(view, own, key.parent, key.parent_columns))
            if key.parent in under and (
                own := self.shown_columns(view, key.parent, key.parent_columns)
            ):
                links.append(TableLink(view, own, key.parent, key.parent_columns))
        return list(dict.fromkeys(links))


def column_comment(db: Database, table: Table, column: str) -> str:
    return str(db.value(_COLUMN_COMMENT, table.schema, table.name, column) or "")


def lasting_schema(table: Table) -> str:
    """A temporary schema's number differs in each connection."""
    return "pg_temp" if re.fullmatch(r"pg_temp_\d+", table.schema) else table.schema


def spelt(name: str) -> str:
    """Spell a column as `related` reads it, with quotes only where they are needed."""
    return name if re.fullmatch(r"(?!none$|at$)[a-z_][a-z0-9_]*", name) else quote(name)
