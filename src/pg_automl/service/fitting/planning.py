"""Completing a plan: what could not be decided before the data was seen."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Notice
from pg_automl.common.schema import Schema
from pg_automl.data.encoder import Encoder
from pg_automl.data.preparing import Preparer
from pg_automl.data.targets.skew import log_objective
from pg_automl.hyperparameters.metrics import LOSSES, metric_named, rankable
from pg_automl.hyperparameters.space import Space
from pg_automl.models.family import Family
from pg_automl.models.registry import default_family, family_named
from pg_automl.search.plan import PORTFOLIO_ITERATIONS, Plan, SearchOptions
from pg_automl.search.policies import policy_type
from pg_automl.service.fitting import checks, families, staging
from pg_automl.tasks import task_named
from pg_automl.tasks.task import Task

_FOLDS = 5
"""The usual number: each run has four fifths of the rows, for five times the work."""
_SIGNAL_FOLDS = 3
"""Without a time limit. A signal's models are all refitted, so folds only weigh them."""
_FINALISTS = 12
"""Room for the best two or three trials of every family."""
_PATIENCE = 3
"""Sweeps without a gain, after which more of the budget is unlikely to buy one."""
_ASSUMED_SECONDS = 60
"""Without `max_seconds`, folds and the refit are chosen as if for this budget."""
_FOLDED_ROWS_PER_SECOND = 400
_MOST_FOLDED_ROWS = 100_000
"""Folds need this much budget for their rows. On more rows, one hold-out ranks as well."""
_REFITTED_ROWS_PER_SECOND = 1500
_MOST_REFITTED_ROWS = 200_000
"""Likewise for a refit. On more rows, a quarter more of them gains little."""
_ROWS_PER_SIGNAL = 10
_VALUES_PER_ROW = 200
"""A signal costs as much as that many rows of a table, and one more for so many of its values."""
_KEPT_SIGNAL_MODELS = 3
"""Each can be tens of megabytes."""


def with_preparation(draft: Plan, options: SearchOptions) -> Plan:
    """Add what preparation must know of the search, which the plan keeps for resuming."""
    if draft.starting or any(given.family == KERAS for given in draft.architectures):
        return draft  # they expect targets as they are
    named = draft.space.choices("compile", "loss")
    for key, value in options.compile_grid.items():
        if key.lower() == "loss":
            named += value if isinstance(value, list) else [value]
    losses = [LOSSES.get(str(name).lower(), str(name)) for name in named if name is not None]
    objective = log_objective(metric_named(options.objective or "loss"), losses)
    shaped = options.has_grid or bool(draft.architectures or draft.space.arms)
    how = replace(draft.preparation, objective=objective, shaped=shaped)
    return replace(draft, preparation=how)


def complete(draft: Plan, options: SearchOptions, preparer: Preparer) -> tuple[Plan, list[Notice]]:
    notices: list[Notice] = []
    policy = policy_type(draft.method)
    folds = options.search.get("folds", 1)
    may_refit = "refit" in policy.parameters and options.search.get("refit", True)
    encoder = preparer.describe(folds, may_refit)
    plan = _with_families(draft, options, encoder.schema, notices)
    several = len(plan.architectures) > 1 and not draft.architectures
    family = default_family(encoder.schema) if several else plan.architectures[0].family
    search = _search_defaults(plan, options, encoder.schema, family_named(family))
    search |= {key: value for key, value in options.defaults.items() if key in policy.parameters}
    search = policy.resolve(search | options.search)
    if search.get("folds", 1) != folds:
        try:
            encoder = preparer.describe(search["folds"], may_refit)
        except BadData:  # too few rows or groups for the default number
            search["folds"] = folds
            encoder = preparer.describe(folds, may_refit)
    task = task_named(encoder.task)
    if not task.averages and search.get("ensemble", 1) > 1:
        raise InvalidParameter(f"{task.name}s cannot be averaged, so ensemble must be 1")
    forward = preparer.description.split.forward
    if preparer.description.split.refitted:
        search["refit"] = True
    plan = replace(plan, search=search, objective=_objective(plan, options, task))
    plan = replace(plan, forward=forward, bagged=() if forward else _bagged(plan, options))
    if plan.portfolio and encoder.signal and options.keep_models is None:
        plan = replace(plan, keep_models=_KEPT_SIGNAL_MODELS)
    if plan.method == "stages":
        plan = staging.with_growth(plan)
    _check(plan, encoder)
    return plan, notices


