"""`hyperband_schedule`, in both its forms."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.database.interface import Database, Row
from pg_automl.database.names import new_table
from pg_automl.database.tables.definitions import SCHEDULE
from pg_automl.search import schedule


def hyperband_schedule(
    db: Database, r: int | None, eta: int | None, skip_last: int | None, **table: Any
) -> list[Row]:
    """Return the schedule's rows. With `schedule_table`, also write them into a new table."""
    name = table.get("schedule_table")
    if name and name.strip().isdecimal():
        raise InvalidParameter(
            f"schedule_table '{name}' is a number",
            f"If it is R, pass it as an integer: hyperband_schedule({name.strip()}::int, ...).",
        )
    if r is None:
        raise InvalidParameter("R must not be NULL")
    rungs = schedule.hyperband_schedule(r, 3 if eta is None else eta, skip_last or 0)
    rows = [rung._asdict() for rung in rungs]
    if table:
        created = new_table(db, name)
        db.create(created, SCHEDULE)
        db.insert(created, rows)
    return rows
