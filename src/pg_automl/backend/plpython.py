"""The `Database` of a PostgreSQL backend."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pg_automl.backend.escaping import in_ascii
from pg_automl.common.errors import Unavailable
from pg_automl.common.layout import Notice
from pg_automl.database.interface import Database, Row, parameter_type
from pg_automl.protocol.connection import Connection


class PlPython(Database):
    def __init__(self, plpy: Any, library: str) -> None:
        self._plpy, self._library = plpy, library
        self._postmaster = os.getppid()
        self.Error = plpy.SPIError

    def query(self, sql: str, *values: Any) -> Sequence[Row]:
        if not values:
            return self._plpy.execute(self._statement(sql))  # type: ignore[no-any-return]
        return self.prepare(sql, *map(parameter_type, values))(*values)

    def prepare(self, sql: str, *types: str) -> Callable[..., Sequence[Row]]:
        plan = self._plpy.prepare(self._statement(sql), [f"pg_catalog.{name}" for name in types])
        return lambda *values: plan.execute(list(values))

    def stream(self, sql: str) -> Iterator[Row]:
        # Compiling a query with an aggregate per column takes longer than running it.
        jit = self.setting("jit")
        self.query("SELECT pg_catalog.set_config('jit', 'off', true)")
        cursor = self._plpy.cursor(self._statement(sql))
        self.query("SELECT pg_catalog.set_config('jit', $1, true)", jit)
        while rows := cursor.fetch(1):
            yield rows[0]
        cursor.close()

    def commit(self) -> None:
        self._plpy.commit()

    def send_notice(self, notice: Notice) -> None:
        (self._plpy.warning if notice.warning else self._plpy.notice)(notice.text)

    def raise_if_interrupted(self) -> None:
        self._plpy.execute("SELECT")  # PostgreSQL acts on a cancel only in SPI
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

    def _statement(self, sql: str) -> str:
        return sql if sql.isascii() or self._takes_utf8 else in_ascii(sql)

    @functools.cached_property
    def _takes_utf8(self) -> bool:
        return self.setting("server_encoding") in ("UTF8", "SQL_ASCII")
