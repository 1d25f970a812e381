"""`if_exists`: where a call's rows go when its output table is already there."""

from __future__ import annotations

import contextlib
import itertools
import secrets
from collections.abc import Iterator

from pg_automl.common.errors import InvalidParameter, UndefinedColumn, WrongType, choose
from pg_automl.database.interface import Database, Table
from pg_automl.database.names import locate, output_table, require_new
from pg_automl.database.relation import Relation
from pg_automl.database.tables import refilling

_IS_TABLE = "SELECT relkind IN ('r', 'p') FROM pg_catalog.pg_class WHERE oid = $1::pg_catalog.oid"
_WITH_DEFAULTS = """
SELECT attname FROM pg_catalog.pg_attribute
WHERE attrelid = $1::pg_catalog.oid AND (atthasdef OR attidentity IN ('a', 'd'))
"""


@contextlib.contextmanager
def destination(
    db: Database, name: str | None, if_exists: str | None, *sources: Relation | None
) -> Iterator[Table]:
    """A table for the block to create. After the block, its rows are in the table `name`."""
    modes = ("error", "replace", "append")
    mode = choose("if_exists", "error" if if_exists is None else if_exists, modes)
    table = output_table(db, name)
    found = None if mode == "error" else locate(db, table)
    if found is None:
        require_new(db, [table])
        yield table
        return
    existing = Relation(db, found)
    _check(db, existing, {source.oid for source in sources if source})
    draft = Table("pg_temp", f"automl_{secrets.token_hex(8)}")
    yield draft
    (_replace if mode == "replace" else _append)(db, existing, Relation(db, draft))
    db.query(f"DROP TABLE {draft}")


def _check(db: Database, existing: Relation, sources: set[int]) -> None:
    name, hint = existing.table.name, "Choose another output table."
    if existing.oid in sources:
        raise InvalidParameter(f'"{name}" is the source, so it cannot be the output too', hint)
    if not db.value(_IS_TABLE, existing.oid):
        raise WrongType(f'"{name}" exists, and is not a table', hint)
    if existing.has("model_weights") or existing.has("bookkeeping") or existing.has("ledger"):
        raise WrongType(f'"{name}" holds a model or its search', hint)


def _replace(db: Database, existing: Relation, new: Relation) -> None:
    # Or each of two calls at once would delete the old rows, and both would add their own.
    db.query(f"LOCK TABLE {existing.table} IN SHARE ROW EXCLUSIVE MODE")
    own = {row["attname"] for row in db.query(_WITH_DEFAULTS, existing.oid)} - set(new.attributes)
    names = [name for name in existing.attributes if name not in own]
    unwanted = [name for name in names if not new.has(name)]
    if unwanted or len(names) < len(new.attributes):  # so that the columns come in the usual order
        pairs = zip(names, new.attributes, strict=False)
        alike = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        used = refilling.dependants(db, existing)
        unwanted += [name for name in names[alike:] if name not in used]
    refilling.refill(db, existing, new, unwanted)


def _append(db: Database, existing: Relation, new: Relation) -> None:
    table, hint = existing.table.name, "Pass if_exists => 'replace', or choose another table."
    for name, column in new.attributes.items():
        if not existing.has(name):
            raise UndefinedColumn(f'"{table}" has no column "{name}" to append to', hint)
        own = existing.attributes[name]
        if own.kind != column.kind:  # INSERT would round a number into an integer
            raise WrongType(f'column "{name}" of "{table}" is {own.type}, not {column.type}', hint)
    refilling.copy_rows(db, existing.table, new)
