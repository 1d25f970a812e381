"""The `stages` of a fit: what each one freezes, grows and changes."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.limits import MAX_ITERATIONS, check_limit
from pg_automl.hyperparameters.parameters import Parameter, Registry, checked

EVERYTHING = "all"
THAW = "!"
"""Before a part in the `freeze` key, it unfreezes that part."""

_MOST_STAGES = 100
"""This is more than any schedule needs, and bounds the work of checking one."""
_WHOLE_FIT = {
    "loss",
    "loss_weights",
    "metrics",
    "weighted_metrics",
    "max_validation_rows",
    "callbacks",
    "keep_checkpoints",
    "stages",
}
"""Stages are compared and listed together, so all are measured alike."""


def part_names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InvalidParameter(
            f"parts to freeze or unfreeze must be a name or a list of names, not {shown(value)}"
        )
    return names


STAGE: Registry = {
    "name": Parameter(str),
    "freeze": Parameter(list, [], convert=part_names),
    "unfreeze": Parameter(list, [], convert=part_names),
    "iterations": Parameter(int, low=1, high=MAX_ITERATIONS),
    "grow": Parameter(str),
    "min_gain": Parameter(float, 1e-3, low=0),
    "max_growth": Parameter(int, 8, low=1, high=64),
}


def parse_stages(value: Any, training_keys: Registry) -> list[dict[str, Any]]:
    """Check the stages. Each has keys of its own, and may override most of `training_keys`."""
    if not isinstance(value, list) or not value or not all(isinstance(s, dict) for s in value):
        raise InvalidParameter(
            f"stages must be a list of dicts, not {shown(value)}",
            "For example: stages=[{}, {'grow': 'layer'}, {'freeze': 'all', 'unfreeze': 'output'}].",
        )
    check_limit("the number of stages", len(value), _MOST_STAGES)
    stages = [checked("stage key", stage, {**training_keys, **STAGE}) for stage in value]
    for stage in stages:
        fixed = stage.keys() & _WHOLE_FIT
        if fixed:
            raise InvalidParameter(
                f"{min(fixed)} cannot differ between stages", "Give it outside stages."
            )
        growth_keys = stage.keys() & {"min_gain", "max_growth"}
        if growth_keys and not stage.get("grow"):
            raise InvalidParameter(f"{min(growth_keys)} is for a stage that has grow")
    if stages[0].get("grow"):
        raise InvalidParameter(
            "the first stage cannot grow, since there is no trained model to compare it with",
            "Begin with a plain stage: stages=[{}, {'grow': ...}].",
        )
    return stages


def option(stage: dict[str, Any], key: str) -> Any:
    return stage.get(key, STAGE[key].default)
