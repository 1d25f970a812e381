"""Seeing the segments, and seeing and stopping fits."""

from __future__ import annotations

import contextlib

from pg_automl.common.errors import Unavailable
from pg_automl.common.jobs import JOBS, holder
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.lifecycle import jobs, replacing
from pg_automl.database.lifecycle.fits import acts_for, stored_state, try_to_hold
from pg_automl.database.names import display, table_parts
from pg_automl.database.relation import Relation, inert
from pg_automl.protocol.control import GetStatus, ListFits, Scope, StopFit

_DURABLE_SEARCHES = f"""
SELECT n.nspname, m.relname, {holder("m.oid")} AS pid, job.owner, job.obstacle, job.refused
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_class s ON s.oid = a.attrelid
JOIN pg_catalog.pg_namespace n ON n.oid = s.relnamespace
JOIN pg_catalog.pg_class m ON m.relnamespace = n.oid
 AND m.relname = pg_catalog.left(s.relname::pg_catalog.text, -8)::pg_catalog.name
JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid
 AND c.relname = pg_catalog.concat(m.relname, '_checkpoint')::pg_catalog.name
LEFT JOIN ({JOBS}) job ON job.oid = m.oid::pg_catalog.int8
WHERE a.attname = 'bookkeeping'
  AND a.atttypid = 'pg_catalog.jsonb'::pg_catalog.regtype::pg_catalog.oid
  AND EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = s.oid AND attname = 'state')
  AND pg_catalog.pg_has_role(s.relowner, 'USAGE')
  AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
  AND pg_catalog.has_table_privilege(s.oid, 'SELECT')
  AND NOT pg_catalog.pg_is_other_temp_schema(n.oid) AND {inert("s")}
ORDER BY m.relname DESC
"""
_NUMBERS: dict[str, tuple[type, float]] = {
    "diagonal": (int, 2**31),
    "diagonals": (int, 2**31),
    "iterations_done": (int, 2**63),
    "iterations_total": (int, 2**63),
    "best_score": (float, 1e308),
    "seconds_left": (float, 1e10),
}
"""Each with its type, and the most that the view's column holds."""


def segments(db: Database) -> list[Row]:
    with db.connect() as connection:
        return [vars(segment) for segment in connection.call(GetStatus()).segments]


def progress(db: Database) -> list[Row]:
    """Fits under way come from the service; unfinished durable ones, from their tables."""
    fits: list[tuple[Table, Row]] = []
    with contextlib.suppress(Unavailable), db.connect() as connection:
        listed = connection.call(ListFits(_scope(db)))
        fits = [(Table(fit.schema, fit.name), fit.progress) for fit in listed]
    listed_already = {table for table, _ in fits}
    for search in db.query(_DURABLE_SEARCHES):  # a draft comes before the fit that it replaces
        table = Table(search["nspname"], search["relname"])
        stored, bookkeeping = stored_state(db, table)
        job = search if search["owner"] else None
        pid = search["pid"]
        state, error = jobs.standing(str(stored), bookkeeping, job, bool(pid))
        table = replacing.final_name(table, bookkeeping)
        if stored and state != "finished" and table not in listed_already:
            listed_already.add(table)
            known = _stored_progress(bookkeeping)
            fits.append((table, known | {"state": state, "pid": pid, "error": error}))
    return [_in_range(fit) | {"model_table": display(db, table)} for table, fit in fits]


def _stored_progress(bookkeeping: Row) -> Row:
    match bookkeeping:
        case {"progress": dict() as stored}:
            return {key: stored.get(key) for key in _NUMBERS if key != "seconds_left"}
    return {}


def _in_range(fit: Row) -> Row:
    """What one role asks for, or writes into its tables, must not break a superuser's view."""
    return fit | {
        key: None
        for key, (kind, bound) in _NUMBERS.items()
        if type(fit.get(key)) not in (int, kind) or not abs(fit[key]) < bound
    }


def automl_stop(db: Database, model_table: str | None) -> bool:
    """The fit's table may not be committed yet, so its name is resolved by hand."""
    *schemas, name = table_parts(model_table, "input")
    schemas = schemas or db.value("SELECT pg_catalog.current_schemas(false)::pg_catalog.text[]")
    if any(_dequeue(db, Table(schema, name)) for schema in schemas):
        return True
    with db.connect() as connection:
        return any(connection.call(StopFit(_scope(db), schema, name)) for schema in schemas)


def _dequeue(db: Database, named: Table) -> bool:
    """Stop a job of the caller's that is waiting for a runner."""
    for job in db.query(f"SELECT * FROM ({JOBS}) job WHERE nspname = $1", named.schema):
        table = Table(named.schema, job["relname"])
        if not table.name.startswith(named.name) or not acts_for(db, job["owner_oid"]):
            continue
        model = Relation(db, table)
        known_as = replacing.final_name(table, stored_state(db, table)[1])
        if named in (table, known_as) and try_to_hold(db, model) and jobs.withdraw(db, model):
            jobs.announce_end(db, known_as, "stopped")
            return True
    return False


def _scope(db: Database) -> Scope:
    caller = db.caller
    return Scope(caller["database"], None if caller["superuser"] else caller["role"])
