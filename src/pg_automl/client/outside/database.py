"""The `Database` of a client's connection."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Protocol

import psycopg
from psycopg.pq import TransactionStatus

from pg_automl.client.outside.binary_copy import CopyOut, copied, end_copy
from pg_automl.client.outside.service import ServiceProcess
from pg_automl.client.outside.values import cursor_of, parameter
from pg_automl.common.errors import NotSupported, Unavailable
from pg_automl.common.layout import Notice
from pg_automl.database.interface import READING_SETTINGS, Database, Row, Table, parameter_type
from pg_automl.protocol.connection import Connection

_RECONNECT_SECONDS = 600
"""It covers a restart or a failover."""
_MOST_LOSSES = 20
"""After this many, it may be our own statements that end the connection."""
_PAUSE_SECONDS = 1.0
"""Between attempts to connect, so that a starting server is not flooded."""
_PING_SECONDS = 1.0
"""It is shorter than any idle timeout that a server or a firewall is likely to have."""
_SETTINGS = {
    **READING_SETTINGS,
    # A backend reads through a cursor, which is never parallel: so the rows come in the same order.
    "max_parallel_workers_per_gather": "0",
    # One statement reads all the rows, so the limit is lifted, as pg_dump lifts it.
    "statement_timeout": "0",
}
"""Each transaction sets them for itself, since a pooler refuses them as a connection's options."""
_SET_ALL = "; ".join(f"SET LOCAL {name} = '{value}'" for name, value in _SETTINGS.items())
_BEGUN = "SELECT pg_catalog.pg_backend_pid() AS pid, pg_catalog.to_json(pg_catalog.now()) AS began"
_END_BACKEND = """
SELECT pg_catalog.pg_terminate_backend(pid, 10000) FROM pg_catalog.pg_stat_activity
WHERE pid = $1 AND xact_start = $2::pg_catalog.timestamptz
"""


class ConnectionLost(Unavailable):
    """To the database. What its transaction did is undone."""


class Link(Protocol):
    """A connection in autocommit, and whoever is listening to it."""

    driver: Any

    def reconnect(self) -> None:
        """Replace `driver`, or raise `Unavailable`."""

    def tell(self, notice: Notice) -> None: ...


