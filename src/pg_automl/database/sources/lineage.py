"""Trace a source's columns through views, to find its keys and what is computed from what.

The catalog has no table of this. It does keep each view's parsed query, in which every column of
the result is an expression of the columns of the query's own tables.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources import node_tree
from pg_automl.database.sources.node_tree import TYPE, Node

_SAMPLE_ROWS = 10_000
"""A key that a join repeats does so early, and this many rows are grouped in memory."""
_OF_OTHER_ROWS = ("AGGREF", "WINDOWFUNC", "SUBLINK")
"""What these read belongs to other rows, as the target of the day before does."""
_RTE_RELATION = "0"
_CASTS = ("RELABELTYPE", "COERCEVIAIO", "COERCETODOMAIN")
_CAST_FORMATS = ("1", "2")
"""Those of a function call that was written as a cast, or that the parser added as one."""
_NUMBER_TYPES = ("20", "21", "23", "700", "701", "1700")
"""A cast to another type, as of a timestamp to a date, may leave only a part of the value."""

_VIEW_QUERY = """
SELECT ev_action::pg_catalog.text FROM pg_catalog.pg_rewrite
WHERE ev_class = $1::pg_catalog.oid AND ev_type = '1'
"""
_TABLE_COLUMNS = """
WITH root(oid) AS (
    SELECT COALESCE(pg_catalog.pg_partition_root($1::pg_catalog.oid::pg_catalog.regclass)
                    ::pg_catalog.oid, $1::pg_catalog.oid))
SELECT a.attnum, a.attname, n.nspname, t.relname,
       (SELECT pg_catalog.array_position(c.conkey, a.attnum) FROM pg_catalog.pg_constraint c
        WHERE c.conrelid = a.attrelid AND c.contype = 'p') AS key_place,
       ARRAY[a.attnum] IN (SELECT c.conkey FROM pg_catalog.pg_constraint c
                           WHERE c.conrelid = $1::pg_catalog.oid AND c.contype = 'f') AS refers,
       r.attidentity <> '' OR EXISTS (
           SELECT FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_class s
             ON s.tableoid = d.refclassid AND s.oid = d.refobjid AND s.relkind = 'S'
           WHERE d.classid = e.tableoid AND d.objid = e.oid) AS serial,
       a.attname IN (
           SELECT k.attname FROM root, pg_catalog.pg_partition_tree(root.oid) t
           JOIN pg_catalog.pg_partitioned_table p ON p.partrelid = t.relid::pg_catalog.oid
           JOIN pg_catalog.pg_attribute k
             ON k.attrelid = p.partrelid AND k.attnum = ANY (p.partattrs)) AS partitions,
       CASE WHEN a.attgenerated <> '' THEN e.adbin::pg_catalog.text END AS formula
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_attribute r ON r.attrelid = (TABLE root) AND r.attname = a.attname
JOIN pg_catalog.pg_class t ON t.oid = r.attrelid
JOIN pg_catalog.pg_namespace n ON n.oid = t.relnamespace
LEFT JOIN pg_catalog.pg_attrdef e ON e.adrelid = a.attrelid AND e.adnum = a.attnum
WHERE a.attrelid = $1::pg_catalog.oid AND a.attnum > 0 AND NOT a.attisdropped
"""


@dataclass(eq=False)
class _Origin:
    """Where a column's values come from. Columns that rename or cast one another share theirs."""

    inputs: set[_Origin] = field(default_factory=set)
    """All in the same row that it is computed from, directly or not."""
    stored: tuple[Table, str] | None = None
    """The table and the column that hold them. A partition counts as its whole table."""
    generated: bool = False
    """It is a table's generated column."""
    serial: bool = False
    foreign_key: bool = False
    partitions: bool = False
    """Its table is partitioned by it."""


_Origins = dict[int, _Origin]
"""By the number of a column."""


