"""Rows on their way out of the server by binary COPY."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Generator, Iterator
from typing import IO

import psycopg
from psycopg.pq import ExecStatus

from pg_automl.client.outside.values import cursor_of
from pg_automl.database.interface import Row


def copied(connection: psycopg.Connection, sql: str) -> Generator[Row, None, None]:
    """Closing it early cancels the statement."""
    with cursor_of(connection) as cursor:
        columns = cursor.execute(f"SELECT * FROM ({sql}) q LIMIT 0", prepare=False).description
        assert columns
        with cursor.copy(f"COPY ({sql}) TO STDOUT (FORMAT binary)") as copy:
            copy.set_types([column.type_code for column in columns])
            for values in copy.rows():
                yield {column.name: value for column, value in zip(columns, values, strict=True)}


def end_copy(connection: psycopg.Connection) -> None:
    """After Ctrl-C just as a COPY begins, psycopg cancels it but leaves the connection in it."""
    pgconn = connection.pgconn
    with contextlib.suppress(psycopg.OperationalError):
        while not connection.closed:
            result = pgconn.get_result()
            if result is None:
                return
            if result.status == ExecStatus.COPY_IN:
                pgconn.put_copy_end(b"interrupted")
            while result.status == ExecStatus.COPY_OUT and pgconn.get_copy_data(0)[0] > 0:
                pass


class CopyOut(Iterator[Row]):
    """A COPY has the connection to itself, so its rest can be set aside in a file."""

    def __init__(self, rows: Generator[Row, None, None]) -> None:
        self._rows = rows

    def __next__(self) -> Row:
        return next(self._rows)

    def set_aside(self) -> None:
        file = tempfile.TemporaryFile()  # noqa: SIM115  (`_read_back` closes it)
        count = 0
        for row in self._rows:
            pickle.dump(row, file)
            count += 1
        self._rows = _read_back(file, count)

    def close(self) -> None:
        self._rows.close()


def _read_back(file: IO[bytes], count: int) -> Generator[Row, None, None]:
    with file:
        file.seek(0)
        for _ in range(count):
            yield pickle.load(file)