class Psycopg(Database):
    """As in PL/Python, a statement that fails leaves its transaction usable."""

    Error = psycopg.Error

    def __init__(self, link: Link, service: ServiceProcess, starts_service: bool = True) -> None:
        self._link = link
        self._service = service
        self._starts_service = starts_service
        self._cursor = cursor_of(link.driver)
        self._stream: CopyOut | None = None
        self._transaction: Row = {}
        self._next_ping = 0.0
        self._losses = 0
        self._nested = False

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All else happens inside one. Within the caller's own, it is a savepoint."""
        self._nested = self._link.driver.info.transaction_status != TransactionStatus.IDLE
        try:
            self._begin("SAVEPOINT call" if self._nested else "BEGIN")
            try:
                yield
            finally:
                if self._stream:
                    self._stream.close()
        except BaseException:
            with contextlib.suppress(ConnectionLost):
                self._execute("ROLLBACK TO call" if self._nested else "ROLLBACK")
            raise
        try:
            self._execute("RELEASE call" if self._nested else "COMMIT")
        except ConnectionLost as lost:
            lost.hint = "It was committing. See whether the call's tables are there."
            raise

    def query(self, sql: str, *values: Any) -> Sequence[Row]:
        return self.prepare(sql, *map(parameter_type, values))(*values)

    def prepare(self, sql: str, *types: str) -> Callable[..., Sequence[Row]]:
        """Prepare nothing on the server, where a pooler's next backend would lack it."""

        def run(*values: Any) -> Sequence[Row]:
            with self._statement():
                return self._execute(sql, *map(parameter, types, values))

        return run

    def stream(self, sql: str, next_fetch: Callable[[Row], int] | None = None) -> Iterator[Row]:
        def rows() -> Generator[Row, None, None]:
            with self._statement():
                self._stream = stream
                try:
                    yield from copied(self._link.driver, sql)
                finally:
                    self._stream = None

        stream = CopyOut(rows())
        return stream

    @contextlib.contextmanager
    def feed(self, chunks: Iterable[list[str]]) -> Iterator[str]:
        """They wait in a temporary table."""
        table = Table("pg_temp", f"automl_{uuid.uuid4().hex}")
        self.query(f"CREATE TABLE {table} (chunk pg_catalog.int8, texts pg_catalog.text[])")
        self.query(f"ALTER TABLE {table} ALTER texts SET STORAGE EXTERNAL")
        for row in enumerate(chunks):
            command = f"COPY {table} FROM STDIN (FORMAT binary)"
            with self._statement(), self._link.driver.cursor().copy(command) as copy:
                copy.set_types(["int8", "text[]"])
                copy.write_row(row)
        yield f"SELECT texts FROM {table} ORDER BY chunk"
        self.query(f"DROP TABLE {table}")

    def commit(self) -> None:
        # The chain keeps a pooler from handing out the backend, and the search's lock with it.
        self._begin("COMMIT AND CHAIN")

    def send_notice(self, notice: Notice) -> None:
        self._link.tell(notice)

    def raise_if_interrupted(self) -> None:
        """Ctrl-C raises by itself. This keeps timeouts and firewalls off an idle connection."""
        if self._stream or self._link.driver.closed or time.monotonic() < self._next_ping:
            return
        self._next_ping = time.monotonic() + _PING_SECONDS
        try:
            self._between_statements("SELECT")
        except ConnectionLost as lost:
            self.notify(f"{lost.message}; the work goes on")

    def connect(self, greet: bool = True) -> Connection:
        if not (self._starts_service or self._service.started):
            raise Unavailable(
                "this client is running no fit",
                "Without the extension, stop a fit where it runs: with Ctrl-C, or from its client.",
            )
        return self._service.connect(self.check_interrupts, greet)

    def insist(self, write: Callable[[], object], redo: Callable[[], object]) -> None:
        again = False
        while True:
            try:
                if again:
                    self._nested = False  # the caller's transaction went with the connection
                    self._begin("BEGIN")
                    redo()
                write()
                return
            except ConnectionLost as lost:
                self.reconnect(lost)
                again = True

    def reconnect(self, lost: ConnectionLost) -> None:
        """Wait for the server, through a restart or a failover."""
        cause = lost.__context__
        while cause and isinstance(cause, Exception):
            cause = cause.__context__
        if cause and not isinstance(cause, GeneratorExit):  # met while clearing up after Ctrl-C
            raise cause
        self._losses += 1
        if self._losses > _MOST_LOSSES:
            raise lost
        vars(self).pop("caller", None)
        self.notify(f"connecting again, for up to {_RECONNECT_SECONDS // 60} minutes")
        deadline = time.monotonic() + _RECONNECT_SECONDS
        while True:
            try:
                self._link.reconnect()
                self._cursor = cursor_of(self._link.driver)
                # A server that has not noticed the loss still holds that transaction's locks.
                pid = self._transaction.get("pid")
                began = self._transaction.get("began", "")
                self._execute(_END_BACKEND, pid, began.strip('"') or None)
                return
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    @property
    def array_bytes(self) -> str:
        return "pg_catalog.array_send"

    @property
    def extension_schema(self) -> str:
        raise NotSupported(
            "custom functions need the pg_automl extension",
            "They are code, and the client runs none that it reads from a database.",
        )

    def _begin(self, command: str) -> None:
        self._between_statements(command)
        self._transaction = self._between_statements(_BEGUN)[0]
        self._between_statements(f"{_SET_ALL}; SAVEPOINT statement")

    def _between_statements(self, sql: str) -> Sequence[Row]:
        """No savepoint guards it. If Ctrl-C cancels it, the call must still release its locks."""
        try:
            return self._execute(sql)
        except KeyboardInterrupt:
            if self._link.driver.info.transaction_status == TransactionStatus.INERROR:
                undo = "ROLLBACK TO call" if self._nested else "ROLLBACK AND CHAIN"
                self._execute(f"{undo}; SAVEPOINT statement")
            raise

    @contextlib.contextmanager
    def _statement(self) -> Iterator[None]:
        if self._stream:
            self._stream.set_aside()
        self._between_statements("RELEASE statement; SAVEPOINT statement")
        try:
            with self._noticing_loss():
                yield
        except BaseException:
            end_copy(self._link.driver)
            with contextlib.suppress(ConnectionLost):
                self._execute("ROLLBACK TO statement")
            raise

    def _execute(self, sql: str, *values: Any) -> Sequence[Row]:
        with self._noticing_loss():
            self._cursor.execute(sql, values or None, prepare=False)
        return [] if self._cursor.description is None else self._cursor.fetchall()

    @contextlib.contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if not self._link.driver.closed:
                raise
            raise ConnectionLost(
                "the connection to the database was lost",
                "Nothing that it had not committed was kept. Call again.",
                str(error).strip(),
            ) from None
