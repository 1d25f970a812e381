"""`automl_examples`: for each entity and date, what happened in the time that followed."""

from __future__ import annotations

from pg_automl.common.errors import BadData, InvalidParameter, WrongType, counted
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import new_table
from pg_automl.database.relation import Relation
from pg_automl.database.sources.related import links, times
from pg_automl.database.sources.related.examples import (
    Events,
    Span,
    example_times,
    examples_query,
    read_span,
)
from pg_automl.database.sources.related.horizon import AHEAD_COMMENT
from pg_automl.database.sources.related.listing import ListedTable, read_listing
from pg_automl.database.sources.related.outcome import read_outcome
from pg_automl.database.sources.related.query import literal
from pg_automl.database.sources.related.tables import SOURCE, Tables, spelt

_SETTINGS = {"jit": "off", "enable_nestloop": "off"}
"""Every event is read, and the planner cannot know how many windows each falls in."""
_MAY_REFER = """
SELECT pg_catalog.bool_and(pg_catalog.has_column_privilege(c.oid, name, 'REFERENCES'))
       AND pg_catalog.bool_and(c.relpersistence = o.relpersistence) AND EXISTS (
           SELECT FROM pg_catalog.pg_index i
           WHERE i.indrelid = $1::pg_catalog.oid AND i.indisunique AND i.indimmediate
             AND i.indpred IS NULL AND i.indexprs IS NULL
             AND i.indnkeyatts = pg_catalog.cardinality($2)
             AND $2 <@ ARRAY(SELECT attname::pg_catalog.text FROM pg_catalog.pg_attribute
                             WHERE attrelid = i.indrelid AND attnum = ANY (i.indkey)))
       AND pg_catalog.bool_and(c.relkind IN ('r', 'p'))
FROM pg_catalog.pg_class c, pg_catalog.pg_class o, pg_catalog.unnest($2) name
WHERE c.oid = $1::pg_catalog.oid AND o.oid = $3::pg_catalog.regclass::pg_catalog.oid
"""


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
    span = read_span(db, "ahead", ahead, found.time)
    step = span if every is None else read_span(db, "every", every, found.time)
    for name in {"as_of", "outcome"} & set(found.entity_key):
        raise InvalidParameter(f'the key is called "{name}", as a column of the examples is')
    dates = example_times(db, found, span, step)
    with db.settings(_SETTINGS):
        db.create_as(output, examples_query(entities.table, found, aggregate, dates, span))
    count, distinct = db.query(
        f"SELECT pg_catalog.count(*) AS n, pg_catalog.count(DISTINCT as_of) AS d FROM {output}"
    )[0].values()
    if not count:
        raise BadData(f'no row of "{entities.table.name}" has an event before any whole window')
    _declare(db, output, entities, found.entity_key, span)
    db.notify(f"wrote {counted(count, 'example')}, as of {counted(distinct, 'time')}")
    return int(count)


def _find_events(db: Database, entities: Relation, text: str | None, time: str | None) -> Events:
    tables = Tables(db)
    listed = read_listing(db, text).tables if text and text.strip() else ()
    if len(listed) != 1:
        raise InvalidParameter(
            "events must name one table, as in 'orders' or 'orders(customer_id)'"
        )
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
        names = ", ".join(attribute.name for attribute in candidates)
        raise InvalidParameter(
            f"several columns could be the time of {name} ({names})",
            f"Name one, as in event_time => '{spelt(candidates[0].name)}'.",
        )
    if not times.is_date(candidates[0]):
        found = f'"{candidates[0].name}" must be a date or a timestamp, not {candidates[0].type}'
        raise WrongType(f"event_time {found}", "Cast it in a view.")
    return Events(entry.table, key, entity_key, candidates[0])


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


def _declare(
    db: Database, output: Table, entities: Relation, key: tuple[str, ...], ahead: Span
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
