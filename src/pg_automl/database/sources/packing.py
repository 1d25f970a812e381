"""Reading a source as chunks of columns: bounded in size, and all from one snapshot."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Protocol

from pg_automl.common.layout import Encoding, Layout, Part, distinct_names
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources.fields import (
    PackedField,
    field_of,
    key_field,
    number_field,
    order_field,
)
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.transfer import BeginSource, Chunk

_CHUNK_BYTES = 4 << 20
_COLUMN_BYTES = 12 << 10
_CHUNK_PAGES = 256
_FEW_COLUMNS = 16
_WIDE_PAGES, _WIDE_CELLS = 2048, 1 << 21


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
    ) -> None:
        self._db, self.layout = db, layout
        self._queries: list[str] = []
        self._encodings: dict[str, list[Encoding]] = {}
        samples = [source, validation] if validation else [source]
        parts: tuple[Part, ...] = ("rows", "validation")
        for part, table in zip(parts, samples, strict=False):
            slots = layout.slots().items()
            self._add(part, table, [field_of(slot, column, table) for slot, column in slots])
        if layout.readings and layout.id and signals:
            self._add_readings(signals, samples)

    def chunks(self) -> Iterator[Chunk]:
        for row in self._db.stream(" UNION ALL ".join(f"({query})" for query in self._queries)):
            part = row["part"]
            yield Chunk(part, row["rows"], self._encodings[part], row["buffers"])

    def _add_readings(self, signals: Relation, samples: list[Relation]) -> None:
        readings, id_ = self.layout.readings, self.layout.id
        assert readings and id_
        order = signals.attribute(readings.order.name)
        key = key_field(id_, readings.key, signals)
        channels = [signals.attribute(channel.name) for channel in readings.channels]
        fields = [key, order_field(order), *map(number_field, channels)]
        own, condition = field_of("id", id_, samples[0]), None
        if [a.base for a in key.attributes] == [a.base for a in own.attributes]:
            listed = ", ".join(f"s.{quote(a.name)}" for a in own.attributes)
            ids = " UNION ALL ".join(f"SELECT {listed} FROM {t.table} s" for t in samples)
            condition = f"({', '.join(f't.{quote(a.name)}' for a in key.attributes)}) IN ({ids})"
            everything = f"SELECT * FROM (SELECT t.{quote(order.name)} FROM {signals.table} t"
            # A few samples' readings are best found by an index; many, by reading them all.
            if (
                self._cost(f"{everything} WHERE {condition}) r")
                > self._cost(f"{everything}) r") / 3
            ):
                condition = None
        self._add("readings", signals, fields, condition)

    def _cost(self, query: str) -> float:
        plan = json.loads(self._db.value(f"EXPLAIN (FORMAT JSON) {query}"))
        return float(plan[0]["Plan"]["Total Cost"])

    def _add(
        self, part: Part, table: Relation, fields: list[PackedField], condition: str | None = None
    ) -> None:
        self._encodings[part] = [field.encoding for field in fields]
        buffers = ", ".join(field.aggregate(self._db.array_bytes) for field in fields)
        packed = (
            f"SELECT '{part}'::pg_catalog.text AS part, pg_catalog.count(*) AS rows,"
            f" ARRAY[{buffers}]::bytea[] AS buffers"
        )
        # Where values are stored out of line, a page says nothing of a chunk's size.
        large = any(f.large or (table.toasted and f.encoding == "json") for f in fields)
        if table.by_page and not condition and not large:
            self._queries.append(_by_page(packed, table, len(fields)))
        else:
            self._queries.append(_by_size(packed, table, fields, condition or "true"))


def _by_page(packed: str, table: Relation, columns: int) -> str:
    """Needs neither an index nor a sort."""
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


def _by_size(packed: str, table: Relation, fields: list[PackedField], condition: str) -> str:
    names = list(dict.fromkeys(a.name for field in fields for a in field.attributes))
    end, chunk = map(quote, distinct_names([*names, "$end", "$chunk"])[-2:])
    sizes = [field.bytes for field in fields]
    size = " + ".join([str(12 * sizes.count("12") + 1), *(s for s in sizes if s != "12")])
    total = f"pg_catalog.sum(({size})::int4) OVER (ROWS UNBOUNDED PRECEDING)"
    chunk_bytes = max(_CHUNK_BYTES, len(fields) * _COLUMN_BYTES)
    listed = "".join(f", t.{quote(name)}" for name in names)
    return (
        f"{packed} FROM (SELECT t.{end} / {chunk_bytes} AS {chunk}, t.* FROM"
        f" (SELECT {total} AS {end}{listed} FROM {table.table} t WHERE {condition}) t"
        f" ORDER BY 1, 2) t GROUP BY t.{chunk} ORDER BY t.{chunk}"
    )
