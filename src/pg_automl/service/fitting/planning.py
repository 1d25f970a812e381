"""Completing a plan: what could not be decided before the data was seen."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.families import KERAS
from pg_automl.common.layout import Notice
from pg_automl.common.schema import Schema
from pg_automl.data.encoder import Encoder
from pg_automl.data.preparing import Preparer
from pg_automl.data.targets.skew import log_objective
from pg_automl.hyperparameters.metrics import LOSSES, metric_named, rankable
from pg_automl.hyperparameters.space import Space
from pg_automl.models.registry import default_family, family_named
from pg_automl.search.plan import Plan, SearchOptions
from pg_automl.search.policies import policy_type
from pg_automl.service.fitting import checks, families, staging
from pg_automl.service.fitting.defaults import bagged, is_open, search_defaults
from pg_automl.tasks import task_named
from pg_automl.tasks.task import Task

_KEPT_SIGNAL_MODELS = 3
"""Each can be tens of megabytes."""


def with_preparation(draft: Plan, options: SearchOptions) -> Plan:
    """What preparing the data must know of the search, kept in the plan for when it resumes."""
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
    search = search_defaults(plan, options, encoder.schema, family_named(family))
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
    plan = replace(plan, forward=forward, bagged=() if forward else bagged(plan, options))
    if plan.portfolio and encoder.signal and options.keep_models is None:
        plan = replace(plan, keep_models=_KEPT_SIGNAL_MODELS)
    if plan.method == "stages":
        plan = staging.with_growth(plan)
    _check(plan, encoder)
    return plan, notices


def _with_families(
    draft: Plan, options: SearchOptions, schema: Schema, notices: list[Notice]
) -> Plan:
    found = families.contenders(draft, options, schema, is_open(draft, options), notices)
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
