"""Bring the plan and the trials of a stored search up to the current format.

The plan keeps its `format_version`. That tells whoever resumes it that its trials were trained on
rows that were prepared in another way, and so cannot be carried on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import FORMAT_VERSION
from pg_automl.migrations.column_types import name_time_types


def migrate_plan(plan: dict[str, Any], version: int) -> None:
    """Rewrite a plan of the format `version` in place."""
    steps = (name_time_types, _name_parallelism, _refit_on_latest_rows, _name_predictors)
    _apply(steps, plan, version, "the plan of this search")


def migrate_snapshot(header: dict[str, Any], version: int) -> None:
    """Rewrite the first header of a search's packed rows in place."""
    _apply((name_time_types,), header, version, "the header of this packed snapshot")


def migrate_trial(trial: dict[str, Any], version: int) -> None:
    """Rewrite the record of a trial in place."""
    _apply((_name_clocks,), trial, version, "the record of a trial")


def _apply(
    steps: tuple[Callable[[Any, int], None], ...], stored: Any, version: int, what: str
) -> None:
    if version >= FORMAT_VERSION:
        return
    try:
        for step in steps:
            step(stored, version)
    except (AttributeError, KeyError, TypeError) as error:
        raise Corrupt(f"{what} is damaged", detail=repr(error)[:200]) from None


def _name_parallelism(plan: dict[str, Any], version: int) -> None:
    _rename(plan, "lanes", "parallelism")


def _refit_on_latest_rows(plan: dict[str, Any], version: int) -> None:
    """Format 2 held out the latest rows of a table or a stream, and often never learnt them."""
    layout = plan["layout"]
    how = plan.get("preparation", {})
    chosen_otherwise = layout.get("validation") or layout.get("group")
    if not layout.get("time") or chosen_otherwise or how.get("validation_split") == 0:
        return
    if how.get("task") not in ("forecast", "anomaly"):
        plan["forward"] = True
        plan["search"]["refit"] = True


def _name_predictors(plan: dict[str, Any], version: int) -> None:
    """Format 2 had no family of detectors, so one that was left open meant those for tables."""
    how = plan.get("preparation", {})
    if how.get("task") == "anomaly":
        how["family"] = ", ".join(each["family"] for each in plan["architectures"])


def _name_clocks(trial: dict[str, Any], version: int) -> None:
    _rename(trial, "born", "created")
    _rename(trial, "horizon", "max_iterations")
    for run in trial["runs"]:
        _rename(run["state"]["position"], "visit", "phase")


def _rename(stored: dict[str, Any], old: str, new: str) -> None:
    if old in stored:
        stored[new] = stored.pop(old)
