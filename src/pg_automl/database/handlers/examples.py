"""`automl_examples`: for each entity and date, what happened in the time that followed."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.errors import BadData, InvalidParameter, LimitExceeded, WrongType, counted
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import new_table
from pg_automl.database.related import links, times
from pg_automl.database.related.horizon import AHEAD_COMMENT
from pg_automl.database.related.listing import ListedTable, read_listing
from pg_automl.database.related.outcome import Outcome, read_outcome
from pg_automl.database.related.query import literal
from pg_automl.database.related.tables import SOURCE, Tables, spelt
from pg_automl.database.relation import Attribute, Relation

_MOST_DATES = 10_000
"""Each is a row for every entity. It is 27 years of days."""
_SETTINGS = {"jit": "off", "enable_nestloop": "off"}
"""Every event is read, and the planner cannot know how many windows each falls in."""
_INTERVAL = """
SELECT i > '0' AND pg_catalog.date_trunc('day', i) >= pg_catalog.date_trunc('month', i)
       AND i >= pg_catalog.date_trunc('day', i) AND pg_catalog.date_trunc('month', i) >= '0' AS onward,
       i = pg_catalog.date_trunc('day', i) AS whole_days, pg_catalog.date_part('epoch', i) AS seconds,
       i::pg_catalog.text AS text
FROM (SELECT $1::pg_catalog.interval) given(i)
"""
_MAY_REFER = """
SELECT pg_catalog.bool_and(pg_catalog.has_column_privilege(c.oid, name, 'REFERENCES'))
       AND pg_catalog.bool_and(c.relpersistence = o.relpersistence) AND EXISTS (
           SELECT FROM pg_catalog.pg_index i
           WHERE i.indrelid = $1::pg_catalog.oid AND i.indisunique AND i.indimmediate
             AND i.indpred IS NULL AND i.indexprs IS NULL AND i.indnkeyatts = pg_catalog.cardinality($2)
             AND $2 <@ ARRAY(SELECT attname::pg_catalog.text FROM pg_catalog.pg_attribute
                             WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey)))
       AND pg_catalog.bool_and(c.relkind IN ('r', 'p'))
