"""The query of `automl_examples`: each entity at each time, with the outcome of its next events."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.errors import BadData, InvalidParameter, LimitExceeded
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.relation import Attribute
from pg_automl.database.sources.related.outcome import Outcome
from pg_automl.database.sources.related.query import literal

_MOST_TIMES = 10_000
"""Each is a row for every entity. It is 27 years of days."""
_SPAN = """
SELECT i > '0' AND months >= '0' AND days >= months AND i >= days AS onward,
       i = days AS whole_days, pg_catalog.date_part('epoch', i) AS seconds,
       i::pg_catalog.text AS text
FROM (SELECT $1::pg_catalog.interval) given(i),
     pg_catalog.date_trunc('month', i) months, pg_catalog.date_trunc('day', i) days
"""
_BOUNDS = """
SELECT pg_catalog.to_json(first) #>> '{{}}' AS first, pg_catalog.to_json(last) #>> '{{}}' AS last,
       pg_catalog.date_part('epoch', last - first) AS seconds
FROM (SELECT pg_catalog.min(time) AS first, {end} - {ahead} AS last FROM ({past}) e) bounds
"""
_EXAMPLES = """
WITH windows AS MATERIALIZED (
    SELECT starts,
           ARRAY(SELECT start + {ahead} FROM pg_catalog.unnest(starts) start ORDER BY 1) AS ends
    FROM (SELECT {starts} AS starts) times
), active AS (
    SELECT {keys}, pg_catalog.generate_series(
        pg_catalog.width_bucket(first, (SELECT starts FROM windows)) + 1,
        (SELECT pg_catalog.cardinality(starts) FROM windows)) AS place
    FROM (SELECT {keys}, pg_catalog.min(time) - {tick} AS first FROM ({past}) e GROUP BY {keys}) e
), outcomes AS (
    SELECT {keys}, place, {aggregate} AS value
    FROM (SELECT {keys}, value, pg_catalog.generate_series(
              pg_catalog.width_bucket(time - {tick}, (SELECT ends FROM windows)) + 1,
              pg_catalog.width_bucket(time - {tick}, (SELECT starts FROM windows))) AS place
          FROM ({past}) e) e
    GROUP BY {keys}, place)
SELECT n.*, (SELECT starts FROM windows)[place]::pg_catalog.{type} AS as_of, {result} AS outcome
FROM active a LEFT JOIN outcomes o USING ({keys}, place)
JOIN (SELECT DISTINCT {entity_key} FROM {entities}) n ON {is_entity}
ORDER BY a.place, {keys}
"""
"""An event finds its windows by a binary search, so it is not compared with every time.

`width_bucket` counts an array's times up to a value. Less a tick, it counts the earlier ones."""


@dataclass(frozen=True)
class Span:
    text: str
    """As ISO 8601 spells it, which every session reads alike."""
    seconds: float
    whole_days: bool

    @property
    def sql(self) -> str:
        return f"{literal(self.text)}::pg_catalog.interval"


@dataclass(frozen=True)
class Events:
    table: Table
    key: tuple[str, ...]
    entity_key: tuple[str, ...]
    time: Attribute

    @property
    def clock(self) -> str:
        """The type in which times are computed."""
        return f"pg_catalog.{'timestamptz' if self.time.base == 'timestamptz' else 'timestamp'}"

    def past(self, value: str = "1") -> str:
        """Return a query of those that have happened: `k0`, `k1`..., `time` and `value`."""
        time = f"e.{quote(self.time.name)}"
        keys = ", ".join(f"e.{quote(name)} AS k{n}" for n, name in enumerate(self.key))
        now = "CURRENT_DATE - 1" if self.time.base == "date" else "pg_catalog.now()"
        return (
            f"SELECT {keys}, {time}::{self.clock} AS time, {value} AS value FROM {self.table} e"
            f" WHERE {time} > '-infinity' AND {time} <= {now}"
        )


def read_span(db: Database, argument: str, text: str | None, time: Attribute) -> Span:
    if text is None:
        raise InvalidParameter(f"{argument} is required", f"For example: {argument} => '30 days'.")
    with db.settings({"IntervalStyle": "iso_8601"}):
        found = db.query(_SPAN, text)[0]
    if not found["onward"]:
        raise InvalidParameter(f"{argument} must be above zero in every part, not '{text}'")
    if time.base == "date" and not found["whole_days"]:
        raise InvalidParameter(f'"{time.name}" is a date, so {argument} must be whole days')
    return Span(found["text"], found["seconds"], found["whole_days"])


def example_times(db: Database, events: Events, ahead: Span, every: Span) -> str:
    """Return SQL for an array of the examples' times. They go back from the last whole window."""
    end = "pg_catalog.max(time)"
    if ahead.whole_days and every.whole_days:
        end = f"pg_catalog.date_trunc('day', {end})"
    bounds = db.query(_BOUNDS.format(end=end, ahead=ahead.sql, past=events.past()))[0]
    if bounds["seconds"] is None or bounds["seconds"] < 0:
        raise BadData(
            f'the events of "{events.table.name}" span less than ahead, so no window has ended',
            "Choose a shorter time ahead.",
        )
    count = int(bounds["seconds"] / every.seconds) + 1
    if count > _MOST_TIMES:
        raise LimitExceeded(
            f"there would be {count:,} times since {bounds['first']}; the limit is {_MOST_TIMES:,}",
            "Raise every, or pass a view of the later events.",
        )
    steps = f"pg_catalog.generate_series({count}, 0, -1) step"
    last = f"{literal(bounds['last'])}::{events.clock}"
    return f"ARRAY(SELECT {last} - step * {every.sql} FROM {steps} ORDER BY 1)"


def examples_query(
    entities: Table, events: Events, outcome: Outcome, starts: str, ahead: Span
) -> str:
    own = list(map(quote, events.entity_key))
    return _EXAMPLES.format(
        starts=starts,
        ahead=ahead.sql,
        tick="'1 microsecond'::pg_catalog.interval",
        past=events.past(outcome.value or "1"),
        keys=", ".join(f"k{n}" for n in range(len(own))),
        aggregate=outcome.aggregate("value"),
        result=outcome.result("o.value"),
        type=events.time.base,
        entities=entities,
        entity_key=", ".join(own),
        is_entity=" AND ".join(f"n.{name} = a.k{n}" for n, name in enumerate(own)),
    )