class Lineage:
    """What the catalog knows of the columns of a table or a view."""

    def __init__(self, db: Database, source: Relation) -> None:
        self._db = db
        self._source = source
        tracer = _Tracer(db)
        origins = tracer.of_relation(source.oid)
        self._origins = {a: origins[a.number] for a in source.attributes.values()}
        self.primary_key: list[Attribute] = []
        """That of a view is a primary key of one of its tables, whole and not repeated."""
        self._row_ids = {o for o in origins.values() if o.serial and not o.foreign_key}
        self._foreign_keys = {origin for origin in origins.values() if origin.foreign_key}
        for origin in list(self._row_ids):
            columns = self._columns_of([origin])
            if columns and tracer.joins and self._repeats(columns):
                self._refer_to_parent(origin)
        for key in tracer.primary_keys:
            self._add_key(key, tracer)

    def is_row_id(self, column: Attribute) -> bool:
        """Tell whether it names a row, and so does not describe one."""
        return self._origins[column] in self._row_ids

    def is_foreign_key(self, column: Attribute) -> bool:
        return self._origins[column] in self._foreign_keys

    def stored_in(self, column: Attribute) -> tuple[Table, str] | None:
        """Return the table and the column that it shows, unless a view computes it."""
        return self._origins[column].stored

    def stored_inputs(self, column: Attribute) -> set[tuple[Table, str]]:
        """Return that column, and those of the same row that it is computed from."""
        origin = self._origins[column]
        return {each.stored for each in (origin, *origin.inputs) if each.stored}

    def is_computed_from(self, column: Attribute, other: Attribute) -> bool:
        """Tell whether `column` is a copy of `other`, or has it in its formula."""
        origin = self._origins[column]
        return self._origins[other] in {origin, *origin.inputs}

    def generated_from(self, column: Attribute) -> list[Attribute]:
        """Return the inputs of a generated column, or nothing unless all are in the source."""
        origin = self._origins[column]
        return self._columns_of(origin.inputs) if origin.generated else []

    def _add_key(self, key: list[_Origin], tracer: _Tracer) -> None:
        columns = self._columns_of(key)
        if not columns:
            return
        if (tracer.joins or tracer.unions) and self._repeats(columns):
            if len(key) == 1 and tracer.joins:
                self._refer_to_parent(key[0])
            return
        self.primary_key = self.primary_key or columns
        if len(key) == 1:
            self._row_ids.add(key[0])
            return
        # PostgreSQL has a partitioned table's key include the columns that it is partitioned by.
        rest = [column for column in columns if not self._origins[column].partitions]
        if len(rest) == 1 and rest[0].kind != "time" and not self._repeats(rest):
            self._row_ids.add(self._origins[rest[0]])

    def _refer_to_parent(self, key: _Origin) -> None:
        """Take a key that many rows share for that of their parent, such as a customer."""
        self._row_ids.discard(key)
        self._foreign_keys.add(key)

    def _columns_of(self, origins: Sequence[_Origin] | set[_Origin]) -> list[Attribute]:
        """Return a readable column for each, or nothing if one has none."""
        columns = {o: column for column, o in reversed(self._origins.items()) if column.readable}
        if not all(origin in columns for origin in origins):
            return []
        return [columns[origin] for origin in origins]

    def _repeats(self, columns: list[Attribute]) -> bool:
        names = ", ".join(quote(column.name) for column in columns)
        sample = f"SELECT {names} FROM {self._source.table} LIMIT {_SAMPLE_ROWS}"
        repeated = f"SELECT FROM ({sample}) t GROUP BY {names} HAVING pg_catalog.count(*) > 1"
        return bool(self._db.query(f"{repeated} LIMIT 1"))


@dataclass
class _Scope:
    """A query, and the origins of those entries of its range table that have been traced."""

    query: Node
    entries: dict[int, _Origins] = field(default_factory=dict)


