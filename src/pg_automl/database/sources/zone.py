"""The session's time zone, as the server itself has it."""

from __future__ import annotations

from pg_automl.common.layout import Zone
from pg_automl.database.interface import Database

_LAST = 4_102_444_800
"""The year 2100."""
_WEEK = 604_800
_DAY = 86_400
_QUARTER_HOUR = 900
"""A change of offset is found to the week, then to the day, and then to this."""


def session_zone(db: Database) -> Zone:
    """Return its offsets. A name would not do, since machines differ in the rules they know."""
    query = "SELECT 0::pg_catalog.int8 AS at"
    span = _LAST
    for step in (_WEEK, _DAY, _QUARTER_HOUR):
        query = (
            f"SELECT s.at FROM ({query}) wider,"
            f" pg_catalog.generate_series(wider.at, wider.at + {span - 1}::int8, {step}) s(at)"
            f" WHERE {_offset('s.at')} <> {_offset(f's.at + {step}')} OFFSET 0"
        )
        span = step
    after = f"c.at + {_QUARTER_HOUR}"
    found = db.query(
        f"SELECT {after} AS at, {_offset(after)} AS offset FROM ({query}) c ORDER BY 1"
    )
    return Zone(
        db.value("SELECT pg_catalog.current_setting('TimeZone')"),
        tuple(row["at"] for row in found),
        (db.value(f"SELECT {_offset('0')}"), *(row["offset"] for row in found)),
    )


def _offset(seconds: str) -> str:
    return f"pg_catalog.date_part('timezone', pg_catalog.to_timestamp({seconds}))::pg_catalog.int4"
