"""Creating a table from chunks of rows as they arrive.

`CREATE TABLE AS` writes rows in about half the time of `INSERT`. It is one statement, so it
reads every chunk from one query, the database's `feed`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from pg_automl.database.interface import Database, Table, quote
from pg_automl.protocol.predicting import OutputColumn

Texts = list[str]
"""A text for each column."""


def create(
    db: Database, table: Table, columns: Sequence[OutputColumn], chunks: Iterable[Texts]
) -> None:
    """The type of each of `columns` must be SQL that we wrote."""
    values = ", ".join(map(_values, range(1, len(columns) + 1), columns))
    with db.feed(chunks) as feed:
        db.create_as(table, f"SELECT {values} FROM ({feed}) chunk")


def _values(number: int, column: OutputColumn) -> str:
    text = f"chunk.texts[{number}]"
    split = (
        f"pg_catalog.string_to_array({text}, E'\\n')"
        if column.lines
        else f"{text}::pg_catalog.{'int8' if column.whole else 'text'}[]"
    )
    return f"pg_catalog.unnest({split})::{column.type} AS {quote(column.name)}"