FROM pg_catalog.pg_class c, pg_catalog.pg_class o, pg_catalog.unnest($2) name
WHERE c.oid = $1::pg_catalog.oid AND o.oid = $3::pg_catalog.regclass::pg_catalog.oid
"""


@dataclass(frozen=True)
class _Interval:
    text: str
    """As ISO 8601 spells it, which every session reads alike."""
    seconds: float
    whole_days: bool

    @property
    def sql(self) -> str:
        return f"{literal(self.text)}::pg_catalog.interval"


@dataclass(frozen=True)
class _Events:
    table: Table
    key: tuple[str, ...]
    entity_key: tuple[str, ...]
    time: Attribute

    @property
    def clock(self) -> str:
        """The type in which times are computed."""
        return "pg_catalog.timestamptz" if self.time.base == "timestamptz" else "pg_catalog.timestamp"


def automl_examples(
    db: Database,
    entity_table: str | None,
    output_table: str | None,
    events: str | None,
    outcome: str | None,
    ahead: str | None,
    every: str | None,
    event_time: str | None,
) -> int:
    db.require_writable("automl_examples")
    entities = Relation.named(db, entity_table)
    output = new_table(db, output_table)
    found = _find_events(db, entities, events, event_time)
    aggregate = read_outcome(outcome, Relation(db, found.table))
    span = _interval(db, "ahead", ahead, found.time)
    step = span if every is None else _interval(db, "every", every, found.time)
    for name in {"as_of", "outcome"} & set(found.entity_key):
        raise InvalidParameter(f'the key is called "{name}", as a column of the examples is')
    dates = _dates(db, found, span, step)
    with db.settings(_SETTINGS):
        db.create_as(output, _query(entities.table, found, aggregate, dates, span))
    count, distinct = db.query(
        f"SELECT pg_catalog.count(*) AS n, pg_catalog.count(DISTINCT as_of) AS d FROM {output}"
    )[0].values()
    if not count:
        raise BadData(f'no row of "{entities.table.name}" has an event before a window that has ended')
    _declare(db, output, entities, found.entity_key, span)
    db.notify(f"wrote {counted(count, 'example')}, as of {counted(distinct, 'time')}")
    return int(count)


def _find_events(db: Database, entities: Relation, text: str | None, time: str | None) -> _Events:
    tables = Tables(db)
    listed = read_listing(db, text).tables if text and text.strip() else ()
    if len(listed) != 1:
        raise InvalidParameter("events must name one table, as in 'orders' or 'orders(customer_id)'")
    entry = listed[0]
    key, entity_key = _keys(tables, entities.table, entry)
    relation = tables.relation(entry.table)
    named = relation.single("event_time", time)
    if named is None and entry.time:
        named = relation.attribute(entry.time)
    candidates = [named] if named else times.event_times(tables, entry.table)
    candidates = candidates or times.lesser_times(tables, entry.table)
    name = tables.name(entry.table)
    if not candidates:
        raise WrongType(
            f"{name} has no date or timestamp",
            "Pass a view that gives each event its time, by a join or a cast.",
        )
    if len(candidates) > 1:
        raise InvalidParameter(
            f"several columns could be the time of {name} ({', '.join(a.name for a in candidates)})",
            f"Name one, as in event_time => '{spelt(candidates[0].name)}'.",
        )
    if not times.is_date(candidates[0]):
        found = f'"{candidates[0].name}" must be a date or a timestamp, not {candidates[0].type}'
        raise WrongType(f"event_time {found}", "Cast it in a view.")
    return _Events(entry.table, key, entity_key, candidates[0])


def _keys(
    tables: Tables, entities: Table, entry: ListedTable
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the events' columns that name an entity, and the entities' own."""
    pairs = []
    for link in [] if entry.other_columns else tables.keys_under(entry.table):
        own = tables.shown_columns(entities, link.parent, link.parent_columns)
        if own and (not entry.columns or set(entry.columns) == set(link.columns)):
            pairs.append((link.columns, own))
    if len(pairs) > 1:
        name = tables.name(entry.table)
        choices = [f"events => '{name}({', '.join(map(spelt, key))})'" for key, _ in pairs]
        raise InvalidParameter(
            f"{name} has several keys to {tables.name(entities)}", f"Pass {' or '.join(choices)}."
        )
    if pairs:
        return pairs[0]
    try:
        (link,) = links.listed_links(tables, entities, entry, ())
    except InvalidParameter as error:
        error.hint = error.hint and error.hint.replace("related =>", "events =>")
        raise
    if link.child == SOURCE:
        return link.parent_columns, link.columns
    return link.columns, link.parent_columns


def _interval(db: Database, argument: str, text: str | None, time: Attribute) -> _Interval:
    if text is None:
        raise InvalidParameter(f"{argument} is required", f"For example: {argument} => '30 days'.")
    with db.settings({"IntervalStyle": "iso_8601"}):
        found = db.query(_INTERVAL, text)[0]
    if not found["onward"]:
        raise InvalidParameter(f"{argument} must be above zero in every part, not '{text}'")
    if time.base == "date" and not found["whole_days"]:
        raise InvalidParameter(f'"{time.name}" is a date, so {argument} must be whole days')
    return _Interval(found["text"], found["seconds"], found["whole_days"])


def _dates(db: Database, events: _Events, ahead: _Interval, every: _Interval) -> str:
    """Return SQL for an array of the examples' times. They go back from the last whole window."""
    time = quote(events.time.name)
    now = "CURRENT_DATE - 1" if events.time.base == "date" else "pg_catalog.now()"
    end = f"pg_catalog.max({time})::{events.clock}"
    if ahead.whole_days and every.whole_days:
        end = f"pg_catalog.date_trunc('day', {end})"
    bounds = db.query(
        "SELECT pg_catalog.to_json(first) #>> '{}' AS first, pg_catalog.to_json(last) #>> '{}' AS last,"
        " pg_catalog.date_part('epoch', last - first) AS seconds"
        f" FROM (SELECT pg_catalog.min({time})::{events.clock} AS first, {end} - {ahead.sql} AS last"
        f" FROM {events.table} WHERE {time} > '-infinity' AND {time} <= {now}) bounds"
    )[0]
    if bounds["seconds"] is None or bounds["seconds"] < 0:
        raise BadData(
            f'the past events of "{events.table.name}" span less than ahead, so no window has ended',
            "Choose a shorter time ahead.",
        )
    count = int(bounds["seconds"] / every.seconds) + 1
    if count > _MOST_DATES:
        raise LimitExceeded(
            f"there would be {count:,} times since {bounds['first']}, and the limit is {_MOST_DATES:,}",
            "Raise every, or pass a view of the later events.",
        )
    steps = f"pg_catalog.generate_series({count}, 0, -1) step"
    last = f"{literal(bounds['last'])}::{events.clock}"
    return f"ARRAY(SELECT {last} - step * {every.sql} FROM {steps} ORDER BY 1)"


