"""The tables that `stages` and `keep_checkpoints` add to a `fit_model`."""

from __future__ import annotations

import json
from dataclasses import replace

from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import locate
from pg_automl.database.relation import Relation
from pg_automl.database.tables import definitions
from pg_automl.database.tables.outputs import members
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.stages import option
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import (
    Assemble,
)
from pg_automl.search.ledger import Ledger, Trial
from pg_automl.search.policies.stages import Stages

_SUFFIXES = {"stages": "_stages", "keep_checkpoints": "_recent"}
_STAGES = {
    "attempt": "integer PRIMARY KEY",
    "stage": "integer",
    "name": "text",
    "parent": "integer",
    "outcome": "text",
    "converged": "boolean",
    **dict.fromkeys(("epochs", "loss_before", "loss"), "float8"),
    "frozen": "text[]",
    "model_params": "jsonb",
    "metrics": "jsonb",
    "error": "text",
}
_RECENT = {
    "mst_key": "integer PRIMARY KEY",
    "model_weights": "bytea",
    "model_arch": "json",
    "iteration": "integer",
    "epoch": "float8",
    "metrics": "jsonb",
}


def suffixes(config: Config) -> list[str]:
    return [suffix for key, suffix in _SUFFIXES.items() if config.fit.get(key)]


def existing(db: Database, model: Table, summary: Relation) -> list[Table]:
    """Those that an earlier fit made, and that are still there."""
    if not summary.has("extra_tables"):
        return []
    query = f"SELECT 1 FROM {summary.table} WHERE $1 = ANY (extra_tables::pg_catalog.text[])"
    made = (model.sibling(suffix) for suffix in _SUFFIXES.values() if db.query(query, suffix))
    return [table for table in made if locate(db, table)]


def as_one_trial(ledger: Ledger) -> Ledger:
    """The model that the stages led to, with the history of all that it came through."""
    lineage = Stages.accepted(ledger) or ledger.leaders(1)  # a stop may cut the first one short
    history = [evaluation for trial in lineage for evaluation in trial.runs[0].history]
    run = replace(lineage[-1].runs[0], history=history)
    return Ledger(ledger.plan, [replace(lineage[-1], key=1, created=0, runs=[run])])


def write_stages(db: Database, model: Table, ledger: Ledger) -> None:
    table, policy = model.sibling("_stages"), Stages(ledger.plan)
    db.create(table, _STAGES, "pg_automl: one row for each attempt at a stage")
    db.insert(table, [_attempt(ledger, policy, trial) for trial in ledger.trials.values()])


def write_recent(db: Database, connection: Connection, model: Table, ledger: Ledger) -> None:
    trial = (Stages.accepted(ledger) or ledger.leaders(1))[-1]
    table, (member,) = model.sibling("_recent"), members(ledger, trial)
    architecture = json.dumps(definitions.model_arch(ledger.plan.architecture(trial.config)))
    db.create(table, _RECENT, "pg_automl: the last checkpoints of a fit")
    values = "$1, $2, $3::pg_catalog.json, $4, $5, $6::pg_catalog.jsonb"
    insert = f"INSERT INTO {table} VALUES ({values})"
    checks = list(enumerate(trial.runs[0].history, start=1))
    for place, (key, check) in enumerate(checks[-trial.config.fit["keep_checkpoints"] :]):
        blob = connection.call(Assemble([replace(member, recent=place)]))
        scores = json.dumps({"training": check.training, "validation": check.validation})
        db.query(insert, key, blob, architecture, check.clock, check.epoch, scores)


def _attempt(ledger: Ledger, policy: Stages, trial: Trial) -> Row:
    assert trial.s is not None
    (run,), final = trial.runs, trial.final()
    parent = ledger.trials[trial.parents[0]] if trial.parents else None
    before = parent and parent.final()
    converged = run.state.outcome == "stopped"
    unaccepted = "rolled back" if converged or trial.clock == trial.until else "stopped"
    return {
        "attempt": trial.key,
        "stage": trial.s + 1,
        "name": option(policy.stages[trial.s], "name"),
        "parent": parent and parent.key,
        "outcome": {"completed": "accepted", "pruned": unaccepted}.get(trial.status, trial.status),
        "converged": converged,
        "epochs": run.history[-1].epoch if run.history else None,
        "loss_before": before and before.held_out["loss"],
        "loss": final and final.held_out["loss"],
        "frozen": trial.config.fit["freeze"],
        "model_params": trial.config.model,
        "metrics": final and {"training": final.training, "validation": final.validation},
        "error": trial.error,
    }
