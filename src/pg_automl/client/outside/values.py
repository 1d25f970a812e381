"""Making psycopg pass values as PL/Python does, which is what the handlers expect."""

from __future__ import annotations

from typing import Any, NamedTuple

import psycopg
from psycopg.abc import Buffer, DumperKey
from psycopg.adapt import Loader, PyFormat, RecursiveDumper
from psycopg.rows import dict_row
from psycopg.types.string import TextBinaryLoader, TextLoader

from pg_automl.database.interface import Row

_CONVERTED = ("bool", "int2", "int4", "int8", "oid", "float4", "float8", "numeric", "bytea")
"""Any other type arrives as its text, and an array as a list."""


class Typed(NamedTuple):
    """A parameter and its type. psycopg would leave a string's or a NULL's to be guessed."""

    type: str
    value: Any


class _TypedDumper(RecursiveDumper):
    def get_key(self, obj: Typed, format: PyFormat) -> DumperKey:
        return self.cls, obj.type  # type: ignore[return-value]

    def upgrade(self, obj: Typed, format: PyFormat) -> _TypedDumper:
        dumper = _TypedDumper(self.cls, self._tx)
        dumper.oid = psycopg.adapters.types.get_oid(obj.type)
        return dumper

    def dump(self, obj: Typed) -> Buffer | None:
        if obj.value is None:
            return None
        return self._tx.get_dumper(obj.value, PyFormat.TEXT).dump(obj.value)


class _JsonbAsText(Loader):
    format = psycopg.pq.Format.BINARY

    def load(self, data: Buffer) -> str:
        return str(data[1:], "utf-8")  # after the format's version


def parameter(kind: str, value: Any) -> Any:
    """Bytes go as they are, and not as hex."""
    return value if isinstance(value, bytes) else Typed(kind, value)


def cursor_of(connection: psycopg.Connection) -> psycopg.RawCursor[Row]:
    """It takes `$1`..., and leaves the connection's own adapters as they are."""
    cursor = psycopg.RawCursor(connection, row_factory=dict_row)
    cursor.adapters.register_dumper(Typed, _TypedDumper)
    for kind in psycopg.adapters.types:
        if kind.name not in _CONVERTED:
            cursor.adapters.register_loader(kind.oid, TextLoader)
    cursor.adapters.register_loader("json", TextBinaryLoader)
    cursor.adapters.register_loader("jsonb", _JsonbAsText)
    return cursor
