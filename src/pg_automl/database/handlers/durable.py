"""`automl_run`: start, resume or extend a search that commits as it goes."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from pg_automl.common import serial
from pg_automl.common.errors import (
    AutomlError,
    CannotCommit,
    InvalidParameter,
    NotPermitted,
    WrongState,
)
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.database.driver import Driver, announce
from pg_automl.database.handlers.arguments import MAX_SECONDS
from pg_automl.database.interface import Database
from pg_automl.database.lifecycle import fits, jobs, replacing
from pg_automl.database.names import locate
from pg_automl.database.preparing import prepare
from pg_automl.database.relation import Relation
from pg_automl.database.sources.snapshot import Snapshot
from pg_automl.database.tables.checkpoints import Checkpoints
from pg_automl.database.tables.functions import Functions
from pg_automl.database.tables.outputs import Outputs, State
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.search.budget import Budget
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies import policy_type


@dataclass(frozen=True)
class _Progress:
    seconds: float = 0.0


def automl_run(
    db: Database, model_table: str | None, more_sweeps: int | None, max_seconds: float | None
) -> None:
    db.require_writable("automl_run")
    more_sweeps = Parameter(int, 0, low=0).check("more_sweeps", more_sweeps)
    max_seconds = MAX_SECONDS.check("max_seconds", max_seconds)
    relation = Relation.named(db, model_table)
    relation = replacing.successor(db, relation) or relation
    model = relation.table
    if not all(locate(db, model.sibling(s)) for s in ("_summary", "_data", "_checkpoint")):
        raise WrongState(
            f'"{model.name}" is not a durable search',
            "Plan one with automl_fit(..., run => false).",
        )
    if not fits.acts_for(db, relation.owner):
        raise NotPermitted(f'only the owner of "{model.name}" may run its search')
    with fits.exclusively(db, relation):
        _commit(db)  # proves that we can, and starts a snapshot from after the lock
        outputs, ledger, state = Outputs.open(db, model)
        fits.migrate(db, relation)
        if state == "finished" and not more_sweeps:
            db.notify(f'"{model.name}" has finished; more_sweeps extends it')
            return
        if more_sweeps:
            _extend(db, outputs, ledger, more_sweeps)
        was_job = outputs.bookkeeping.pop("job", None) is not None and state != "finished"
        jobs.withdraw(db, relation)  # whoever runs a job by hand takes it over
        seconds = ledger.plan.max_seconds if max_seconds is None else max_seconds
        state = search(db, outputs, ledger, seconds)
    if was_job:
        jobs.announce_end(db, replacing.final_name(model, outputs.bookkeeping), state)


def search(
    db: Database,
    outputs: Outputs,
    ledger: Ledger,
    max_seconds: float | None,
    job: jobs.JobRecord | None = None,
) -> State:
    """The caller holds it. A `job` has one budget over all its starts, and ends with it."""
    model = outputs.model
    bookkeeping = outputs.bookkeeping
    started = time.monotonic()
    if ledger.plan.format_version < FORMAT_VERSION:
        ledger = outputs.restart(ledger)
        if ledger.plan.first_key > 1:
            db.notify(
                f'"{model.name}" was begun by an earlier release, which prepared its rows in '
                "another way; it keeps its trials and its best model, and starts a new sweep"
            )
    earlier = serial.load(_Progress, bookkeeping.get("progress", {})).seconds
    with db.connect() as connection:
        announce(db, connection, replacing.final_name(model, bookkeeping))
        if job:
            bookkeeping["job"] = serial.dump(replace(job, starts=job.starts + 1))
            max_seconds = max_seconds and max(max_seconds - earlier, 0)
        values = {"state": "running", "end_training_time": None, "bookkeeping": bookkeeping}
        db.update(outputs.summary, values)
        _commit(db)
        Functions.of_model(db, model).send(connection)
        checkpoints = Checkpoints(db, model)
        at_the_start = ledger.needed_blobs()
        checkpoints.upload(connection, at_the_start)
        _, facts = prepare(connection, Snapshot(db, model.sibling("_data")), ledger.plan, None)
        outputs.place(facts)
        driver = Driver(db, connection, ledger, earlier)
        driver.abandoned = bool(bookkeeping.get("abandoned"))

        def save(state: State = "running", error: str | None = None) -> None:
            if job and (error or ledger.needed_blobs() - at_the_start):
                bookkeeping["job"] = serial.dump(jobs.JobRecord(error=error))
            bookkeeping["abandoned"] = driver.abandoned
            checkpoints.keep(connection, ledger.needed_blobs())
            outputs.save(ledger, state, driver.progress(), connection)
            if job and state != "running":
                jobs.unmark(db, model)
            if state != "running" and ledger.winner():
                replacing.swap(db, outputs)
            _commit(db)

        state = driver.run(Budget(max_seconds, started), save, for_good=job is not None)
        try:
            if state == "finished":
                driver.require_winner()
        except AutomlError as error:
            if job:
                save("failed", error.message)
                return "failed"
            save(state)
            raise
        save(state)
        driver.tell_result()
        return state


def _extend(db: Database, outputs: Outputs, ledger: Ledger, more: int) -> None:
    search = ledger.plan.search
    if outputs.bookkeeping.get("abandoned"):
        raise WrongState(
            f'"{outputs.model.name}" was ended by its max_seconds, and cannot be extended',
            f"Its rows can serve a new fit, whose source is {outputs.model.name}_data.",
        )
    if "sweeps" not in search:
        raise InvalidParameter(
            f"more_sweeps is for hyperband and asha, and this is {ledger.plan.method}"
        )
    # With no patience, a search has had its portfolio and no sweep.
    unswept = ledger.plan.portfolio and search.get("patience") == 0
    sweeps = more if unswept else search["sweeps"] and search["sweeps"] + more
    kept = {key: value for key, value in search.items() if key != "patience"}
    longer = policy_type(ledger.plan.method).resolve(kept | {"sweeps": sweeps})
    ledger.plan = replace(ledger.plan, search=longer)
    db.update(outputs.summary, {"plan": serial.dump(ledger.plan)})


def _commit(db: Database) -> None:
    try:
        db.commit()
    except db.Error as error:
        if getattr(error, "sqlstate", None) != CannotCommit.sqlstate:
            raise
        raise CannotCommit(
            "automl_run commits as it goes, and cannot commit inside a transaction block",
            "CALL it on its own, from a client in autocommit mode, and not from a function or an "
            "EXCEPTION block.",
        ) from None
