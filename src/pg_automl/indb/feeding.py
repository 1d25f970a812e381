"""Creating a table from chunks of rows as they arrive.

`CREATE TABLE AS` writes rows in about half the time of `INSERT`. It is one statement, so it
calls back, through `_automl_feed`, for each chunk.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pg_automl.indb.database import Database, Table, quote

Chunk = list[str]
"""A text for each column."""

_waiting: list[Iterator[Chunk]] = []


class Column(NamedTuple):
    name: str
    type: str
    """SQL that we wrote."""
    lines: bool
    """Its text has a value on each line. Otherwise it is an array literal."""


def create(db: Database, table: Table, columns: Sequence[Column], chunks: Iterable[Chunk]) -> None:
    errors: list[Exception] = []

    def guarded() -> Iterator[Chunk]:
        try:
            yield from chunks
        except Exception as error:  # raised in the callback, it would lose its SQLSTATE
            errors.append(error)

    values = ", ".join(map(_values, range(1, len(columns) + 1), columns))
    feed = f"SELECT {quote(db.extension_schema)}._automl_feed() AS texts"
    _waiting.append(guarded())
    try:
        db.query(f"CREATE TABLE {table} AS SELECT {values} FROM ({feed}) chunk")
    finally:
        _waiting.clear()
    if errors:
        raise errors[0]


def take() -> Iterable[Chunk]:
    """Nothing, unless `create` is waiting."""
    return _waiting.pop() if _waiting else ()


def _values(number: int, column: Column) -> str:
    text = f"chunk.texts[{number}]"
    split = (
        f"pg_catalog.string_to_array({text}, E'\\n')"
        if column.lines
        else f"{text}::pg_catalog.text[]"
    )
    return f"pg_catalog.unnest({split})::{column.type} AS {quote(column.name)}"
