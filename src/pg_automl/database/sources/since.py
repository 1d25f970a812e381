"""The argument `since`: reading only the newest rows of a stream, and their history."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Layout
from pg_automl.common.time_steps import SECOND
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.packing import query_cost
from pg_automl.database.sources.time_columns import moment
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.predicting import EarliestTime

_ORDERED_TYPES = ("int2", "int4", "int8", "numeric", "text", "varchar", "bpchar", "uuid")
"""A series of one of these types can be stepped through with ORDER BY."""


class NewestRows(NamedTuple):
    since: int | float | None = None
    """As the service counts times."""
    condition: str | None = None
    """On the columns of `t`. It holds for those rows and their history."""


def newest_rows(
    db: Database, connection: Connection, source: Relation, trained: Layout, given: Any
) -> NewestRows:
    """`connection` has the model open."""
    if given is None:
        return NewestRows()
    if trained.time is None:
        raise InvalidParameter(
            "since is for a model of a stream, and this one judges each row by itself",
            "Choose the rows with WHERE, in a view.",
        )
    since = moment(db, trained.time, given)
    time = source.attribute(trained.time.name)
    earliest = _literal(time, trained, connection.call(EarliestTime(since)))
    conditions = [f"t.{quote(time.name)} >= {earliest}"]
    series = source.attribute(trained.series.names[0]) if trained.series else None
    if series and series.base in _ORDERED_TYPES:
        conditions.append(f"{conditions[0]} AND {_every_series(source, series)}")
    query = f"SELECT FROM {source.table} t WHERE "
    return NewestRows(since, min(conditions, key=lambda each: query_cost(db, query + each)))


def _literal(time: Attribute, trained: Layout, earliest: int | float) -> str:
    """Return a constant at or before that time, which an index on the column can be given."""
    assert trained.time
    if trained.time.kind != "time":
        return str(math.floor(earliest)) if time.kind == "integer" else f"'{earliest!r}'"
    instant = f"pg_catalog.to_timestamp({earliest // SECOND})"
    return instant if trained.time.base == "timestamptz" else f"({instant} AT TIME ZONE 'UTC')"


def _every_series(source: Relation, series: Attribute) -> str:
    """Return a condition that every row meets, and that lets an index on (series, time) serve.

    It hops from each series to the next, where PostgreSQL 17 and older would read the whole index.
    """
    name = quote(series.name)
    select = f"SELECT s.{name} FROM {source.table} s WHERE s.{name}"
    hops = (
        f"WITH RECURSIVE pg_automl_hop(key) AS (({select} IS NOT NULL ORDER BY 1 LIMIT 1)"
        f" UNION ALL SELECT ({select} > h.key ORDER BY 1 LIMIT 1)"
        " FROM pg_automl_hop h WHERE h.key IS NOT NULL) SELECT key FROM pg_automl_hop"
    )
    return f"(t.{name} = ANY (ARRAY({hops})) OR t.{name} IS NULL)"
