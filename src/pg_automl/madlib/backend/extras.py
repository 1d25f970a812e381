"""The tables that `stages` and `keep_checkpoints` add to a `fit_model`."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.database.interface import Row
from pg_automl.database.tables.outputs import EXTRA_SUFFIXES, model_of
from pg_automl.database.tables.writer import TableWriter
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.stages import option
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.fitting import Assemble
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies.stages import Stages
from pg_automl.search.trial import Trial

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
    return [suffix for key, suffix in EXTRA_SUFFIXES.items() if config.fit.get(key)]


def as_one_trial(ledger: Ledger) -> Ledger:
    """Return the model that the stages led to, with the history of all that it came through."""
    lineage = Stages.accepted(ledger) or ledger.leaders(1)  # a stop may cut the first one short
    history = [evaluation for trial in lineage for evaluation in trial.runs[0].history]
    run = replace(lineage[-1].runs[0], history=history)
    return Ledger(ledger.plan, [replace(lineage[-1], key=1, created=0, runs=[run])])


def write_stages(writer: TableWriter, ledger: Ledger) -> None:
    policy = Stages(ledger.plan)
    attempts = [_attempt(ledger, policy, trial) for trial in ledger.trials.values()]
    writer.create("_stages", _STAGES, "one row for each attempt at a stage", attempts)


def write_recent(writer: TableWriter, connection: Connection, ledger: Ledger) -> None:
    trial = (Stages.accepted(ledger) or ledger.leaders(1))[-1]
    (member,) = model_of(ledger, trial).runs
    architecture = ledger.plan.architecture(trial.config)
    writer.create("_recent", _RECENT, "the last checkpoints of a fit")
    evaluations = list(enumerate(trial.runs[0].history, start=1))
    for place, (key, found) in enumerate(evaluations[-trial.config.fit["keep_checkpoints"] :]):
        scores = {"training": found.training, "validation": found.validation}
        values = {"mst_key": key, "iteration": found.clock, "epoch": found.epoch, "metrics": scores}
        model = Assemble([replace(member, recent=place)])
        writer.add_model("_recent", connection, model, architecture, values)


def _attempt(ledger: Ledger, policy: Stages, trial: Trial) -> Row:
    assert trial.s is not None
    (run,) = trial.runs
    final = trial.final()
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
