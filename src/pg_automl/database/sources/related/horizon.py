"""How far the outcomes of `automl_examples` look ahead, as its table remembers it."""

from __future__ import annotations

from pg_automl.common.layout import Column
from pg_automl.common.time_steps import SECOND
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources.lineage import Lineage
from pg_automl.database.sources.related.tables import column_comment

AHEAD_COMMENT = "pg_automl: the outcome looks ahead by "
"""Begins the comment on `as_of`. An interval follows, as ISO 8601 spells it."""


def outcome_gap(db: Database, source: Relation, time: Column) -> int:
    """Return the time that an example's outcome takes to be known, as the service counts times.

    Months and days differ in length, and the shortest is taken. With a longer one, examples whose
    outcomes end just as the held-out ones begin would be set aside for nothing.
    """
    if time.kind != "time":
        return 0
    origin = Lineage(db, source).stored_in(source.attribute(time.name))
    comment = column_comment(db, *origin) if origin else ""
    if not comment.startswith(AHEAD_COMMENT):
        return 0
    column = quote(time.name)
    span = f"{column} + $1::pg_catalog.interval - {column}"
    query = (
        f"SELECT pg_catalog.date_part('epoch', pg_catalog.min({span})) FROM {source.table}"
        f" WHERE pg_catalog.isfinite({column})"
    )
    seconds: float = db.value(query, comment.removeprefix(AHEAD_COMMENT)) or 0
    return round(seconds * SECOND)
