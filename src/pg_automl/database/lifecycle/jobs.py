"""A background job's record: queuing it, counting its attempts, and ending it.

All of it runs as the job's owner. `common/jobs.py` says how a runner finds one.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from pg_automl.common import jobs, serial
from pg_automl.common.errors import AutomlError, InvalidParameter, NotPermitted, NotSupported
from pg_automl.common.layout import Notice
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.lifecycle import fits
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.tables.outputs import Outputs, State

MOST_FAILURES = 3
"""A job is given up after this many errors in a row, with no training committed in between."""
MOST_STARTS = 10
"""It is also given up after this many starts in a row. An outage is a start but no failure."""
_OUTAGES = ("08", "40", "53300", "57P")
_CALLER = """
SELECT r.rolname, r.rolcanlogin AND EXISTS (
    SELECT FROM pg_catalog.pg_roles g
    WHERE g.rolname = 'automl_user' AND pg_catalog.pg_has_role(g.oid, 'USAGE')) AS fit
FROM pg_catalog.pg_roles r WHERE r.rolname = CURRENT_USER
"""
_JOB = f"SELECT *, owner = SESSION_USER AS own FROM ({jobs.JOBS}) job WHERE oid = $1"


@dataclass
class JobRecord:
    """Kept in the summary's `bookkeeping`."""

    starts: int = 0
    failures: int = 0
    error: str | None = None

    @staticmethod
    def of(bookkeeping: Row) -> JobRecord:
        return serial.load(JobRecord, bookkeeping.get("job", {}))


def check(db: Database, run: bool | None, outputs: Outputs) -> None:
    """Refuse what no runner could run."""
    if run is False:
        raise InvalidParameter("give background => true or run => false, not both")
    if any(t.schema.startswith("pg_temp") for t in (outputs.model, outputs.selection)):
        raise NotSupported("a runner cannot see temporary tables", "Name an ordinary output table.")
    caller = db.query(_CALLER)[0]
    if not caller["fit"]:
        raise NotPermitted(
            f'a runner logs in as the owner of a job, and role "{caller["rolname"]}" is not a'
            " member of automl_user that can log in",
            "Queue it as such a role, or use run => false and CALL automl_run.",
        )


def queue(db: Database, outputs: Outputs) -> None:
    store(db, outputs.model, outputs.bookkeeping, JobRecord(), "queued")
    literal = "SELECT pg_catalog.quote_literal(pg_catalog.concat($1, CURRENT_USER))"
    mark = db.value(literal, jobs.MARK)
    db.query(f"COMMENT ON COLUMN {outputs.summary}.state IS {mark}")
    db.query(f"SELECT pg_catalog.pg_advisory_lock_shared({jobs.BELL_CLASS}, 0)")
    if not db.value(jobs.HAS_RUNNER):
        text = "no runner is connected, so the job will wait; `pg-automl runner` starts one"
        db.notify(Notice(text, warning=True))


def find(db: Database, model: Relation) -> Row | None:
    """Return its row of `JOBS`, if it is a job that has not ended."""
    return next(iter(db.query(_JOB, model.oid)), None)


def is_due(db: Database, model: Relation) -> bool:
    """Tell whether this session is to run it. Its name may mean another's table by now."""
    found = find(db, model)
    return bool(found and found["own"] and not found["obstacle"])


def require_own_tables(db: Database, model: Relation, outputs: Outputs) -> None:
    """Whoever may update the summary could otherwise have the job write to a table of theirs."""
    for table in (*map(model.table.sibling, ("_info", *fits.SEARCH_STATE)), outputs.selection):
        if not locate(db, table) or Relation(db, table).owner != model.owner:
            raise NotPermitted(f'"{table.name}" is not a table of the job\'s owner')


def store(db: Database, model: Table, bookkeeping: Row, job: JobRecord, state: State) -> None:
    bookkeeping["job"] = serial.dump(job)
    values = {"state": state, "bookkeeping": bookkeeping}
    ended = {"end_training_time": db.now()} if state == "failed" else {}
    db.update(model.sibling("_summary"), values | ended)


def unmark(db: Database, model: Table) -> None:
    db.query(f"COMMENT ON COLUMN {model.sibling('_summary')}.state IS NULL")


def withdraw(db: Database, model: Relation) -> bool:
    """Take a job that the caller holds off the queue. False if it was not on it."""
    if find(db, model) is None:
        return False
    unmark(db, model.table)
    db.update(model.table.sibling("_summary"), {"state": "stopped"})
    return True


def record_failure(db: Database, model: Table, sqlstate: str, message: str) -> bool:
    """Count the error, and tell whether the job has now failed for good."""
    try:
        bookkeeping = fits.bookkeeping_of(db, model) or {}
        job = JobRecord.of(bookkeeping)
        job.error = message
        if not sqlstate.startswith(_OUTAGES):
            job.failures += 1
        over = job.failures >= MOST_FAILURES
        store(db, model, bookkeeping, job, "failed" if over else "queued")
    except (AutomlError, db.Error) as error:  # its summary is damaged, or refuses to be written
        if getattr(error, "sqlstate", "").startswith((*_OUTAGES, "55P03", "57")):
            raise
        over = True
    if over:
        unmark(db, model)
    return over


def announce_end(db: Database, model: Table, state: str) -> None:
    name = db.value("SELECT pg_catalog.format('%I.%I', $1, $2)", model.schema, model.name)
    payload = json.dumps({"model_table": name, "state": state}, ensure_ascii=False)
    db.query("SELECT pg_catalog.pg_notify('automl', $1)", payload)


def standing(
    state: str, bookkeeping: Row, job: Row | None, running: bool
) -> tuple[str, str | None]:
    """A search's state and error, from its summary's `state` and its row of `JOBS`."""
    match bookkeeping:
        case {"job": {"error": str() as text}}:
            error: str | None = text
        case _:
            error = None
    if running:
        return "running", None
    if state not in ("queued", "running"):
        return state, error if state == "failed" else None
    if job and job["obstacle"]:
        return "failed", f'role "{job["owner"]}" {job["obstacle"]}'
    if job and job["refused"]:
        return "queued", f'the runner cannot log in as role "{job["owner"]}"; see its log'
    if job:
        return "queued", error
    if state == "queued" or "job" in bookkeeping:
        return "failed", error or "it left the queue without a record; see the runner's log"
    return "interrupted", None