class _Tracer:
    """Each mention of a table gets origins of its own, since a self-join reads other rows."""

    def __init__(self, db: Database) -> None:
        self._ask = functools.cache(db.query)
        self.primary_keys: list[list[_Origin]] = []
        """Of the tables that columns come from."""
        self.joins = False
        """Some query may give a row of one table several times."""
        self.unions = False

    def of_relation(self, oid: int) -> _Origins:
        view = self._ask(_VIEW_QUERY, oid)
        if view:
            (query,) = node_tree.parse(view[0]["ev_action"])
            return self._of_query(query, [])
        return self._of_table(self._ask(_TABLE_COLUMNS, oid))

    def _of_table(self, columns: Sequence[Row]) -> _Origins:
        origins: _Origins = defaultdict(_Origin)  # a system column has no row
        key = {}
        for column in columns:
            origin = origins[column["attnum"]]
            origin.stored = Table(column["nspname"], column["relname"]), column["attname"]
            origin.serial = column["serial"]
            origin.foreign_key = column["refers"]
            origin.partitions = column["partitions"]
            if column["key_place"]:
                key[column["key_place"]] = origin
            if column["formula"]:
                variables = _variables(node_tree.parse(column["formula"]))
                origin.inputs = {origins[int(variable["varattno"])] for variable in variables}
                origin.generated = True
        if key:
            self.primary_keys.append([key[place] for place in sorted(key)])
        return origins

    def _of_query(self, query: Node, outer: list[_Scope]) -> _Origins:
        """Trace the columns of its result. A union gets the origins of its first branch."""
        tables = query["jointree"]["fromlist"] or []
        joined = len(tables) > 1 or any(table[TYPE] == "JOINEXPR" for table in tables)
        self.joins |= joined or query["hasTargetSRFs"] == "true"
        self.unions |= query["setOperations"] is not None
        expressions = [entry["expr"] for entry in query["targetList"] or ()]
        return self._of_expressions(expressions, [_Scope(query), *outer])

    def _of_expressions(self, expressions: list[Node | None], scopes: list[_Scope]) -> _Origins:
        origins: _Origins = defaultdict(_Origin)
        for number, expression in enumerate(expressions, start=1):
            read = [self._of_variable(variable, scopes) for variable in _variables(expression)]
            if expression and _is_plain_column(expression):
                origins[number] = read[0]
            else:
                origins[number] = _Origin(set(read).union(*(origin.inputs for origin in read)))
        return origins

    def _of_variable(self, variable: Node, scopes: list[_Scope]) -> _Origin:
        scopes = scopes[int(variable["varlevelsup"]) :]
        scope = scopes[0]
        place = int(variable["varno"])
        if place not in scope.entries:
            scope.entries[place] = self._of_entry(scope.query["rtable"][place - 1], scopes)
        return scope.entries[place][int(variable["varattno"])]

    def _of_entry(self, entry: Node, scopes: list[_Scope]) -> _Origins:
        """Trace one entry of a range table. Nothing is known of a function's columns."""
        if entry["rtekind"] == _RTE_RELATION:
            return self.of_relation(int(entry["relid"]))
        if entry.get("subquery"):
            return self._of_query(entry["subquery"], scopes)
        if entry.get("self_reference") == "false":
            scopes = scopes[int(entry["ctelevelsup"]) :]
            definitions = {cte["ctename"]: cte["ctequery"] for cte in scopes[0].query["cteList"]}
            return self._of_query(definitions[entry["ctename"]], scopes)
        expressions = entry.get("joinaliasvars") or entry.get("groupexprs") or []
        return self._of_expressions(expressions, scopes)


def _is_plain_column(expression: Node) -> bool:
    """Tell whether it is a column, perhaps cast."""
    if expression[TYPE] in _CASTS:
        return _is_plain_column(expression["arg"])
    if expression.get("funcformat") in _CAST_FORMATS:
        is_number = expression["funcresulttype"] in _NUMBER_TYPES
        return is_number and _is_plain_column(expression["args"][0])
    return bool(expression[TYPE] == "VAR")


def _variables(expression: Any) -> list[Node]:
    """Return its references to columns of the same row."""
    found = []
    pending = [expression]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and item[TYPE] == "VAR":
            found.append(item)
        elif isinstance(item, dict) and item[TYPE] not in _OF_OTHER_ROWS:
            pending += item.values()
    return found
