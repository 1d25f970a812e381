"""What the handlers ask of a database. Values are bound and names quoted here.

Queries run as the caller and on the caller's `search_path`, so they qualify every function.
"""

from __future__ import annotations

import contextlib
import functools
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from pg_automl.common.errors import DuplicateTable, ReadOnly
from pg_automl.common.layout import Notice
from pg_automl.protocol.connection import Connection

Row = dict[str, Any]
STABLE_TEXT = {"IntervalStyle": "postgres", "extra_float_digits": "1", "bytea_output": "hex"}
"""The settings under which rows are read, so that a value's text is the same in every session.

DateStyle is left to the session, since it also says how the user's own text reads as a date.
"""
READING_SETTINGS = {
    **STABLE_TEXT,
    "jit": "off",  # compiling a query with an expression per column takes longer than running it
    "synchronize_seqscans": "off",  # or a scan of a large table may start in its middle
}
_SET_LOCAL = """
SELECT name, pg_catalog.current_setting(name) AS before, pg_catalog.set_config(name, value, true)
FROM ROWS FROM (pg_catalog.unnest($1), pg_catalog.unnest($2)) AS given(name, value)
"""
_TYPES = {bool: "bool", int: "int8", float: "float8", bytes: "bytea", list: "text[]"}
_UNIQUE_VIOLATION = "23505"
_LACKS_REPLICA_IDENTITY = """
SELECT c.relkind = 'r' AND c.relreplident = 'd' AND pg_catalog.pg_has_role(c.relowner, 'USAGE')
       AND NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = c.oid AND indisprimary)
FROM pg_catalog.pg_class c WHERE c.oid = $1::pg_catalog.regclass::pg_catalog.oid
"""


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


def parameter_type(value: Any) -> str:
    """The SQL type that a value is bound as."""
    return _TYPES.get(type(value), "text")


class Database(ABC):
    """A connection as the caller. An implementation supplies the abstract methods, no more."""

    Error: type[Exception]
    """What PostgreSQL's own errors are raised as. They have a `sqlstate`."""
    _reminder: tuple[float, str] | None = None
    _kept_notices: list[Notice] | None = None

    @abstractmethod
    def query(self, sql: str, *values: Any) -> Sequence[Row]:
        """`$1`... take the `parameter_type` of their values."""

    @abstractmethod
    def prepare(self, sql: str, *types: str) -> Callable[..., Sequence[Row]]:
        """A query that is planned once, and run by calling the result with its values."""

    @abstractmethod
    def stream(self, sql: str, next_fetch: Callable[[Row], int] | None = None) -> Iterator[Row]:
        """Yield rows, all from one snapshot and with `READING_SETTINGS`.

        They are held one at a time, unless `next_fetch` allows more after the last row that came.
        """

    @abstractmethod
    def feed(self, chunks: Iterable[list[str]]) -> AbstractContextManager[str]:
        """A query to run once, which has a row for each of `chunks`, as the text[] `texts`."""

    @property
    @abstractmethod
    def array_bytes(self) -> str:
        """The SQL function that turns an array into bytes that the service can read."""

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def send_notice(self, notice: Notice) -> None: ...

    @abstractmethod
    def raise_if_interrupted(self) -> None:
        """Raise if the caller has cancelled, timed out or gone."""

    @abstractmethod
    def connect(self, greet: bool = True) -> Connection:
        """A new connection to the service."""

    @abstractmethod
    def insist(self, write: Callable[[], object], redo: Callable[[], object]) -> None:
        """Call `write`. Where the caller outlives a lost connection, and has lost it, first `redo`
        what the transaction had done, on a new one."""

    def check_interrupts(self) -> None:
        """Call this during any long wait. It raises on a cancel, and sends a notice that is due."""
        self.raise_if_interrupted()
        if self._reminder and time.monotonic() >= self._reminder[0]:
            self.notify(self._reminder[1])
            self._reminder = None

    def notify_after(self, seconds: float, text: str) -> None:
        """Send a notice if the call lasts that long."""
        self._reminder = time.monotonic() + seconds, text

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, *values)
        return next(iter(rows[0].values())) if rows else None

    def create(
        self,
        table: Table,
        columns: Mapping[str, str],
        comment: str | None = None,
        key: Sequence[str] = (),
    ) -> None:
        """`columns` maps names to SQL that we wrote. `key` is a primary key of several of them."""
        parts = [f"{quote(name)} {kind}" for name, kind in columns.items()]
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(quote, key))})")
        self._create(table, f"({', '.join(parts)})")
        for name, kind in columns.items():
            if kind.startswith("bytea"):  # blobs are not worth compressing
                self.query(f"ALTER TABLE {table} ALTER {quote(name)} SET STORAGE EXTERNAL")
        if comment:
            self.comment(table, comment)

    def comment(self, table: Table, text: str) -> None:
        literal = self.value("SELECT pg_catalog.quote_literal($1)", text)
        self.query(f"COMMENT ON TABLE {table} IS {literal}")

    def create_as(self, table: Table, query: str) -> None:
        self._create(table, f"AS {query}")

    def _create(self, table: Table, definition: str) -> None:
        try:
            self.query(f"CREATE TABLE {table} {definition}")
        except self.Error as error:
            if getattr(error, "sqlstate", None) != _UNIQUE_VIOLATION:
                raise
            raise DuplicateTable(f"another session has just created '{table.name}'") from None
        self.ensure_replica_identity(table)

    def ensure_replica_identity(self, table: Table) -> None:
        """A table in a publication refuses UPDATE and DELETE unless its rows can be told apart."""
        if self.lacks_replica_identity(table):
            self.query(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def lacks_replica_identity(self, table: Table) -> bool:
        """Tell whether it has none, and the caller could give it one."""
        return bool(self.value(_LACKS_REPLICA_IDENTITY, str(table)))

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

    @contextlib.contextmanager
    def settings(self, values: Mapping[str, str]) -> Iterator[None]:
        """Change some settings for a block. An error undoes that by itself."""
        before = self.query(_SET_LOCAL, list(values), list(values.values()))
        yield
        self.query(_SET_LOCAL, [row["name"] for row in before], [row["before"] for row in before])

    def now(self) -> str:
        return str(self.value("SELECT pg_catalog.to_json(pg_catalog.clock_timestamp())"))[1:-1]

    def require_writable(self, function: str) -> None:
        if self.setting("transaction_read_only") == "on":
            raise ReadOnly(f"cannot run {function} in a read-only transaction")

    def notify(self, *notices: Notice | str) -> None:
        for notice in notices:
            notice = notice if isinstance(notice, Notice) else Notice(notice)
            self.send_notice(notice)
            if self._kept_notices is not None:
                self._kept_notices.append(notice)

    def keep_notices(self) -> list[Notice]:
        """A list that gains each notice from now on."""
        self._kept_notices = []
        return self._kept_notices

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
