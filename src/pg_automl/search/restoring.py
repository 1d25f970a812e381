"""Reading a stored search back. Its owner can edit it, so it is checked like any other input."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.hyperparameters.grids import check_space_size
from pg_automl.hyperparameters.space import Dimension
from pg_automl.migrations.plan import migrate_trial
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies import policy_type
from pg_automl.search.trial import Trial

_PARENT_KINDS = {"trial": (), "refit": ("trial",), "ensemble": ("trial", "refit")}


def restore_plan(stored: Any) -> Plan:
    plan = Plan.load(stored)
    arms = plan.space.arms
    check_space_size(arms)
    counts = (plan.parallelism, plan.cohort_bytes, plan.keep_models, plan.frequency, plan.first_key)
    if any(count is not None and count < 1 for count in counts):
        raise Corrupt("the plan of this search has a count below 1")
    searched = bool(arms) or plan.method == "fixed"
    if not searched or not all(a.share > 0 and all(map(_is_drawable, a.dimensions)) for a in arms):
        raise Corrupt("the plan of this search has a damaged space")
    for config in (config for group in plan.portfolio for config in group):
        config.settings()  # raises if a key is invalid
    return replace(plan, search=policy_type(plan.method).resolve(plan.search))


def restore_ledger(plan: Plan, records: Iterable[Any]) -> Ledger:
    trials = []
    for record in records:
        migrate_trial(record, plan.format_version)
        trials.append(serial.load(Trial, record))
    ledger = Ledger(plan, trials)
    for trial in ledger.trials.values():
        # These two raise if the configuration is invalid, or has no architecture in the plan.
        trial.config.settings()
        plan.architecture(trial.config)
        if not (
            _has_its_runs(plan, trial)
            and _has_its_parents(ledger, trial)
            and _has_valid_weights(trial)
        ):
            raise Corrupt(f"the record of trial {trial.key} is damaged")
    return ledger


def _is_drawable(dimension: Dimension) -> bool:
    if dimension.scale is None:
        return bool(dimension.choices)
    low = dimension.low
    high = dimension.high
    if dimension.whole and high - low > 2**32:
        return False
    return (
        low < high and {"linear": True, "log": low > 0, "log_near_one": high < 1}[dimension.scale]
    )


def _has_its_runs(plan: Plan, trial: Trial) -> bool:
    folds = plan.search.get("folds", 1)
    replicas = plan.search.get("replicas", 1)
    splits: dict[str, list[Any]] = {"trial": [*range(folds)], "refit": [None], "ensemble": []}
    return [run.split for run in trial.runs] == splits[trial.kind] * replicas


def _has_its_parents(ledger: Ledger, trial: Trial) -> bool:
    kinds = _PARENT_KINDS[trial.kind]
    if len(set(trial.parents)) < len(trial.parents):
        return False
    return bool(trial.parents) == bool(kinds) and all(
        key in ledger.trials and ledger.trials[key].kind in kinds for key in trial.parents
    )


def _has_valid_weights(trial: Trial) -> bool:
    positive = all(0 < value < math.inf for value in (*trial.weights, trial.temperature))
    return positive and len(trial.weights) in (0, len(trial.parents))
