"""A look at the rows that a path gives some examples: how many, how old, and with what values.

It reads only rows that those examples may see, so no later event has a say in what is tried.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.related import JoinPath, Operand, Reading, Related
from pg_automl.database.interface import Database, Row
from pg_automl.database.relation import Attribute
from pg_automl.database.sources.related import query, times
from pg_automl.database.sources.related.paths import FoundPath
from pg_automl.database.sources.related.query import ExampleRows

_EXAMPLES = (1000, 100, 10)
"""Each is tried in turn, until their rows are few enough to be counted."""
_MANY_EXAMPLES = 30_000
_FEWEST_ROWS = 200
"""Where those see fewer rows, as of a table of rare events, the former are looked at."""
_MOST_COUNTED = 200_000
"""Rows. So many take about half a second."""
_MOST_READ = 2000
"""Of those rows, drawn at random. They show every category that has a few percent of them."""
_MOST_COLUMNS = 200
"""Of one table. There is no room for features of more."""
_DIGITS_SHARE = 0.95
"""Text is read as numbers if so many of its values are."""
_READINGS: dict[str, Reading] = {"money": "money", "interval": "interval", "uuid": "key"}


@dataclass(frozen=True)
class ColumnProfile:
    operand: Operand
    counts: Counter[Any]
    """Of the values that are not NULL."""
    groups: Counter[Any]
    """For each value, how many sets of examples see it."""
    nulls: int


@dataclass(frozen=True)
class PathProfile:
    rows_each: float
    """The mean number of rows that one example sees."""
    has_several: bool
    """Some example sees more than one."""
    ages: list[float]
    columns: list[ColumnProfile]


def profile(
    db: Database, related: Related, found: FoundPath, sample: Callable[[int], ExampleRows]
) -> PathProfile | None:
    """Return None if no example sees any row. `sample` gives so many examples."""
    operands = {a.name: _operand(a, related, found) for a in found.columns[:_MOST_COLUMNS]}
    usable = [operand for operand in operands.values() if operand]
    for count in _EXAMPLES:
        examples = sample(count)
        rows = _drawn_rows(db, related, examples, found.path, usable)
        if not rows or rows[0]["total"] < _MOST_COUNTED:
            break
    if len(rows) < _FEWEST_ROWS:
        examples = sample(_MANY_EXAMPLES)
        rows = _drawn_rows(db, related, examples, found.path, usable)
    if not rows:
        return None
    rows_each = 1.0
    if found.path.has_many:
        rows_each = rows[0]["total"] / db.value(query.groups_query(related, examples, found.path))
    owners, *cells = zip(*(json.loads(row["cells"]) for row in rows), strict=True)
    columns = [_column(operand, owners, own) for operand, own in zip(usable, cells, strict=True)]
    ages = sorted(row["age"] for row in rows if row["age"] is not None)
    return PathProfile(rows_each, len(set(owners)) < len(owners), ages, columns)


def _drawn_rows(
    db: Database, related: Related, examples: ExampleRows, path: JoinPath, operands: list[Operand]
) -> Sequence[Row]:
    """Each has the `total` number of rows, its `age`, and its group and values as JSON `cells`."""
    names = ["grp", *(f"v{number}" for number in range(1, len(operands) + 1))]
    listed = ", ".join(f"pg_catalog.to_json(r.{name})" for name in names)
    seen = f"{query.rows_query(related, examples, path, operands)} LIMIT {_MOST_COUNTED}"
    return db.query(
        f"SELECT total, age, pg_catalog.to_json(ARRAY[{listed}])::pg_catalog.text AS cells"
        f" FROM (SELECT r.*, pg_catalog.count(*) OVER () AS total FROM ({seen}) r"
        f" ORDER BY pg_catalog.hashtext(r::pg_catalog.text) LIMIT {_MOST_READ}) r"
    )


def _operand(attribute: Attribute, related: Related, found: FoundPath) -> Operand | None:
    """Say how a column is read. Arrays, documents and files are not."""
    name = attribute.name
    end = found.path.joins[found.path.end - 1]
    if end.role == "child" and any(time.column == name for time in end.times):
        return None
    if times.is_date(attribute):
        comparable = related.time is None or related.time.reading != "number"
        return times.clock_of(attribute, "") if comparable else None
    if attribute.kind in ("array", "document") or attribute.type.endswith("]"):
        return None
    if attribute.base in _READINGS:
        return Operand(name, _READINGS[attribute.base])
    if attribute.kind in ("integer", "text") and (name in found.keys or attribute.column.is_key):
        return Operand(name, "key")
    readings: dict[str | None, Reading] = {
        "integer": "integer",
        "number": "real",
        "boolean": "boolean",
        "text": "category",
    }
    return Operand(name, readings[attribute.kind]) if attribute.kind in readings else None


def _column(operand: Operand, owners: tuple[int, ...], cells: tuple[Any, ...]) -> ColumnProfile:
    known = [(owner, cell) for owner, cell in zip(owners, cells, strict=True) if cell is not None]
    if operand.reading == "category" and known:
        digits = [(o, float(cell)) for o, cell in known if re.match(query.DIGITS, cell)]
        if len(digits) >= _DIGITS_SHARE * len(known):
            operand = replace(operand, reading="digits")
            known = digits
    counts = Counter(cell for _, cell in known)
    groups = Counter(cell for _, cell in set(known))
    return ColumnProfile(operand, counts, groups, len(cells) - len(known))
