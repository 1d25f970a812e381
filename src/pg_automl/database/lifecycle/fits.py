"""A stored fit: which tables are its own, and who is at work on them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt, InUse
from pg_automl.common.jobs import LOCK_CLASS
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.tables import checks, definitions
from pg_automl.database.tables.outputs import extra_suffixes, selection_table

SEARCH_STATE = ("_data", "_checkpoint")
SUFFIXES = ("_info", "_summary", "_schedule", *SEARCH_STATE)
_TELLING_COLUMNS = {
    "_info": ("mst_key", "compile_params", "model_type"),
    "_summary": (definitions.VERSION,),
    "_schedule": tuple(definitions.SCHEDULE),
    "_data": ("chunk", "header", "content"),
    "_checkpoint": ("name", "piece", "content"),
    "_stages": ("attempt", "stage", "loss_before"),
    "_recent": ("model_weights", "iteration"),
    "_mst": ("mst_key", "compile_params", "fit_params"),
    "_mst_summary": tuple(definitions.SELECTION_SUMMARY),
}
"""Columns by which each of a fit's tables is told from a user's of the same name."""
_LOCK_KEY = f"{LOCK_CLASS}, $1::pg_catalog.oid::int4"


def read_if_there(db: Database, query: str) -> Row:
    """The first row, or an empty one. A table that was listed a moment ago may have gone."""
    try:
        return dict(next(iter(db.query(query)), {}))
    except db.Error as error:
        if getattr(error, "sqlstate", None) != "42P01":
            raise
        return {}


def stored_state(db: Database, model: Table) -> tuple[str | None, Row]:
    """The `state` and `bookkeeping` of a summary, as far as they are there and whole."""
    summary = model.sibling("_summary")
    found = read_if_there(db, f"SELECT state, bookkeeping FROM ONLY {summary} LIMIT 1")
    with contextlib.suppress(Corrupt):
        bookkeeping = serial.parse("bookkeeping", found.get("bookkeeping"))
        if isinstance(bookkeeping, dict):
            return found.get("state"), bookkeeping
    return found.get("state"), {}


def used_its_time(summary: Row) -> bool:
    """Return whether `max_seconds` ended a plain fit. Its model is then as complete as any."""
    bookkeeping = summary["bookkeeping"]
    return (
        summary["state"] == "stopped"
        and summary["plan"]["max_seconds"] is not None
        and "_data" not in bookkeeping["suffixes"]
        and not bookkeeping["progress"].get("stop_requested")
    )


def bookkeeping_of(db: Database, model: Table) -> Row | None:
    """Return that of its summary, or None unless the table is a search's."""
    summary = locate(db, model.sibling("_summary"))
    if summary is None or not Relation(db, summary).has("bookkeeping"):
        return None
    found = serial.parse("bookkeeping", db.value(f"SELECT bookkeeping FROM {summary}"))
    selection_table(model, found)  # raises if it is damaged
    return dict(found)


def tables_of(db: Database, model: Relation) -> list[Table]:
    """Return the fit's tables that are still there, and none that has since taken such a name."""
    return [model.table, *_parts_of(db, model)]


def migrate(db: Database, model: Relation) -> None:
    """Bring a fit's tables up to the current format, before they are changed."""
    for table, suffix in _parts_of(db, model).items():
        checks.migrate(db, table, suffix)


def _parts_of(db: Database, model: Relation) -> dict[Table, str]:
    """Return the tables beside the model table, each with the suffix that says what it is."""
    table = model.table
    parts = {}
    bookkeeping = bookkeeping_of(db, table)
    if bookkeeping:
        selection = selection_table(table, bookkeeping)
        parts = {table.sibling(s): s for s in SUFFIXES if s in bookkeeping["suffixes"]}
        parts[selection] = "_mst"
        parts[selection.sibling("_summary")] = "_mst_summary"
    elif _is_part(db, model, table.sibling("_summary"), "_summary"):
        summary = Relation(db, table.sibling("_summary"))
        suffixes = [*extra_suffixes(db, summary), "_summary"]
        if summary.has("model_info"):
            suffixes.append("_info")
        parts = {table.sibling(suffix): suffix for suffix in suffixes}
    return {part: suffix for part, suffix in parts.items() if _is_part(db, model, part, suffix)}


def _is_part(db: Database, model: Relation, table: Table, suffix: str) -> bool:
    if not locate(db, table):
        return False
    part = Relation(db, table)
    # The summary is its owner's to edit, and must not steer a superuser at another's table.
    return part.owner == model.owner and part.has(*_TELLING_COLUMNS[suffix])


def drop(db: Database, tables: list[Table]) -> None:
    if tables:
        db.query(f"DROP TABLE {', '.join(map(str, tables))}")


def acts_for(db: Database, owner: int) -> bool:
    """Whether the caller has the rights of that role."""
    return bool(db.value("SELECT pg_catalog.pg_has_role($1::pg_catalog.oid, 'USAGE')", owner))


def give(db: Database, table: Table, owner: int) -> None:
    """A table that is added to a fit belongs to the fit's owner, whoever adds it."""
    if Relation(db, table).owner != owner:
        role = db.value("SELECT pg_catalog.pg_get_userbyid($1::pg_catalog.oid)", owner)
        db.query(f"ALTER TABLE {table} OWNER TO {quote(role)}")


def try_to_hold(db: Database, model: Relation) -> bool:
    """Keep others from running, replacing or dropping a search until this transaction ends."""
    return bool(db.value(f"SELECT pg_catalog.pg_try_advisory_xact_lock({_LOCK_KEY})", model.oid))


def hold(db: Database, model: Relation) -> None:
    if not try_to_hold(db, model):
        raise _in_use(model)


@contextlib.contextmanager
def exclusively(db: Database, model: Relation) -> Iterator[None]:
    """A lock of the connection's, since a commit drops the transaction's."""
    if not db.value(f"SELECT pg_catalog.pg_try_advisory_lock({_LOCK_KEY})", model.oid):
        raise _in_use(model)
    try:
        yield
    finally:
        unlock = f"SELECT pg_catalog.pg_advisory_unlock({_LOCK_KEY})"
        try:
            db.query(unlock, model.oid)
        except db.Error:  # a second cancel must not leave an idle connection in charge
            db.query(unlock, model.oid)
            raise


def _in_use(model: Relation) -> InUse:
    return InUse(
        f'the search "{model.table.name}" is being run by another connection',
        "See automl_progress; automl_stop stops it.",
    )
