"""A table or view as the catalog describes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, WrongType, suggest
from pg_automl.common.kinds import JSON_TYPES, KINDS
from pg_automl.common.layout import Column, Form
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import existing_table, identifiers

_ATTRIBUTES = """
WITH RECURSIVE typed(attnum, type, dimensions) AS (
    SELECT attnum, atttypid, 0 FROM pg_catalog.pg_attribute
    WHERE attrelid = $1::pg_catalog.regclass::pg_catalog.oid AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT attnum, CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           dimensions + (t.typtype <> 'd')::int
    FROM typed JOIN pg_catalog.pg_type t ON t.oid = typed.type
    WHERE t.typtype = 'd' OR t.typcategory = 'A')
SELECT a.attname AS name, base.typname AS base, base.typcategory AS category, typed.dimensions,
       CASE WHEN n.nspname = 'pg_catalog' THEN pg_catalog.format_type(a.atttypid, a.atttypmod)
            ELSE pg_catalog.format('%I.%I', n.nspname, own.typname) END AS type,
       pg_catalog.has_column_privilege(a.attrelid, a.attnum, 'SELECT') AS readable, a.attnum
FROM typed
JOIN pg_catalog.pg_type base
  ON base.oid = typed.type AND base.typtype <> 'd' AND base.typcategory <> 'A'
JOIN pg_catalog.pg_attribute a
  ON a.attrelid = $1::pg_catalog.regclass::pg_catalog.oid AND a.attnum = typed.attnum
JOIN pg_catalog.pg_type own ON own.oid = a.atttypid
JOIN pg_catalog.pg_namespace n ON n.oid = own.typnamespace
ORDER BY a.attnum
"""
_PROPERTIES = """
SELECT c.oid::pg_catalog.int8 AS oid, c.relowner::pg_catalog.int8 AS owner, c.relkind,
       c.relkind IN ('r', 'm') AND NOT c.relhassubclass
       AND c.relam = (SELECT oid FROM pg_catalog.pg_am WHERE amname = 'heap')
       AND pg_catalog.has_table_privilege(c.oid, 'SELECT')
       AND pg_catalog.current_setting('enable_tidscan')::bool AS by_page,
       COALESCE(pg_catalog.pg_relation_size(NULLIF(c.reltoastrelid, 0)) > 0, false) AS toasted
FROM pg_catalog.pg_class c WHERE c.oid = $1::pg_catalog.regclass::pg_catalog.oid
"""
_INTEGERS = ("int2", "int4", "int8")
_NUMBERS = ("float4", "float8", "numeric", "money")
_VECTORS = ("vector", "halfvec")  # pgvector's, which cast to real[]
_KINDS: dict[str, Form] = {"B": "boolean", "D": "time", "T": "time", "S": "text", "E": "text"}


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Form | None
    """None for a type that cannot be a feature. It may still identify or group rows."""
    type: str
    base: str
    """The name of the type under any domain or array."""
    readable: bool
    number: int
    """Its `attnum`."""

    @property
    def column(self) -> Column:
        return Column(self.name, self.kind or "text", self.type, base=self.base)


class Relation:
    def __init__(self, db: Database, table: Table) -> None:
        self.table = table
        properties = db.query(_PROPERTIES, str(table))[0]
        if properties["relkind"] not in "rpvmf":
            raise WrongType(f'"{table.name}" is not a table or a view')
        self.oid: int = properties["oid"]
        self.owner: int = properties["owner"]
        self.by_page: bool = properties["by_page"]
        """It can be read a range of pages at a time."""
        self.toasted: bool = properties["toasted"]
        """Some of its values are stored out of line."""
        self.attributes: dict[str, Attribute] = {}
        for row in db.query(_ATTRIBUTES, str(table)):
            kind = _kind(row["base"], row["category"], row["dimensions"])
            self.attributes[row["name"]] = Attribute(
                row["name"], kind, row["type"], row["base"], row["readable"], row["attnum"]
            )

    @staticmethod
    def named(db: Database, text: str | None) -> Relation:
        return Relation(db, existing_table(db, text))

    def rows(self, columns: Collection[str]) -> str:
        """Return what follows FROM in a query that reads these columns."""
        return str(self.table)

    def has(self, *names: str) -> bool:
        return all(name in self.attributes for name in names)

    def attribute(self, name: str) -> Attribute:
        if name not in self.attributes:
            hint = suggest(name, self.attributes)
            for other in self.attributes:
                if other.lower() == name.lower():
                    hint = f"Did you mean {quote(other)}? Its capitals need the double quotes."
            raise UndefinedColumn(f'column "{name}" does not exist in "{self.table.name}"', hint)
        return self.attributes[name]

    def listed(self, argument: str, text: str | None) -> list[Attribute]:
        """The columns of a comma-separated list."""
        if text is None or not text.strip():
            return []
        names = identifiers(argument, text, ",")
        for name, count in Counter(names).items():
            if count > 1:
                raise InvalidParameter(f'{argument} names "{name}" twice')
        return [self.attribute(name) for name in names]

    def single(self, argument: str, text: str | None) -> Attribute | None:
        found = self.listed(argument, text)
        if len(found) > 1:
            raise InvalidParameter(f"{argument} takes one column, not {len(found)}")
        return found[0] if found else None


def inert(alias: str) -> str:
    """SQL that is true of a row of `pg_class` if reading that table runs no code of its owner's.

    The planner evaluates the constant parts of an index's or a statistic's expression.
    """
    return f"""{alias}.relkind = 'r' AND NOT pg_catalog.row_security_active({alias}.oid)
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_index
                    WHERE indrelid = {alias}.oid AND (indexprs IS NOT NULL OR indpred IS NOT NULL))
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_statistic_ext
                    WHERE stxrelid = {alias}.oid AND stxexprs IS NOT NULL)
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute
                    WHERE attrelid = {alias}.oid AND attgenerated = 'v')"""


def _kind(base: str, category: str, dimensions: int) -> Form | None:
    name = base + "[]" * dimensions
    if name in JSON_TYPES or any(name in kind.types for kind in KINDS.values()):
        return "document"
    if dimensions:
        return "array" if dimensions == 1 and base in (*_INTEGERS, *_NUMBERS[:3]) else None
    if base in _VECTORS:
        return "array"
    return (
        "integer" if base in _INTEGERS else "number" if base in _NUMBERS else _KINDS.get(category)
    )
