"""The argument `related`, and the entries of `exclude` that are about related tables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.database.interface import Database, Table, quote
from pg_automl.database.names import existing_table, identifiers
from pg_automl.database.relation import Relation

NAME = r'(?:"(?:[^"]|"")+"|[A-Za-z_\x80-\U0010ffff][\w$\x80-\U0010ffff]*)'
_DOTTED = rf"{NAME}(?:\s*\.\s*{NAME}){{0,2}}"
_ENTRY = re.compile(
    rf'\s*(?P<table>{_DOTTED})\s*(?:\((?P<keys>(?:"[^"]*"|[^")])*)\)\s*)?'
    rf"(?:\bAT\b\s*(?P<time>{NAME})\s*)?(?:,|\Z)",
    re.IGNORECASE,
)
_KEY = re.compile(rf"\s*(?P<own>{NAME})\s*(?:=\s*(?P<other>{_DOTTED})\s*)?(?:,|\Z)")
_EXCLUDED = re.compile(
    rf"\s*(?:(?P<table>(?:{NAME}\s*\.\s*){{1,2}}))?(?P<column>{NAME}|\*)\s*(?:,|\Z)"
)
_FORM = "Write 'auto', or tables as in 'orders(customer_id = id) AT placed_at, tickets'."


@dataclass(frozen=True)
class ListedTable:
    table: Table
    text: str
    """The entry as it was typed."""
    joined: str
    """The same, without its time."""
    columns: tuple[str, ...] = ()
    """Those of its own that it is joined by."""
    other_columns: tuple[str, ...] = ()
    """What they equal, if the entry says."""
    other_table: Table | None = None
    """Where those are, if not in the source."""
    time: str | None = None
    timeless: bool = False
    """It has AT NONE: none of its columns says when a row came to be."""


@dataclass(frozen=True)
class Listing:
    auto: bool
    """Tables that are not listed are read too."""
    tables: tuple[ListedTable, ...]
    excluded: frozenset[tuple[Table, str]] = frozenset()
    """Columns that are not to be read. `*` stands for all of a table's."""

    def of(self, table: Table) -> list[ListedTable]:
        return [entry for entry in self.tables if entry.table == table]


def read_listing(db: Database, text: str, exclude: str | None = None) -> Listing:
    auto = False
    tables = []
    for entry in _all("related", _ENTRY, text):
        if entry["table"].lower() == "auto" and not (entry["keys"] or entry["time"]):
            auto = True
        else:
            tables.append(_listed_table(db, entry))
    excluded = {
        (existing_table(db, entry["table"].rstrip()[:-1]), _name(entry["column"]))
        for entry in _excluded(exclude)
        if entry["table"]
    }
    for table, column in excluded:
        if column != "*":
            Relation(db, table).attribute(column)  # so that a misspelt one is not read after all
    return Listing(auto, tuple(tables), frozenset(excluded))


def own_exclusions(exclude: str | None) -> str | None:
    """Return `exclude` with only the source's own columns."""
    return ", ".join(entry["column"] for entry in _excluded(exclude) if not entry["table"]) or None


def _excluded(text: str | None) -> list[re.Match[str]]:
    return _all("exclude", _EXCLUDED, text) if text and text.strip() else []


def _listed_table(db: Database, entry: re.Match[str]) -> ListedTable:
    keys = [] if entry["keys"] is None else _all("the join", _KEY, entry["keys"])
    others = [identifiers("related", key["other"], ".") for key in keys if key["other"]]
    qualifiers = {tuple(parts[:-1]) for parts in others}
    if len(qualifiers) > 1 or len(others) not in (0, len(keys)):
        raise InvalidParameter(
            f"in {shown(entry[0].strip(' ,'))}, every column or none must say what it equals,"
            " and all in one table"
        )
    qualifier = next(iter(qualifiers), ())
    other_table = ".".join(map(quote, qualifier))
    timeless = (entry["time"] or "").lower() == "none"
    return ListedTable(
        existing_table(db, entry["table"]),
        entry[0].strip().removesuffix(","),
        entry["table"] + (f"({entry['keys']})" if keys else ""),
        tuple(_name(key["own"]) for key in keys),
        tuple(parts[-1] for parts in others),
        existing_table(db, other_table) if other_table else None,
        _name(entry["time"]) if entry["time"] and not timeless else None,
        timeless,
    )


def _name(text: str) -> str:
    return text if text == "*" else identifiers("related", text, ",")[0]


def _all(what: str, pattern: re.Pattern[str], text: str) -> list[re.Match[str]]:
    """Match a list's entries, one after another."""
    text = text.rstrip()
    found: list[re.Match[str]] = []
    while not found or found[-1].end() < len(text):
        start = found[-1].end() if found else 0
        entry = pattern.match(text, start)
        if entry is None:
            raise InvalidParameter(f"{what} cannot be read at {shown(text[start:])}", _FORM)
        found.append(entry)
    return found
