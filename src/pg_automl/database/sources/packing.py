"""Reading a source as chunks of columns: bounded in size, and all from one snapshot."""

from __future__ import annotations

import itertools
import json
import operator
from collections.abc import Iterator
from typing import Protocol

from pg_automl.common.layout import Encoding, Layout, Part
from pg_automl.database.interface import Database, Row, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources.fields import (
    PackedField,
    absent_field,
    field_of,
    key_field,
    number_field,
    order_field,
)
from pg_automl.database.sources.transposing import row_expression, transposed
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.transfer import BeginSource, Chunk

_CHUNK_BYTES = 4 << 20
"""A chunk's round trip costs little beside this much, and a backend holds it easily."""
_COLUMN_BYTES = 12 << 10
"""Each column of a chunk has a cost, so a wide table's chunks are larger."""
_CHUNK_PAGES = 256
"""2 MB of a table."""
_FEW_COLUMNS = 16
"""With no more than this, `_CHUNK_PAGES` always hold enough rows for a chunk."""
_WIDE_PAGES = 2048
"""With more than `_FEW_COLUMNS`, the rows of this many pages are counted at a time."""
_WIDE_CELLS = 1 << 21
"""They are then cut into chunks of about this many values."""
_MOST_FETCHED = 1000
"""Single rows in one fetch. By then its own cost is lost in theirs."""
_MOST_FETCHED_LARGE = 16
"""Where any row may hold many megabytes, however small the last one was."""
_PADDING = (
    "SELECT NULL::pg_catalog.text, 0::pg_catalog.int8, NULL::pg_catalog.bytea[]"
    f" FROM pg_catalog.generate_series(1, {_MOST_FETCHED})"
)
"""It follows single rows, so that their last fetch does not run on into whole chunks."""


class Source(Protocol):
    layout: Layout

    def chunks(self) -> Iterator[Chunk]: ...


def send(connection: Connection, source: Source) -> None:
    connection.call(BeginSource(source.layout))
    for chunk in source.chunks():
        connection.send(chunk)


class TableSource:
    """Ordinary rows. Building it checks that every column is there and of the right type."""

    def __init__(
        self,
        db: Database,
        layout: Layout,
        source: Relation,
        validation: Relation | None = None,
        signals: Relation | None = None,
        future: bool = False,
        condition: str | None = None,
    ) -> None:
        """With `future`, the validation rows are yet to happen, and need not have the targets.

        Only the rows that meet a `condition`, which is on the columns of `t`, are read.
        """
        self._db = db
        self.layout = layout
        self._fetched: dict[str, int] = {}
        """For each part that comes as single rows, the most to fetch at once."""
        self._queries: list[str] = []
        self._encodings: dict[str, list[Encoding]] = {}
        samples = [source, validation] if validation else [source]
        parts: tuple[Part, ...] = ("rows", "validation")
        for part, table in zip(parts, samples, strict=False):
            fields = []
            for slot, column in layout.slots().items():
                unknown = future and part == "validation" and slot.startswith("target")
                if unknown and not table.has(column.name):
                    fields.append(absent_field())
                else:
                    fields.append(field_of(slot, column, table))
            self._add(part, table, fields, condition)
        if layout.readings and layout.id and signals:
            self._add_readings(signals, samples)

    def chunks(self) -> Iterator[Chunk]:
        query = " UNION ALL ".join(f"({query})" for query in self._queries)
        results = self._db.stream(query, self._next_fetch)
        for part, rows in itertools.groupby(results, operator.itemgetter("part")):
            if part in self._fetched:
                yield from self._gathered(part, rows)
            elif part is not None:
                for row in rows:
                    yield Chunk(part, row["rows"], self._encodings[part], row["buffers"])

    def _next_fetch(self, last: Row) -> int:
        if last["part"] not in self._fetched:
            return 1
        fitting = _CHUNK_BYTES // sum(map(len, last["buffers"]))
        return max(min(fitting, self._fetched[last["part"]]), 1)

    def _gathered(self, part: Part, rows: Iterator[Row]) -> Iterator[Chunk]:
        encodings = self._encodings[part]
        chunk_bytes = max(_CHUNK_BYTES, len(encodings) * _COLUMN_BYTES)
        waiting = []
        size = 0
        for row in rows:
            waiting.append(row["buffers"])
            size += sum(map(len, row["buffers"]))
            if size >= chunk_bytes:
                yield Chunk(part, len(waiting), encodings, transposed(waiting, encodings))
                waiting = []
                size = 0
        if waiting:
            yield Chunk(part, len(waiting), encodings, transposed(waiting, encodings))

    def _add_readings(self, signals: Relation, samples: list[Relation]) -> None:
        readings = self.layout.readings
        id_ = self.layout.id
        assert readings and id_
        order = signals.attribute(readings.order.name)
        key = key_field(id_, readings.key, signals)
        channels = [signals.attribute(channel.name) for channel in readings.channels]
        fields = [key, order_field(order), *map(number_field, channels)]
        own = field_of("id", id_, samples[0])
        condition = None
        if [a.base for a in key.attributes] == [a.base for a in own.attributes]:
            listed = ", ".join(f"s.{quote(a.name)}" for a in own.attributes)
            ids = " UNION ALL ".join(f"SELECT {listed} FROM {t.table} s" for t in samples)
            condition = f"({', '.join(f't.{quote(a.name)}' for a in key.attributes)}) IN ({ids})"
            everything = f"SELECT * FROM (SELECT t.{quote(order.name)} FROM {signals.table} t"
            # A few samples' readings are best found by an index; many, by reading them all.
            if (
                query_cost(self._db, f"{everything} WHERE {condition}) r")
                > query_cost(self._db, f"{everything}) r") / 3
            ):
                condition = None
        self._add("readings", signals, fields, condition)

    def _add(
        self, part: Part, table: Relation, fields: list[PackedField], condition: str | None = None
    ) -> None:
        self._encodings[part] = [field.encoding for field in fields]
        head = f"SELECT '{part}'::pg_catalog.text AS part"
        if self._fetched:
            self._queries.append(_PADDING)
        # Where values are stored out of line, a page says nothing of a chunk's size.
        large = any(f.large or (table.toasted and f.encoding == "json") for f in fields)
        if table.by_page and not condition and not large:
            buffers = ", ".join(field.aggregate(self._db.array_bytes) for field in fields)
            packed = f"{head}, pg_catalog.count(*) AS rows, ARRAY[{buffers}]::bytea[] AS buffers"
            self._queries.append(_by_page(packed, table, len(fields)))
            return
        unbounded = any(field.large for field in fields)
        self._fetched[part] = _MOST_FETCHED_LARGE if unbounded else _MOST_FETCHED
        rows = table.rows({a.name for field in fields for a in field.attributes})
        self._queries.append(
            f"{head}, 1::pg_catalog.int8 AS rows,"
            f" {row_expression(fields, self._db.array_bytes)} AS buffers"
            f" FROM {rows} t WHERE {condition or 'true'}"
        )


