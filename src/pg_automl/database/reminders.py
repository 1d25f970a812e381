"""What a caller should hear once a fit has held its transaction open for long."""

from __future__ import annotations

from pg_automl.database.interface import Database

LONG_SECONDS = 300
"""By then a transaction holds back VACUUM for long enough to matter."""


def remind_if_long(db: Database) -> None:
    db.notify_after(
        LONG_SECONDS,
        f"this fit has been one transaction for {LONG_SECONDS // 60} minutes, which holds back"
        " VACUUM and blocks DDL on its source; automl_fit(..., run => false) and then"
        " CALL automl_run(...) commit as they go",
    )
