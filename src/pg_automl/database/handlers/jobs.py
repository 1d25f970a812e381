"""Background jobs: what the runner calls, and what `automl_wait` asks."""

from __future__ import annotations

from pg_automl.common.errors import WrongState, WrongType
from pg_automl.common.jobs import holder
from pg_automl.database.handlers import durable
from pg_automl.database.interface import Database
from pg_automl.database.lifecycle import fits, jobs, replacing
from pg_automl.database.relation import Relation
from pg_automl.database.tables.outputs import Outputs

_QUEUED_IN_THIS_TRANSACTION = """
SELECT FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid()
AND relation = $1::pg_catalog.regclass::pg_catalog.oid AND mode = 'ShareUpdateExclusiveLock'
"""


def run_job(db: Database, model_table: str | None) -> None:
    """`automl_run`, if the job is still due."""
    db.require_writable("a job")
    relation = Relation.named(db, model_table)
    if not fits.try_to_hold(db, relation):  # another runner was quicker
        return
    with fits.exclusively(db, relation):
        db.commit()  # for a snapshot from after the lock
        if not jobs.is_due(db, relation):
            return
        outputs, ledger, _ = Outputs.open(db, relation.table)
        jobs.require_own_tables(db, relation, outputs)
        job = jobs.JobRecord.of(outputs.bookkeeping)
        known_as = replacing.final_name(outputs.model, outputs.bookkeeping)
        if job.starts < jobs.MOST_STARTS:
            state = durable.search(db, outputs, ledger, ledger.plan.max_seconds, job)
        else:
            last = f"; the last error: {job.error}" if job.error else ""
            job.error = f"it was interrupted {job.starts} times in a row{last}"
            state = "failed"
            jobs.store(db, outputs.model, outputs.bookkeeping, job, state)
            jobs.unmark(db, outputs.model)
            db.commit()
    jobs.announce_end(db, known_as, state)  # only now can a listener drop or replace it


def job_failed(db: Database, model_table: str | None, code: str, message: str) -> None:
    """A failed call can write nothing, so the runner reports its error in another."""
    relation = Relation.named(db, model_table)
    if not (fits.try_to_hold(db, relation) and jobs.is_due(db, relation)):
        return
    if jobs.record_failure(db, relation.table, code, message):
        whole = Relation(db, relation.table.sibling("_summary")).has("bookkeeping")
        bookkeeping = fits.stored_state(db, relation.table)[1] if whole else {}
        jobs.announce_end(db, replacing.final_name(relation.table, bookkeeping), "failed")


def search_state(db: Database, model_table: str | None) -> str:
    """Return the state now. `automl_wait` asks until it is neither queued nor running."""
    relation = Relation.named(db, model_table)
    relation = replacing.successor(db, relation) or relation
    name = relation.table.name
    summary = relation.table.sibling("_summary")
    if fits.bookkeeping_of(db, relation.table) is None:
        raise WrongType(f'"{name}" is not the model table of a search')
    # Each query sees a later moment. In this order, a job that ends meanwhile is never misjudged.
    who = f"SELECT {holder('$1::pg_catalog.oid')}"
    job = jobs.find(db, relation)
    running = db.value(who, relation.oid)
    stored, bookkeeping = fits.stored_state(db, relation.table)
    running = bool(running or db.value(who, relation.oid))
    state, _ = jobs.standing(str(stored), bookkeeping, job, running)
    if state == "queued" and db.query(_QUEUED_IN_THIS_TRANSACTION, str(summary)):
        raise WrongState(
            f'the job "{name}" cannot start until this transaction commits', "Commit, then wait."
        )
    if state in ("queued", "running") and "committed" not in db.setting("transaction_isolation"):
        raise WrongState(
            "this transaction's snapshot would never show the end of the job",
            "Wait in a READ COMMITTED transaction.",
        )
    return state
