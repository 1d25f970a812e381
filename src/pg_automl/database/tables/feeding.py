"""Creating a table from chunks of rows as they arrive.

`CREATE TABLE AS` writes rows in about half the time of `INSERT`. It is one statement, so it
calls back, through `_automl_feed`, for each chunk.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pg_automl.database.interface import Database, Table, quote
from pg_automl.protocol.predicting import OutputColumn

Texts = list[str]
"""A text for each column."""

_waiting: list[Iterator[Texts]] = []


def create(
    db: Database, table: Table, columns: Sequence[OutputColumn], chunks: Iterable[Texts]
) -> None:
    """The type of each of `columns` must be SQL that we wrote."""
    errors: list[Exception] = []

    def guarded() -> Iterator[Texts]:
        try:
            yield from chunks
        except Exception as error:  # raised in the callback, it would lose its SQLSTATE
            errors.append(error)

    values = ", ".join(map(_values, range(1, len(columns) + 1), columns))
    feed = f"SELECT {quote(db.extension_schema)}._automl_feed() AS texts"
    _waiting.append(guarded())
    try:
        db.create_as(table, f"SELECT {values} FROM ({feed}) chunk")
    finally:
        _waiting.clear()
    if errors:
        raise errors[0]


def take() -> Iterable[Texts]:
    """Nothing, unless `create` is waiting."""
    return _waiting.pop() if _waiting else ()


def _values(number: int, column: OutputColumn) -> str:
    text = f"chunk.texts[{number}]"
    split = (
        f"pg_catalog.string_to_array({text}, E'\\n')"
        if column.lines
        else f"{text}::pg_catalog.text[]"
    )
    return f"pg_catalog.unnest({split})::{column.type} AS {quote(column.name)}"
