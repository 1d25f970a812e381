"""Which column says when a table's rows came to be."""

from __future__ import annotations

import re
from collections.abc import Callable

from pg_automl.common.errors import WrongType
from pg_automl.common.layout import DATE_TYPES
from pg_automl.common.related import Clock, Operand
from pg_automl.database.interface import Table, quote
from pg_automl.database.relation import Attribute
from pg_automl.database.sources.related.tables import Tables

Lister = Callable[[Tables, Table], list[Attribute]]

_OVERWRITTEN = re.compile(r"(?:^| )(?:last|latest|updated?|modified|changed|edited)(?: |$)")
"""Such a time moves on whenever something happens. That it is late gives the future away."""
_BIRTH = re.compile(r"(?:^| )(?:birth(?:day|date)?|born|dob)(?: |$)")
_TIME_NAME = re.compile(r"(?:^| )(?:at|on|date|time|timestamp|ts|epoch|day|month|year)(?: id)?$")
_DATE_TEXT = r"^\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d{4})([ T]|$)"
_DATE_NUMBER = r"^((19|20)\d\d(\d\d){0,2}|1\d{9}(\d{3}){0,2}([.]\d+)?)$"
"""A year, a month or a day, as in 20240131; or the seconds or their parts since 1970."""
_SAMPLED_VALUES = 100
"""A column holds disguised times if most of its first values look like them."""
_PARTITIONED_BY = """
SELECT a.attname FROM pg_catalog.pg_partitioned_table p
JOIN pg_catalog.pg_attribute a ON a.attrelid = p.partrelid AND a.attnum = ANY (p.partattrs)
WHERE p.partrelid = $1::pg_catalog.oid
"""


def is_date(attribute: Attribute) -> bool:
    return attribute.kind == "time" and attribute.base in DATE_TYPES


def is_overwritten(attribute: Attribute) -> bool:
    return is_date(attribute) and _OVERWRITTEN.search(_words(attribute.name)) is not None


def clock_of(attribute: Attribute, role: str) -> Operand:
    clocks: dict[str, Clock] = {"date": "date", "timestamp": "timestamp"}
    if is_date(attribute):
        return Operand(attribute.name, clocks.get(attribute.base, "timestamptz"))
    if attribute.kind not in ("integer", "number"):
        raise WrongType(
            f'{role} "{attribute.name}" must be a date, a timestamp or a number,'
            f" not {attribute.type}",
            "Cast it in a view.",
        )
    return Operand(attribute.name, "number")


def event_times(tables: Tables, table: Table) -> list[Attribute]:
    """List the columns that could be every row's time. With several, only the user can tell."""
    relation = tables.relation(table)
    dates = [a for a in _dates(tables, table) if not is_overwritten(a)]
    dates = [a for a in dates if not a.readable or not tables.is_mostly_null(table, a.name)]
    if len(dates) > 1:
        keys = {row["attname"] for row in tables.db.query(_PARTITIONED_BY, relation.oid)}
        dates = [attribute for attribute in dates if attribute.name in keys] or dates
    return dates


def change_times(tables: Tables, table: Table) -> list[Attribute]:
    """List the first column that says of most rows when they last changed, if there is one."""
    dates = [a for a in _dates(tables, table) if is_overwritten(a) and a.readable]
    return [a for a in dates if not tables.is_mostly_null(table, a.name)][:1]


def lesser_times(tables: Tables, table: Table) -> list[Attribute]:
    """List those that serve where a row has no other time: it stood as it is by then."""
    dates = _dates(tables, table)
    return list(filter(is_overwritten, dates))[:1] or dates


def disguised_time(tables: Tables, table: Table) -> Attribute | None:
    """Find a column that holds times as text or numbers, which no query would know to compare."""
    for attribute in tables.relation(table).attributes.values():
        words = _words(attribute.name)
        patterns = [_DATE_TEXT] if attribute.column.is_string else []
        if attribute.kind in ("integer", "number", "text") and _TIME_NAME.search(words):
            patterns.append(_DATE_NUMBER)
        if not patterns or not attribute.readable or _BIRTH.search(words):
            continue
        value = quote(attribute.name)
        rows = f"SELECT {value}::pg_catalog.text AS value FROM {table} WHERE {value} IS NOT NULL"
        query = (
            "SELECT pg_catalog.avg((value ~ $1)::int) > 0.5"
            f" FROM ({rows} LIMIT {_SAMPLED_VALUES}) t"
        )
        if tables.db.value(query, "|".join(patterns)):
            return attribute
    return None


def _dates(tables: Tables, table: Table) -> list[Attribute]:
    attributes = tables.relation(table).attributes.values()
    return [a for a in attributes if is_date(a) and not _BIRTH.search(_words(a.name))]


def _words(name: str) -> str:
    """Return `updated at` for `updated_at` and for `UpdatedAt`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).lower()
