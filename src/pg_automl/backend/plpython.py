"""The `Database` of a PostgreSQL backend."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pg_automl.backend import feed
from pg_automl.backend.encoding import ServerEncoding
from pg_automl.common.errors import Unavailable
from pg_automl.common.layout import Notice
from pg_automl.database.interface import READING_SETTINGS, Database, Row, parameter_type, quote
from pg_automl.protocol.connection import Connection


class PlPython(Database):
    def __init__(self, plpy: Any, library: str) -> None:
        self._plpy = plpy
        self._library = library
        self._postmaster = os.getppid()
        self.Error = plpy.SPIError
        found = plpy.execute("SELECT pg_catalog.getdatabaseencoding() AS name")
        self._encoding = ServerEncoding(found[0]["name"])
        self._call = self._encoding.call

    def query(self, sql: str, *values: Any) -> Sequence[Row]:
        if not values:
            return self._call(self._plpy.execute, self._encoding.statement(sql))
        return self.prepare(sql, *map(parameter_type, values))(*values)

    def prepare(self, sql: str, *types: str) -> Callable[..., Sequence[Row]]:
        qualified = [f"pg_catalog.{name}" for name in types]
        plan = self._call(self._plpy.prepare, self._encoding.statement(sql), qualified)
        return lambda *values: self._call(plan.execute, list(values))

    def stream(self, sql: str, next_fetch: Callable[[Row], int] | None = None) -> Iterator[Row]:
        with self.settings(READING_SETTINGS):
            cursor = self._call(self._plpy.cursor, self._encoding.statement(sql))
            rows = self._call(cursor.fetch, 1)
            while rows:
                yield from rows
                rows = self._call(cursor.fetch, next_fetch(rows[-1]) if next_fetch else 1)
            cursor.close()

    def feed(self, chunks: Iterable[list[str]]) -> AbstractContextManager[str]:
        query = f"SELECT {quote(self.extension_schema)}._automl_feed() AS texts"
        return feed.offered(chunks, query)

    @property
    def array_bytes(self) -> str:
        if sys.byteorder == "little":
            return f"{quote(self.extension_schema)}._automl_bytes"
        return "pg_catalog.array_send"

    def insist(self, write: Callable[[], object], redo: Callable[[], object]) -> None:
        write()  # a backend ends with its connection

    def commit(self) -> None:
        self._call(self._plpy.commit)

    def send_notice(self, notice: Notice) -> None:
        send = self._plpy.warning if notice.warning else self._plpy.notice
        send(self._encoding.notice(notice.text))

    def raise_if_interrupted(self) -> None:
        self.query("SELECT")  # PostgreSQL acts on a cancel only in SPI
        if os.getppid() != self._postmaster:  # no new server can start until its backends end
            raise Unavailable("the PostgreSQL server has died")

    def connect(self, greet: bool = True) -> Connection:
        try:
            site = json.loads((Path(self._library) / "site.json").read_bytes())
        except OSError:
            raise Unavailable(
                f"the pg_automl library {self._library} cannot be read",
                "Run `pg-automl check` on the server's machine.",
            ) from None
        return Connection(site["socket"], site["start_hint"], self.check_interrupts, greet)
