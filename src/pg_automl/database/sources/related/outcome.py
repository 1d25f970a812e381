"""The argument `outcome` of `automl_examples`. It is parsed, and its SQL is written anew."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pg_automl.common.errors import InvalidParameter, WrongType, choose, shown
from pg_automl.database.interface import quote
from pg_automl.database.names import identifiers
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.related.listing import NAME

_OUTCOME = re.compile(
    rf"\s*(?P<function>[a-z_]+)\s*\(\s*(?:\*|(?P<distinct>DISTINCT\s+)?(?P<column>{NAME})"
    rf"(?:\s*\*\s*(?P<factor>{NAME}))?)\s*\)\s*(?:(?P<operator><=|>=|<>|!=|=|<|>)\s*"
    r"(?P<number>[-+]?(?:[0-9]+[.]?[0-9]*|[.][0-9]+)(?:e[-+]?[0-9]{1,3})?)\s*)?",
    re.IGNORECASE,
)
_OF_NO_EVENTS = {"count": "0", "sum": "0", "bool_or": "false", "bool_and": "true"}
"""What they give for a window without events. The others give NULL."""
_FUNCTIONS = ("count", "sum", "avg", "min", "max", "bool_or", "bool_and")


@dataclass(frozen=True)
class Outcome:
    function: str
    value: str | None
    """SQL for what is aggregated, about the events as `e`. None counts the rows."""
    distinct: bool
    comparison: str

    def aggregate(self, value: str) -> str:
        argument = f"{'DISTINCT ' if self.distinct else ''}{value}" if self.value else "*"
        return f"pg_catalog.{self.function}({argument})"

    def result(self, aggregated: str) -> str:
        return (
            f"COALESCE({aggregated}, {_OF_NO_EVENTS.get(self.function, 'NULL')}){self.comparison}"
        )


def read_outcome(text: str | None, events: Relation) -> Outcome:
    found = _OUTCOME.fullmatch(text or "")
    if found is None:
        raise InvalidParameter(
            f"outcome {shown(text)} is not one aggregate, or one compared with a number",
            "Write it like 'count(*) = 0', 'sum(amount)' or 'max(total) > 100'. To count only"
            " some of the events, pass a view of them.",
        )
    function = choose("aggregate", found["function"], _FUNCTIONS)
    names = [
        identifiers("outcome", name, ",")[0] for name in found.group("column", "factor") if name
    ]
    columns = list(map(events.attribute, names))
    if not columns and function != "count":
        raise InvalidParameter(f"{function} needs a column, as in '{function}(amount)'")
    if found["operator"] and function.startswith("bool"):
        raise InvalidParameter(f"{function} is true or false, and cannot be compared with a number")
    value = " * ".join(_value(function, column, len(columns)) for column in columns)
    comparison = f" {found['operator']} {found['number']}" if found["operator"] else ""
    return Outcome(function, value or None, bool(found["distinct"]), comparison)


def _value(function: str, column: Attribute, factors: int) -> str:
    value = f"e.{quote(column.name)}"
    if function == "count" and factors == 1:
        return value
    if function.startswith("bool"):
        if column.kind != "boolean" or factors > 1:
            raise WrongType(f'{function} needs one boolean, and "{column.name}" is {column.type}')
        return value
    if column.kind == "boolean":
        return f"{value}::bool::int4"
    if column.kind not in ("integer", "number"):
        raise WrongType(f'{function} needs a number, and "{column.name}" is {column.type}')
    is_exact = column.base not in ("float4", "float8")
    return f"{value}::{'numeric' if is_exact else 'float8'}"
