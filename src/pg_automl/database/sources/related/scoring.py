"""Giving the rows of a table, or a single row, their features from related tables."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, WrongType, shown
from pg_automl.common.layout import Column, Layout
from pg_automl.common.related import Join, Operand, Related, RelatedFeature
from pg_automl.database.interface import STABLE_TEXT, Database, Table, quote
from pg_automl.database.names import locate
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.related.authors import AuthorCheck
from pg_automl.database.sources.related.query import ExampleRows, features_query, literal
from pg_automl.database.sources.related.tables import Tables
from pg_automl.database.sources.related.times import clock_of

_ROW_SETTINGS = {**STABLE_TEXT, "jit": "off", "plan_cache_mode": "force_generic_plan"}
"""Planning the query, or compiling it, takes longer than running it for one row."""
_ROW_TYPE = (
    "SELECT reltype::pg_catalog.int8 FROM pg_catalog.pg_class WHERE oid = $1::pg_catalog.oid"
)
_TABLE_OF_TYPE = """
SELECT n.nspname, c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.reltype = $1::pg_catalog.oid
"""
_TYPE_OF_COLUMN = """
SELECT pg_catalog.format_type(atttypid, -1) FROM pg_catalog.pg_attribute
WHERE attrelid = $1::pg_catalog.regclass::pg_catalog.oid AND attname = $2
"""


def column_of(feature: RelatedFeature) -> Column:
    if feature.is_label:
        return Column(feature.name, "text", "text", base="text")
    return Column(feature.name, "number", "double precision", base="float8")


class Enriched(Relation):
    """A table with a column for each related feature. It exists only inside a query."""

    def __init__(
        self, source: Relation, related: Related, examples: ExampleRows, supplies_time: bool = False
    ) -> None:
        """With `supplies_time`, it also has the examples' time, under the name that it had."""
        vars(self).update(vars(source))
        self.by_page = False
        self._related = related
        self._examples = examples
        self._expressions = {name: f"s.{quote(name)}" for name in source.attributes}
        self.attributes = dict(source.attributes)
        for key, expression in examples.keys.items():  # a key may be a feature too
            if key not in self.attributes:
                own = next(
                    a for a in source.attributes.values() if expression == f"s.{quote(a.name)}"
                )
                self.attributes[key] = replace(own, name=key)
                self._expressions[key] = expression
        if supplies_time and related.time and examples.time:
            name = related.time.column
            base = related.time.reading
            self.attributes[name] = Attribute(name, "time", base, base, True, 0)
            self._expressions[name] = examples.time
        # A feature's name may be longer than a column's can be.
        prefix = "f"
        while any(name.startswith(prefix) for name in self.attributes):
            prefix += "_"
        self._names = [f"{prefix}{number}" for number in range(len(related.features))]
        for name, feature in zip(self._names, related.features, strict=True):
            column = column_of(feature)
            self.attributes[feature.name] = Attribute(
                name, column.kind, column.type, column.base, True, 0
            )

    def rows(self, columns: Collection[str]) -> str:
        passed = {name: sql for name, sql in self._expressions.items() if name in columns}
        return f"({features_query(self._related, self._examples, self._names, passed)})"


def examples_in(db: Database, source: Relation, related: Related, as_of: Any = None) -> ExampleRows:
    """Find a model's keys and its time in a table."""
    as_entity = functools.partial(_entity_key, db, source.table)
    names = _key_columns(related, source.attributes, as_entity, f'"{source.table.name}"')
    keys = {key: f"s.{quote(name)}" for key, name in names.items()}
    time = related.time
    if time is None or not _takes_as_of(time, source.has(time.column), as_of):
        return ExampleRows(str(source.table), keys, _own_time(source, related) if time else None)
    moment = _moment(db, related, time.reading, as_of)
    return ExampleRows(str(source.table), keys, f"{literal(moment)}::pg_catalog.{time.reading}")


def _moment(db: Database, related: Related, reading: str, as_of: Any) -> str:
    """Spell `as_of` as the examples' time is. One without a zone is on the fit's clock."""
    instant = "$1::pg_catalog.timestamptz"
    if reading != "timestamptz":
        instant = f"pg_catalog.timezone({literal(related.zone)}, {instant})::pg_catalog.{reading}"
    return str(json.loads(db.value(f"SELECT pg_catalog.to_json({instant})", _text(as_of))))


def with_related(
    db: Database, source: Relation, trained: Layout, model: Relation, as_of: Any = None
) -> Relation:
    """Return the source with all the columns that the model takes."""
    related = trained.related
    if related is None or related.time is None:
        refuse_as_of(as_of)
    if related is None:
        return source
    AuthorCheck(db).require_safe(related, str(model.table), db.value(_ROW_TYPE, source.oid))
    return enriched(db, source, related, as_of)


def enriched(db: Database, source: Relation, related: Related, as_of: Any = None) -> Relation:
    examples = examples_in(db, source, related, as_of)
    return Enriched(source, related, examples, supplies_time=as_of is not None)


def refuse_as_of(as_of: Any) -> None:
    if as_of is not None:
        raise InvalidParameter("as_of is for a model that was fitted with related and time_col")


