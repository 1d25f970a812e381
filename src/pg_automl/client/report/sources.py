"""The table that the report applies the winner to, and what a fit's plan says of its columns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.client.database import (
    FRAME_TABLES,
    ClientConnection,
    identifier,
    quote,
    temporary_name,
)
from pg_automl.common.errors import AutomlError, UndefinedTable
from pg_automl.tasks import task_named

NUMBER = "$row"
"""The column that numbers the rows of a copy. No user is likely to have that name."""
COPIED_ROWS = 50_000
"""Of each series. That is more than any window needs, and is copied in a moment."""
_MOST_SERIES = 4
"""These fill two rows of plots."""
_OF_FRAMES = [f"pg_temp.{quote(name)}" for name in FRAME_TABLES.values()]


def located(db: ClientConnection, table: str) -> str:
    """Return the table's qualified name, quoted for SQL."""
    place = db.locate(table)
    if place is None:
        raise UndefinedTable(f"table '{table}' does not exist")
    return identifier(*place)


def spoken(table: str) -> str:
    """Return a table's name as a page shows it."""
    return "the data frame" if table in _OF_FRAMES else table


def unavailable(table: str, error: AutomlError) -> str:
    if table in _OF_FRAMES:
        return "The fit read a data frame. Pass one to report() to see this."
    return f"Not available from {table}: {error.message}. Name other rows with --table."


def names_in(role: Mapping[str, Any] | None) -> list[str]:
    """Return the columns that make up a role of the layout, such as its id."""
    return [part["name"] for part in role.get("parts") or [role]] if role else []


class StreamLayout:
    """How a fit reads its rows as a stream, if it does."""

    def __init__(self, plan: Mapping[str, Any]) -> None:
        layout = plan["layout"]
        how = plan["preparation"]
        self.task = task_named(how["task"])
        self.time = layout.get("time")
        series = names_in(layout.get("series"))
        self.is_stream = bool(
            self.time and (series or self.task.derives_rows or how["window_size"])
        )
        self.keys = [*series, self.time["name"]] if self.time else []
        parts = "".join(f", COALESCE(t.{identifier(n)}::pg_catalog.text, 'NULL')" for n in series)
        self.series = f"pg_catalog.concat_ws(', ', NULL{parts})"
        """SQL for the name of the series of the row `t`."""

    def copy(self, db: ClientConnection, whole: str) -> str:
        """Copy the latest readings of the first few series, numbered in `NUMBER`, to a new table.

        A reading needs those before it, so no sample of rows would do.
        """
        copy = temporary_name()
        rows = f"SELECT * FROM {whole} LIMIT {COPIED_ROWS}"
        if self.time:
            time = "t." + identifier(self.time["name"])
            first = f"SELECT DISTINCT {self.series} FROM {whole} t ORDER BY 1 LIMIT {_MOST_SERIES}"
            rows = (
                f"SELECT t.* FROM ({first}) chosen(name), LATERAL (SELECT * FROM {whole} t"
                f" WHERE {self.series} = chosen.name AND {time} IS NOT NULL"
                f" ORDER BY {time} DESC LIMIT {COPIED_ROWS}) t"
            )
        number = f'pg_catalog.row_number() OVER () AS "{NUMBER}"'
        db.query(f"CREATE TABLE {copy} AS SELECT *, {number} FROM ({rows}) t")
        return copy
