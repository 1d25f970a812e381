"""The columns of a fit's output tables, and a trial as a row of `_info`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from pg_automl.common import serial
from pg_automl.common.families import KERAS
from pg_automl.database.interface import Row
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.metrics import metric_named, spelt
from pg_automl.search.jobs import Evaluation
from pg_automl.search.ledger import Ledger
from pg_automl.search.trial import Trial, mean_evaluation

VERSION = "madlib_version"
"""The column of every fit's summary that holds our version."""
MODEL = {
    "mst_key": "integer PRIMARY KEY",
    "model_weights": "bytea",
    "model_arch": "json",
    "is_best": "boolean",
}
SELECTION = {
    "mst_key": "serial PRIMARY KEY",
    "model_id": "integer",
    "compile_params": "varchar",
    "fit_params": "varchar",
    "model_params": "text",
    "family": "text",
}
SELECTION_SUMMARY = {"model_arch_table": "varchar", "object_table": "varchar"}
SCHEDULE = dict.fromkeys(("s", "i", "n_i", "r_i"), "integer")
SCORES = {
    "metrics_type": "text[]",
    "loss_type": "text",
    **{
        f"{side}_{name}": kind
        for side in ("training", "validation")
        for name, kind in (
            ("metrics_final", "float8"),
            ("loss_final", "float8"),
            ("metrics", "float8[]"),
            ("loss", "float8[]"),
        )
    },
}
INFO = {
    "mst_key": "integer PRIMARY KEY",
    "model_id": "integer",
    "compile_params": "text",
    "fit_params": "text",
    "model_type": "text",
    "model_size": "float8",
    "metrics_elapsed_time": "float8[]",
    **SCORES,
    "metrics_iters": "integer[]",
    "s": "integer",
    "i": "integer",
    "model_params": "text",
    "params": "jsonb",
    "status": "text NOT NULL",
    "error": "text CHECK (status NOT IN ('failed', 'diverged') OR error IS NOT NULL)",
    "iterations": "integer",
    "score": "float8",
    "is_best": "boolean",
    "metrics": "jsonb",
    "sweep": "integer",
    "kind": "text",
    "parents": "integer[]",
    "ledger": "json",
    "family": "text",
    "weight": "float8",
}
SUMMARY_HEAD = {
    **dict.fromkeys(("source_table", "validation_table", "model", "model_info"), "text"),
    "dependent_varname": "text[]",
    "independent_varname": "text[]",
    "model_arch_table": "text",
    "model_selection_table": "text",
}
SUMMARY_SEARCH = {
    **dict.fromkeys(("automl_method", "automl_params", "random_state", "object_table"), "text"),
    "use_gpus": "boolean",
    "metrics_compute_frequency": "integer",
}
SUMMARY_STATE = {
    "state": "text",
    "best_mst_key": "integer",
    "objective": "text",
    "format_version": "integer",
    "plan": "jsonb",
    "segments": "integer",
    "devices": "text[]",
    "placement": "text",
    "bookkeeping": "jsonb",
}


def summary_tail(class_values: dict[str, str]) -> dict[str, str]:
    return {
        "name": "text",
        "description": "text",
        "start_training_time": "timestamp",
        "end_training_time": "timestamp",
        VERSION: "text",
        "num_classes": "integer[]",
        **class_values,
        "dependent_vartype": "text[]",
        "normalizing_const": "real",
    }


def model_arch(architecture: Architecture) -> dict[str, Any]:
    """What `load_model` takes: Keras's own JSON, or a family with its parameters."""
    if architecture.family == KERAS:
        return architecture.params
    return {"family": architecture.family, **architecture.params}


def info_row(ledger: Ledger, trial: Trial, is_best: bool, weight: float) -> Row:
    """The runs of a trial are averaged; the `ledger` column has each one's own record."""
    config = trial.config
    final = trial.final()
    history = _history(trial)
    listed = [evaluation for evaluation in history if evaluation.listed]
    metrics = config.compile.get("metrics") or None
    sizes = [run.state.kibibytes or 0 for _, run in ledger.members(trial)]
    parts = [part for part, _ in ledger.parts(trial)]
    is_ensemble = trial.kind == "ensemble"
    families = dict.fromkeys(ledger.plan.architecture(part.config).family for part in parts)
    row = {
        "mst_key": trial.key,
        "model_id": config.model_id,
        "compile_params": config.compile_params(),
        "fit_params": config.fit_params(),
        "model_type": ledger.plan.architecture(config).family,
        "model_size": sum(sizes) or None,
        "metrics_elapsed_time": [evaluation.seconds for evaluation in listed] or None,
        "metrics_type": spelt(metrics),
        "loss_type": spelt(config.compile.get("loss")),
        "metrics_iters": [evaluation.clock for evaluation in listed] or None,
        "s": trial.s,
        "i": trial.i,
        "model_params": config.model,
        "params": config.flat(),
        "status": trial.status,
        "error": trial.error,
        "iterations": trial.iterations,
        "score": ledger.score(trial),
        "is_best": is_best,
        "metrics": _metrics(final, history),
        "sweep": trial.sweep + 1,
        "kind": trial.kind,
        "parents": [part.key for part in parts] if is_ensemble else trial.parents or None,
        "ledger": serial.dump(trial),
        "family": ", ".join(families),
        "weight": None if is_ensemble else weight,
    }
    for side in ("training", "validation"):
        for column, name in (("loss", "loss"), ("metrics", metrics and metric_named(metrics[0]))):
            series = [(getattr(evaluation, side) or {}).get(name) for evaluation in listed]
            row[f"{side}_{column}"] = series if any(v is not None for v in series) else None
            row[f"{side}_{column}_final"] = final and (getattr(final, side) or {}).get(name)
    return row


def _history(trial: Trial) -> list[Evaluation]:
    """A halted trial's last score ends it. The ledger's history leaves that out, since a resumed
    search must store what one straight through would."""
    history = _recorded(trial)
    final = trial.final()
    if trial.kind != "trial" or trial.status == "completed" or not final:
        return history
    if history and final.epoch < history[-1].epoch:  # the best weights were earlier ones
        return history
    return [e for e in history if e.epoch < final.epoch] + [replace(final, listed=True)]


def _recorded(trial: Trial) -> list[Evaluation]:
    if len(trial.runs) == 1:
        return trial.runs[0].history
    by_place: dict[int, list[Evaluation]] = defaultdict(list)
    for run in trial.runs:
        for place, evaluation in enumerate(run.history):
            by_place[place].append(evaluation)
    return [mean_evaluation(found) for found in by_place.values() if len(found) == len(trial.runs)]


def _metrics(final: Evaluation | None, history: list[Evaluation]) -> Row:
    return {
        "training": final and final.training,
        "validation": final and final.validation,
        "confusion": final and final.confusion,
        "history": [
            {
                "iteration": e.clock,
                "epoch": e.epoch,
                "training": e.training,
                "validation": e.validation,
            }
            for e in history
        ],
    }