class RowEnricher:
    """Adds the features to one row at a time, by a query that is planned once."""

    def __init__(self, db: Database, related: Related, model: str) -> None:
        self._db = db
        self._related = related
        self._model = model
        self._authors = AuthorCheck(db)
        self._entity_key = functools.cache(self._find_entity_key)
        self._run: Callable[..., Any] | None = None

    def enriched(self, row: Any, input_type: int | None, as_of: Any) -> dict[str, Any]:
        db = self._db
        related = self._related
        if not isinstance(row, dict):
            raise WrongType("a model with related tables takes a row or a JSON object")
        self._authors.require_safe(related, self._model, input_type)
        as_entity = functools.partial(self._entity_key, input_type)
        names = _key_columns(related, row, as_entity, "the input")
        row = row | {key: row[name] for key, name in names.items()}
        values = [_text(row[key]) for key in names]
        time = related.time
        if time is None:
            refuse_as_of(as_of)
        elif _takes_as_of(time, time.column in row, as_of):
            row = row | {time.column: _moment(db, related, time.reading, as_of)}
        values += [_text(row[time.column])] if time else []
        self._run = self._run or self._plan()
        with db.settings(_ROW_SETTINGS):
            (found,) = self._run(*values)
        return row | dict(zip((f.name for f in related.features), found.values(), strict=True))

    def _plan(self) -> Callable[..., Any]:
        """A key is read as the type of the column that it is compared with."""
        related = self._related
        keys = {}
        for number, key in enumerate(related.keys, 1):
            join = next(j for j in related.joins if j.start == 0 and key in j.start_columns)
            table = Table(join.schema, join.table)
            column = join.columns[join.start_columns.index(key)]
            kind = self._db.value(_TYPE_OF_COLUMN, str(table), column)
            if kind is None:
                raise UndefinedColumn(f'column "{column}" does not exist in "{table.name}"')
            keys[key] = f"${number}::{kind}"
        time = None
        if related.time:
            time = f"${len(keys) + 1}::pg_catalog.{_sql_type(related.time)}"
        names = [f"f{number}" for number in range(len(related.features))]
        query = features_query(related, ExampleRows("(SELECT)", keys, time), names, {})
        return self._db.prepare(query, *["text"] * (len(keys) + bool(time)))

    def _find_entity_key(self, input_type: int | None, parent: Join) -> tuple[str, ...]:
        """JSON has no table, so its names are taken at their word."""
        found = self._db.query(_TABLE_OF_TYPE, input_type or 0)
        return _entity_key(self._db, Table(*found[0].values()), parent) if found else parent.columns


def _entity_key(db: Database, source: Table, parent: Join) -> tuple[str, ...]:
    """Return the source's columns with a parent's key, if it is that parent or a view of it."""
    table = locate(db, Table(parent.schema, parent.table))
    if table == source:
        return parent.columns
    return Tables(db).shown_columns(source, table, parent.columns) if table else ()


def _key_columns(
    related: Related,
    columns: Collection[str],
    as_entity: Callable[[Join], tuple[str, ...]],
    what: str,
) -> dict[str, str]:
    """Say which column holds each key. The entities' own table may call it `id`."""
    keys = related.keys
    names = {key: key for key in keys if key in columns}
    lacking = set(keys) - names.keys()
    parents = [join for join in related.parents if lacking & set(join.start_columns)]
    found = {join.start_columns: as_entity(join) for join in parents}
    fitting = [(key, own) for key, own in found.items() if own and set(own) <= set(columns)]
    if len(fitting) == 1:
        names |= dict(zip(*fitting[0], strict=True))
    for key in related.keys:
        if key not in names:
            raise UndefinedColumn(f'{what} has no "{key}", by which the model finds related rows')
    return {key: names[key] for key in related.keys}


def _takes_as_of(time: Operand, has_time: bool, as_of: Any) -> bool:
    if has_time and as_of is not None:
        raise InvalidParameter(
            f'as_of cannot be given for rows that have their own time, "{time.column}"',
            "Leave as_of out, or leave the column out in a view.",
        )
    if not has_time and (as_of is None or time.reading == "number"):
        hint = "Pass as_of => now(), or the option as_of."
        raise UndefinedColumn(
            f'the rows have no "{time.column}", the moment at which to predict',
            "Add it in a view." if time.reading == "number" else hint,
        )
    return not has_time


def _own_time(source: Relation, related: Related) -> str:
    """A time of another type is cast as `ALTER TABLE` would cast it back."""
    assert related.time
    attribute = source.attribute(related.time.column)
    if (clock_of(attribute, "time_col").reading == "number") != (related.time.reading == "number"):
        raise WrongType(f'time_col "{attribute.name}" must be a {related.time.reading}')
    column = f"s.{quote(attribute.name)}"
    is_number = related.time.reading == "number"
    return column if is_number else f"{column}::pg_catalog.{related.time.reading}"


def _sql_type(time: Operand) -> str:
    return "numeric" if time.reading == "number" else time.reading


def _text(value: Any) -> str | None:
    if isinstance(value, dict | list):
        raise WrongType(f"a key or a time cannot be {shown(value)}")
    return value if isinstance(value, str | None) else json.dumps(value)
