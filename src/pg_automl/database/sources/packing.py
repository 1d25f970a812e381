"""Reading a source as chunks of columns: bounded in size, and all from one snapshot."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from pg_automl.common.layout import CATEGORY_CHARACTERS, Column, Encoding, Layout, Part
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.roles import require_kind
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.transfer import BeginSource, Chunk

_CHUNK_BYTES = 4 << 20
_CHUNK_PAGES = 256
_NULL_INTEGER = "'-9223372036854775808'::int8"


class Source(Protocol):
    layout: Layout

    def chunks(self) -> Iterator[Chunk]: ...


def send(connection: Connection, source: Source) -> None:
    connection.call(BeginSource(source.layout))
    for chunk in source.chunks():
        connection.send(chunk)


@dataclass(frozen=True)
class _Field:
    """How one column is packed."""

    name: str
    encoding: Encoding
    value: str
    """An expression in which {} stands for the column."""

    def aggregate(self, column: str, as_bytes: str) -> str:
        """`as_bytes` names the function that turns an array into bytea."""
        value = self.value.format(column)
        if self.encoding == "json":
            array = f"pg_catalog.array_to_json(pg_catalog.array_agg({value}))"
            return f"pg_catalog.convert_to({array}::pg_catalog.text, 'UTF8')"
        if self.encoding == "arrays":
            return f"pg_catalog.string_agg({as_bytes}({value}), ''::bytea)"
        return f"{as_bytes}(pg_catalog.array_agg({value}))"

    def bytes(self, column: str) -> str:
        """About what it adds to a chunk in one row."""
        value = self.value.format(column)
        if self.encoding == "arrays":
            return f"20 + 8::int8 * pg_catalog.cardinality({value})"
        if self.encoding == "json":
            return f"12 + COALESCE(pg_catalog.octet_length({value}), 0)"
        return "12"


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
            self._add(part, table, [_field(s, c, table.attribute(c.name)) for s, c in slots])
        if layout.readings and layout.id and signals:
            self._add_readings(signals, samples)

    def chunks(self) -> Iterator[Chunk]:
        for row in self._db.stream(" UNION ALL ".join(f"({query})" for query in self._queries)):
            part = row["part"]
            yield Chunk(part, row["rows"], self._encodings[part], row["buffers"])

    def _add_readings(self, signals: Relation, samples: list[Relation]) -> None:
        readings, id_ = self.layout.readings, self.layout.id
        assert readings and id_
        key, order = signals.attribute(readings.key.name), signals.attribute(readings.order.name)
        if id_.kind == "integer":
            require_kind(key, "signal_key", ("integer", "number"), f'a number, like "{id_.name}"')
        channels = [signals.attribute(channel.name) for channel in readings.channels]
        fields = [_identity(id_, key), _order(order), *map(_number, channels)]
        condition = None
        if key.base == samples[0].attribute(id_.name).base:
            ids = " UNION ALL ".join(
                f"SELECT s.{quote(id_.name)} FROM {t.table} s" for t in samples
            )
            condition = f"t.{quote(key.name)} IN ({ids})"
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
        self, part: Part, table: Relation, fields: list[_Field], condition: str | None = None
    ) -> None:
        self._encodings[part] = [field.encoding for field in fields]
        as_bytes = f"{quote(self._db.extension_schema)}._automl_bytes"
        as_bytes = as_bytes if sys.byteorder == "little" else "pg_catalog.array_send"
        buffers = ", ".join(field.aggregate(f"t.{quote(field.name)}", as_bytes) for field in fields)
        packed = (
            f"SELECT '{part}'::pg_catalog.text AS part, pg_catalog.count(*) AS rows,"
            f" ARRAY[{buffers}]::bytea[] AS buffers"
        )
        # An array may be stored out of line, so a page says nothing of a chunk's size.
        if table.by_page and not condition and "arrays" not in self._encodings[part]:
            self._queries.append(_by_page(packed, table, len(fields)))
        else:
            self._queries.append(_by_size(packed, table, fields, condition or "true"))


def _by_page(packed: str, table: Relation, columns: int) -> str:
    """Needs neither an index nor a sort."""
    step = max(min(_CHUNK_PAGES, 16 * _CHUNK_PAGES // max(columns, 1)), 8)
    pages = (
        f"pg_catalog.pg_relation_size({table.oid}::pg_catalog.oid::pg_catalog.regclass)"
        " / pg_catalog.current_setting('block_size')::int8"
    )
    bound = "pg_catalog.format('(%s,0)', p.page + {})::pg_catalog.tid"
    return (
        f"SELECT c.* FROM pg_catalog.generate_series(0::int8, {pages}, {step}::int8) p(page),"
        f" LATERAL ({packed} FROM {table.table} t"
        f" WHERE t.ctid >= {bound.format(0)} AND t.ctid < {bound.format(step)}) c WHERE c.rows > 0"
    )


def _by_size(packed: str, table: Relation, fields: list[_Field], condition: str) -> str:
    names = list(dict.fromkeys(quote(field.name) for field in fields))
    sizes = [field.bytes(f"t.{quote(field.name)}") for field in fields]
    size = " + ".join([str(12 * sizes.count("12") + 1), *(s for s in sizes if s != "12")])
    total = f"pg_catalog.sum(({size})::int4) OVER (ROWS UNBOUNDED PRECEDING)"
    listed = "".join(f", t.{name}" for name in names)
    return (
        f'{packed} FROM (SELECT t."$end" / {_CHUNK_BYTES} AS "$chunk", t.* FROM'
        f' (SELECT {total} AS "$end"{listed} FROM {table.table} t WHERE {condition}) t'
        ' ORDER BY 1, 2) t GROUP BY t."$chunk" ORDER BY t."$chunk"'
    )


def _field(slot: str, column: Column, attribute: Attribute) -> _Field:
    """`column` says what the model takes it for, and `attribute` what this table has."""
    role = slot.split()[0]
    if column.kind == "array":
        require_kind(attribute, role, ("array",), "a numeric array")
        wide = attribute.base in ("float8", "numeric")  # a cast to float4 raises on 1e-60
        kind = "float8" if wide else "float4"
        value = f"pg_catalog.array_replace(COALESCE({{}}::{kind}[], '{{{{}}}}'), NULL, 'NaN')"
        return _Field(column.name, "arrays", value)
    if role == "feature" and column.kind == "text":
        value = f"pg_catalog.left({{}}::pg_catalog.text, {CATEGORY_CHARACTERS})"
        return _Field(column.name, "json", value)
    if column.kind == "time":
        require_kind(attribute, role, ("time",), "a date or a time")
    elif column.kind == "text" or (column.kind == "integer" and role not in ("feature", "weight")):
        if column.kind == "integer":
            require_kind(attribute, role, ("integer",), "a whole number")
        return _identity(column, attribute)
    else:
        require_kind(attribute, role, ("number", "integer", "boolean"), "a number")
    return _number(attribute)


def _identity(column: Column, attribute: Attribute) -> _Field:
    """Values that are compared and given back, never computed with."""
    if column.kind == "integer":
        return _Field(attribute.name, "integers", f"COALESCE({{}}::int8, {_NULL_INTEGER})")
    value = "pg_catalog.trim_scale({}::numeric)" if attribute.base == "numeric" else "{}"
    return _Field(attribute.name, "json", f"{value}::pg_catalog.text")


def _number(attribute: Attribute) -> _Field:
    value = {
        "float4": "{}::float4",
        "bool": "{}::bool::int4::float4",
        "money": "{}::numeric::float8",
    }.get(attribute.base, "{}::float8")
    if attribute.kind == "time":  # as text it would follow DateStyle
        value = f"pg_catalog.date_part('epoch', {{}}::pg_catalog.{quote(attribute.base)})"
    return _Field(attribute.name, "numbers", f"COALESCE({value}, 'NaN')")


def _order(attribute: Attribute) -> _Field:
    """Whole numbers and timestamps keep every digit, which float8 would not."""
    if attribute.kind == "integer":
        return _identity(attribute.column, attribute)
    if attribute.base in ("timestamp", "timestamptz"):
        return _Field(attribute.name, "integers", f"COALESCE({{}}::{attribute.base}, '-infinity')")
    return _number(attribute)