def _query(entities: Table, events: _Events, outcome: Outcome, dates: str, ahead: _Interval) -> str:
    """Each event finds its windows by a binary search, so it is not compared with every date."""
    aliases = [f"k{number}" for number in range(len(events.key))]
    keys = ", ".join(aliases)
    selected = ", ".join(f"e.{quote(n)} AS {a}" for n, a in zip(events.key, aliases, strict=True))
    time = f"e.{quote(events.time.name)}::{events.clock}"
    past = f"FROM {events.table} e WHERE e.{quote(events.time.name)} > '-infinity'"
    past += f" AND e.{quote(events.time.name)} <= pg_catalog.now()"
    starts = "(SELECT starts FROM windows)"

    def before(value: str, array: str) -> str:
        """Count the array's times that are earlier than the value."""
        return f"pg_catalog.width_bucket({value} - '1 microsecond'::pg_catalog.interval, {array})"

    own = [quote(name) for name in events.entity_key]
    known = " AND ".join(f"n.{name} = a.{alias}" for name, alias in zip(own, aliases, strict=True))
    as_of = f"{starts}[a.place]::pg_catalog.{events.time.base}"
    return f"""
WITH windows AS MATERIALIZED (
    SELECT starts, ARRAY(SELECT start + {ahead.sql} FROM pg_catalog.unnest(starts) start ORDER BY 1) AS ends
    FROM (SELECT {dates} AS starts) dates
), active AS (
    SELECT {keys}, pg_catalog.generate_series(
        {before("first", starts)} + 1, pg_catalog.cardinality({starts})) AS place
    FROM (SELECT {keys}, pg_catalog.min(time) AS first
          FROM (SELECT {selected}, {time} AS time {past}) e GROUP BY {keys}) firsts
), outcomes AS (
    SELECT {keys}, place, {outcome.aggregate("value")} AS value
    FROM (SELECT {selected}, {outcome.value or "1"} AS value, pg_catalog.generate_series(
              {before(time, "(SELECT ends FROM windows)")} + 1, {before(time, starts)}) AS place
          {past}) e
    GROUP BY {keys}, place)
SELECT {", ".join(f"n.{name}" for name in own)}, {as_of} AS as_of, {outcome.result("o.value")} AS outcome
FROM active a LEFT JOIN outcomes o USING ({keys}, place)
JOIN (SELECT DISTINCT {", ".join(own)} FROM {entities}) n ON {known}
ORDER BY a.place, {", ".join(f"n.{name}" for name in own)}"""


def _declare(
    db: Database, output: Table, entities: Relation, key: tuple[str, ...], ahead: _Interval
) -> None:
    """Give the table its keys, and the comments from which a fit learns what it holds."""
    names = ", ".join(map(quote, key))
    db.query(f"ALTER TABLE {output} ADD PRIMARY KEY ({names}, as_of), REPLICA IDENTITY DEFAULT")
    if db.value(_MAY_REFER, entities.oid, list(key), str(output)):
        db.query(
            f"ALTER TABLE {output} ADD FOREIGN KEY ({names}) REFERENCES {entities.table} ({names})"
            " ON DELETE CASCADE ON UPDATE CASCADE"
        )
    else:
        for name in key:
            comment = literal(f"{links.KEY_COMMENT}{entities.table}")
            db.query(f"COMMENT ON COLUMN {output}.{quote(name)} IS {comment}")
    db.comment(output, "pg_automl: examples")
    db.query(f"COMMENT ON COLUMN {output}.as_of IS {literal(AHEAD_COMMENT + ahead.text)}")
    db.query(f"ANALYZE {output}")
