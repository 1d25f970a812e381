"""The backend's way to its database and its service. Values are bound and names quoted here.

Queries run as the caller and on the caller's `search_path`, so they qualify every function.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pg_automl.core.connection import Connection
from pg_automl.core.errors import ReadOnly, Unavailable
from pg_automl.core.layout import Notice

Row = dict[str, Any]
_TYPES = {bool: "bool", int: "int8", float: "float8", bytes: "bytea", list: "text[]"}


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass(frozen=True)
class Table:
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{quote(self.schema)}.{quote(self.name)}"

    def sibling(self, suffix: str) -> Table:
        return Table(self.schema, self.name + suffix)


class Database:
    def __init__(self, plpy: Any, library: str) -> None:
        self.plpy, self._library = plpy, library
        self._postmaster = os.getppid()

    def query(self, sql: str, *values: Any) -> Sequence[Row]:
        """`$1`... take their types from the values: text, unless listed in `_TYPES`."""
        if not values:
            return self.plpy.execute(sql)  # type: ignore[no-any-return]
        types = [f"pg_catalog.{_TYPES.get(type(value), 'text')}" for value in values]
        return self.plpy.prepare(sql, types).execute(list(values))  # type: ignore[no-any-return]

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, *values)
        return next(iter(rows[0].values())) if rows else None

    def stream(self, sql: str) -> Iterator[Row]:
        """Large rows, one at a time and all from one snapshot."""
        # Compiling a query with an aggregate per column takes longer than running it.
        jit = self.setting("jit")
        self.query("SELECT pg_catalog.set_config('jit', 'off', true)")
        cursor = self.plpy.cursor(sql)
        self.query("SELECT pg_catalog.set_config('jit', $1, true)", jit)
        while rows := cursor.fetch(1):
            yield rows[0]
        cursor.close()

    def create(self, table: Table, columns: Mapping[str, str], comment: str | None = None) -> None:
        """`columns` maps names to SQL that we wrote. Blobs are not worth compressing."""
        listed = ", ".join(f"{quote(name)} {kind}" for name, kind in columns.items())
        self.query(f"CREATE TABLE {table} ({listed})")
        for name in (name for name, kind in columns.items() if kind.startswith("bytea")):
            self.query(f"ALTER TABLE {table} ALTER {quote(name)} SET STORAGE EXTERNAL")
        if comment:
            self.query(f"COMMENT ON TABLE {table} IS {self.plpy.quote_literal(comment)}")

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        """Rows of JSON values. Keys that name no column are ignored."""
        self.query(
            f"INSERT INTO {table} SELECT * FROM "
            f"pg_catalog.json_populate_recordset(NULL::{table}, $1::pg_catalog.json)",
            json.dumps(rows, ensure_ascii=False),
        )

    def update(self, table: Table, values: Row) -> None:
        """Set some columns of every row, from JSON values."""
        names = ", ".join(map(quote, values))
        self.query(
            f"UPDATE {table} SET ({names}) = (SELECT {names} FROM "
            f"pg_catalog.json_populate_record(NULL::{table}, $1::pg_catalog.json))",
            json.dumps(values, ensure_ascii=False),
        )

    def setting(self, name: str) -> str:
        return str(self.value("SELECT pg_catalog.current_setting($1)", name))

    def now(self) -> str:
        return str(self.value("SELECT pg_catalog.to_json(pg_catalog.clock_timestamp())"))[1:-1]

    def require_writable(self, function: str) -> None:
        if self.setting("transaction_read_only") == "on":
            raise ReadOnly(f"cannot run {function} in a read-only transaction")

    def tell(self, *notices: Notice | str) -> None:
        for notice in notices:
            if isinstance(notice, Notice):
                (self.plpy.warning if notice.warning else self.plpy.notice)(notice.text)
            else:
                self.plpy.notice(notice)

    def tick(self) -> None:
        """Let PostgreSQL act on a cancel, a timeout or a lost client, which it does only in SPI."""
        self.plpy.execute("SELECT")
        if os.getppid() != self._postmaster:  # no new server can start until its backends end
            raise Unavailable("the PostgreSQL server has died")

    def connect(self) -> Connection:
        site = json.loads((Path(self._library) / "site.json").read_bytes())
        return Connection(site["socket"], site["start_hint"], self.tick)

    @functools.cached_property
    def extension_schema(self) -> str:
        return str(
            self.value(
                "SELECT n.nspname FROM pg_catalog.pg_extension e JOIN pg_catalog.pg_namespace n"
                " ON n.oid OPERATOR(pg_catalog.=) e.extnamespace"
                " WHERE e.extname OPERATOR(pg_catalog.=) 'pg_automl'"
            )
        )

    @functools.cached_property
    def caller(self) -> Row:
        """`role` (an OID), `superuser`, `pid`, and a `database` that no other server's equals."""
        return self.query(
            "SELECT r.oid::pg_catalog.int8 AS role, r.rolsuper AS superuser,"
            " pg_catalog.pg_backend_pid() AS pid, pg_catalog.concat("
            "  pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::numeric,"
            "  ' ', pg_catalog.current_database()) AS database"
            " FROM pg_catalog.pg_roles r WHERE r.rolname OPERATOR(pg_catalog.=) CURRENT_USER"
        )[0]