def query_cost(db: Database, query: str) -> float:
    """Return what the planner expects a query to cost."""
    plan = json.loads(db.value(f"EXPLAIN (FORMAT JSON) {query}"))
    return float(plan[0]["Plan"]["Total Cost"])


def _by_page(packed: str, table: Relation, columns: int) -> str:
    """Return SQL that packs a range of pages at a time, with neither an index nor a sort."""
    pages = (
        f"pg_catalog.pg_relation_size({table.oid}::pg_catalog.oid::pg_catalog.regclass)"
        " / pg_catalog.current_setting('block_size')::int8"
    )

    def scan(first: str, end: str) -> str:
        bound = "pg_catalog.format('(%s,0)', {})::pg_catalog.tid".format
        return f"FROM {table.table} t WHERE t.ctid >= {bound(first)} AND t.ctid < {bound(end)}"

    ranges = f"pg_catalog.generate_series(0::int8, {pages}, {_CHUNK_PAGES}::int8) p(page)"
    end = f"p.page + {_CHUNK_PAGES}"
    if columns > _FEW_COLUMNS:
        # Each column of a chunk has a cost, so a wide table needs many rows in one. A page may
        # hold one row or, where they are mostly NULL, hundreds: so they are counted first.
        span = f"LEAST({pages} - b.page, {_WIDE_PAGES})"
        step = f"{span} * {_WIDE_CELLS} / (pg_catalog.count(*) * {columns} + 1) + 1"
        ranges = (
            f"pg_catalog.generate_series(0::int8, {pages}, {_WIDE_PAGES}::int8) b(page), LATERAL"
            f" (SELECT {step} AS step {scan('b.page', f'b.page + {_WIDE_PAGES}')}) n,"
            f" pg_catalog.generate_series(b.page, b.page + {_WIDE_PAGES - 1}, n.step) p(page)"
        )
        end = f"LEAST(p.page + n.step, b.page + {_WIDE_PAGES})"
    return f"SELECT c.* FROM {ranges}, LATERAL ({packed} {scan('p.page', end)}) c WHERE c.rows > 0"