def _is_open(draft: Plan, options: SearchOptions) -> bool:
    """Say whether the search's shape is ours to choose. A caller who shapes it gets no more."""
    budget_keys = set(policy_type(draft.method).budget_keys)
    return options.family_search and bool(budget_keys) and not options.search.keys() & budget_keys


def _search_defaults(
    draft: Plan, options: SearchOptions, schema: Schema, family: Family
) -> dict[str, Any]:
    """Choose what `automl_params` leaves open. `family` does, where there is no portfolio."""
    policy = policy_type(draft.method)
    if not options.family_search or not policy.budget_keys:
        return {}
    if not _is_open(draft, options):
        return {"R": max(family.search(schema)["R"], options.search.get("eta", 3))}
    unwanted = set[str]()
    if draft.portfolio:
        search = _after_a_portfolio(schema, draft.max_seconds)
    else:
        search = dict(family.search(schema))
        if options.has_grid or draft.architectures[0].model_id is not None:
            unwanted |= {"folds", "refit", "ensemble"}
    if draft.layout.validation or draft.preparation.validation_split is not None:
        unwanted |= {"folds", "refit"}
    elif draft.layout.related:  # folds would score the rows that chose its features
        unwanted.add("folds")
    if draft.max_seconds is not None and not options.search:
        search |= {"sweeps": 0, "patience": _PATIENCE}
    elif (
        draft.portfolio
        and len(draft.architectures) > 1
        and not (options.search or options.has_grid)
    ):
        search["patience"] = 0  # a sweep would double the time, for little gain
    return {k: v for k, v in search.items() if k in policy.parameters and k not in unwanted}


def _after_a_portfolio(schema: Schema, seconds: float | None) -> dict[str, Any]:
    folds = _SIGNAL_FOLDS if schema.signal and seconds is None else _FOLDS
    seconds = _ASSUMED_SECONDS if seconds is None else seconds
    rows: float = schema.rows
    if schema.signal:
        rows *= _ROWS_PER_SIGNAL + schema.signal.median * schema.signal.channels / _VALUES_PER_ROW
    folded = not schema.image and rows <= min(_FOLDED_ROWS_PER_SECOND * seconds, _MOST_FOLDED_ROWS)
    affordable = rows <= min(_REFITTED_ROWS_PER_SECOND * seconds, _MOST_REFITTED_ROWS)
    return {
        "R": PORTFOLIO_ITERATIONS,
        "ensemble": _FINALISTS,
        "folds": folds if folded else 1,
        "refit": affordable or folded,
    }


def _bagged(plan: Plan, options: SearchOptions) -> tuple[str, ...]:
    """Name the families that a default refit passes over."""
    if not plan.portfolio or plan.search.get("folds", 1) < 2 or "refit" in options.search:
        return ()
    return tuple(a.family for a in plan.architectures if family_named(a.family).gains_from_bagging)


def _with_families(
    draft: Plan, options: SearchOptions, schema: Schema, notices: list[Notice]
) -> Plan:
    found = families.contenders(draft, options, schema, _is_open(draft, options), notices)
    searched = Space(tuple(arm for contender in found for arm in contender.arms))
    return replace(
        draft,
        architectures=tuple(contender.architecture for contender in found),
        space=draft.space if draft.space.arms else searched,
        portfolio=families.in_rounds(found, draft.max_seconds is not None),
    )


def _objective(plan: Plan, options: SearchOptions, task: Task) -> str:
    objective = rankable(metric_named(options.objective or "loss"))
    varied = any(len(plan.space.choices("compile", key)) > 1 for key in ("loss", "loss_weights"))
    return task.common_metric if objective == "loss" and varied else objective


def _check(plan: Plan, encoder: Encoder) -> None:
    trained = staging.of_every_stage(plan) if plan.method == "stages" else plan
    checks.check_against_data(trained, encoder)
    members = plan.search.get("replicas", 1) * plan.search.get("folds", 1)
    # Unlike families differ in size, and their ensemble takes as many of them as there is room for.
    members *= 1 if plan.portfolio else plan.search.get("ensemble", 1)
    checks.check_sizes(plan, encoder.schema, members)
    staging.check_frozen_parts(trained, encoder.schema)
