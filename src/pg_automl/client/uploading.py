"""Copying a data frame into a temporary table."""

from __future__ import annotations

import io
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import adapt, sql
from pyarrow import compute, csv

from pg_automl.common.errors import BadData, WrongType
from pg_automl.common.values import Frame, plain
from pg_automl.frames import as_table, element_type

_BATCH_BYTES = 8 << 20
"""The frame goes as text, of which only about so much is made at a time."""
_SQL_TYPES = (
    (pa.types.is_boolean, "bool"),
    (pa.types.is_uint64, "numeric"),
    (pa.types.is_integer, "int8"),
    (pa.types.is_float32, "float4"),
    (pa.types.is_floating, "float8"),
    (pa.types.is_decimal, "numeric"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time"),
    (pa.types.is_duration, "interval"),
    (lambda kind: pa.types.is_timestamp(kind) and kind.tz, "timestamptz"),
    (pa.types.is_timestamp, "timestamp"),
    (lambda kind: isinstance(kind, pa.JsonType), "jsonb"),
    (lambda kind: "binary" in str(kind), "bytea"),
    (lambda kind: "string" in str(kind) or pa.types.is_null(kind), "text"),
)
"""The first test that an Arrow type passes gives its type in SQL."""
_USE_ZONE = """
SELECT pg_catalog.set_config('TimeZone', name, true)
FROM pg_catalog.pg_timezone_names WHERE name = %s
"""


def upload(connection: psycopg.Connection, name: str, frame: Frame) -> list[str]:
    """Make a table that lasts until the transaction ends, and return its columns' names.

    It is created in the transaction that fills it, so PostgreSQL stores the rows in their order.
    """
    table = as_table(frame)
    if not table.num_columns:
        raise BadData(f"the {name} has no columns")
    target = sql.Identifier("pg_temp", name)
    columns = sql.SQL(", ").join(
        sql.SQL("{} pg_catalog.{}").format(sql.Identifier(field.name), sql.SQL(_sql_type(field)))
        for field in table.schema
    )
    rows_at_once = max(_BATCH_BYTES * table.num_rows // max(table.nbytes, 1), 1)
    options = csv.WriteOptions(include_header=False, quoting_style="all_valid")
    with connection.cursor() as cursor:
        cursor.execute(sql.SQL("CREATE TABLE {} ({}) ON COMMIT DROP").format(target, columns))
        with cursor.copy(sql.SQL("COPY {} FROM STDIN (FORMAT csv)").format(target)) as copy:
            for batch in table.to_batches(rows_at_once):
                written = [_writable(column) for column in batch.columns]
                text = io.BytesIO()
                csv.write_csv(pa.record_batch(written, batch.column_names), text, options)
                copy.write(text.getbuffer())
        # Days and hours are then the frame's own, and not those of the server's zone.
        for zone in [field.type.tz for field in table.schema if getattr(field.type, "tz", 0)][:1]:
            cursor.execute(_USE_ZONE, [zone])
    return list(table.column_names)


def _sql_type(field: pa.Field) -> Any:
    element = element_type(field.type)
    for suits, name in _SQL_TYPES:
        if suits(element):
            return name if element == field.type else f"{name}[]"
    raise WrongType(
        f'the column "{field.name}" has the type {field.type}, which PostgreSQL lacks',
        "Convert it, or leave it out of the frame.",
    )


def _writable(column: pa.Array) -> pa.Array:
    """Turn what Arrow cannot write as CSV into the text that PostgreSQL reads."""
    kind = column.type
    if isinstance(kind, pa.JsonType):
        return column.storage
    if pa.types.is_timestamp(kind) and kind.tz:  # it may have an offset, and no zone's name
        return column.cast(pa.timestamp("us", "UTC"))
    if pa.types.is_duration(kind):
        counts = column.cast(pa.int64()).cast(pa.string())
        return compute.binary_join_element_wise(counts, "microseconds", " ")
    if pa.types.is_nested(kind):
        values = column.to_pylist()
        return pa.array([None if value is None else _array(value) for value in values], pa.string())
    if "binary" in str(kind):
        return pa.array(map(plain, column.to_pylist()), pa.string())
    return column


def _array(values: list[Any]) -> str:
    dumper = adapt.Transformer().get_dumper(values, adapt.PyFormat.TEXT)
    return bytes(dumper.dump(values) or b"").decode()
