"""Completing a plan: what could not be decided before the data was seen."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import BadData, InvalidParameter, shown, suggest
from pg_automl.common.schema import Schema
from pg_automl.data.encoder import Encoder
from pg_automl.data.preparing import Preparer
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.config import Architecture
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.keys import monitored
from pg_automl.hyperparameters.metrics import (
    LOSSES,
    NUMBER_METRICS,
    is_row_function,
    metric_named,
    rankable,
)
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.space import Arm, Space
from pg_automl.models.family import Family
from pg_automl.models.registry import default_family, family_named
from pg_automl.search.plan import Plan, SearchOptions
from pg_automl.search.policies import policy_type
from pg_automl.service.fitting import staging
from pg_automl.training.building import (
    check_layers,
    check_members,
    check_size,
    layers_of,
    outline,
    size_of,
)
from pg_automl.training.losses import head_weights
from pg_automl.training.recipes.classes import class_names, class_weights

_DEFAULT_COMPILE: dict[str, dict[str, Any]] = {
    "classification": {"loss": "cross_entropy", "metrics": ["accuracy"]},
    "regression": {"loss": "mse", "metrics": ["rmse"]},
    "embedding": {},
}
_COMMON_MEASURE = {"classification": "log_loss", "regression": "mse", "embedding": "loss"}


def complete(draft: Plan, options: SearchOptions, preparer: Preparer) -> Plan:
    policy = policy_type(draft.method)
    folds = options.search.get("folds", 1)
    encoder = preparer.describe(folds)
    schema = encoder.schema
    architectures = draft.architectures or (
        Architecture(family_named(draft.preparation.family or default_family(schema)).name),
    )
    for architecture in architectures:
        family_named(architecture.family).check(schema)
    search = policy.resolve(_default_search(draft, options, architectures, schema) | options.search)
    if search.get("folds", 1) != folds:
        try:
            encoder = preparer.describe(search["folds"])
        except BadData:  # too few rows or groups for the family's own choice
            search["folds"], encoder = folds, preparer.describe(folds)
    runs = search.get("replicas", 1) * search.get("folds", 1)
    if schema.task == "embedding" and search.get("ensemble", 1) > 1:
        raise InvalidParameter("embeddings cannot be averaged, so ensemble must be 1")
    space = draft.space
    if not space.arms:
        space = Space(
            tuple(arm for a in architectures for arm in _arms(a, options, encoder.schema))
        )
    varied = any(len(space.choices("compile", key)) > 1 for key in ("loss", "loss_weights"))
    objective = rankable(metric_named(options.objective or "loss"))
    if objective == "loss" and varied:
        objective = _COMMON_MEASURE[schema.task]
    plan = replace(
        draft, architectures=architectures, space=space, search=search, objective=objective
    )
    if plan.method == "stages":
        plan = staging.with_growth(plan)
    trained = staging.of_every_stage(plan) if plan.method == "stages" else plan
    _check_against_data(trained, encoder)
    _check_sizes(plan, encoder.schema, runs * search.get("ensemble", 1))
    staging.check_frozen_parts(trained, encoder.schema)
    return plan


def _default_search(
    draft: Plan, options: SearchOptions, architectures: tuple[Architecture, ...], schema: Schema
) -> dict[str, Any]:
    """A caller who shapes the search gets that search and no more."""
    policy = policy_type(draft.method)
    if not options.family_search or not policy.budget_keys:
        return {}
    search = dict(family_named(architectures[0].family).search(schema))
    if options.search.keys() & set(policy.budget_keys):
        return {"R": max(search["R"], options.search.get("eta", 3))}
    if schema.task == "regression":
        # Errors of regressions can differ by orders of magnitude, and a mean would keep the worst.
        search.setdefault("ensemble_within", 2.0)
    unwanted = {"ensemble_within"} if "ensemble" in options.search else set()
    if options.model_grid or options.compile_grid or options.fit_grid or draft.architectures:
        unwanted |= {"folds", "refit", "ensemble"}
    if draft.layout.validation or draft.preparation.validation_split is not None:
        unwanted |= {"folds", "refit"}
    return {k: v for k, v in search.items() if k in policy.parameters and k not in unwanted}


def _arms(architecture: Architecture, options: SearchOptions, schema: Schema) -> list[Arm]:
    family = family_named(architecture.family)
    find = _lookup(family)
    chosen = {name.lower(): [value] for name, value in architecture.params.items()}
    for key, value in options.model_grid.items():
        name, parameter = find(key)
        chosen[name] = list(grids.dimension("model", name, parameter, value).choices)
    given = Grids(options.model_grid, options.compile_grid, options.fit_grid)
    trains = options.fit_grid or {key.lower() for key in options.compile_grid} - {"metrics"}
    defaults = [arm for arm in family.space(schema, chosen) if not (trains and arm.closed_form)]
    total = sum(default.share for default in defaults)
    arms = []
    for default in defaults:
        model = {key: value for key, value in default.model.items() if key not in chosen}
        compile_grid = _DEFAULT_COMPILE[schema.task] | dict(default.compile)
        default = Grids(model, compile_grid, default.fit, default.share / total)
        arms += grids.arms(given, default, architecture.model_id, find)
    return arms


def _lookup(family: Family) -> grids.Lookup:
    def find(key: str) -> tuple[str, Parameter]:
        return key.lower() if key.lower() in family.parameters else key, family.parameter(key)

    return find


def _check_against_data(plan: Plan, encoder: Encoder) -> None:
    heads = encoder.schema.heads
    listed = [name for names in plan.space.choices("compile", "metrics") for name in names or ()]
    for metric in [plan.objective, *map(metric_named, listed)]:
        check_metric(metric, encoder)
    stages = [stage for listed in plan.space.choices("fit", "stages") for stage in listed or ()]
    monitors = [*plan.space.choices("fit", "monitor"), *(s.get("monitor") for s in stages)]
    for monitor in filter(None, monitors):
        check_metric(rankable(monitored(monitor)[1]), encoder)
    for weights in filter(None, plan.space.choices("fit", "class_weight")):
        class_weights(weights, encoder)
    if any(plan.space.choices("fit", "balanced_sampling")):
        class_names("balanced_sampling", encoder)
    for weights in plan.space.choices("compile", "loss_weights"):
        head_weights(weights, heads)
    for loss in plan.space.choices("compile", "loss"):
        for head in heads:
            if LOSSES.get(loss) == "cross_entropy" and head.kind == "number" and head.width == 1:
                raise InvalidParameter(
                    f'loss "{loss}" needs classes, and "{head.name}" is a number',
                    "Use mse, mae or huber, or pass task => 'classification'.",
                )


def check_metric(metric: str, encoder: Encoder) -> None:
    measure, colon, part = metric.partition(":")
    if measure == "loss" or (is_row_function(metric) and encoder.task != "embedding"):
        return
    if encoder.task == "embedding":
        fits = measure == "reconstruction_error"
    else:
        numeric = encoder.targets[0].kind == "number"
        fits = measure in NUMBER_METRICS or not (numeric or measure == "reconstruction_error")
    if not fits:
        raise InvalidParameter(f'metric "{metric}" does not apply to {encoder.task}')
    parts = [name for target in encoder.targets for name in target.parts]
    if colon and part not in parts:
        raise InvalidParameter(f"there is no class or target {shown(part)}", suggest(part, parts))


def _check_sizes(plan: Plan, schema: Schema, members: int) -> None:
    """Refuse a space whose largest corner could not be stored. Other faults are one trial's."""
    check_members(members)
    checked = set()
    for arm in plan.space.arms:
        largest = [
            max(d.choices) if d.choices and type(d.choices[0]) is int and None not in d.choices
            else d.at(1 - 1e-9)
            for d in arm.dimensions
        ]  # fmt: skip
        architecture = plan.architecture(arm.config(largest))
        if repr(architecture) in checked:
            continue
        checked.add(repr(architecture))
        # An architecture that the caller gave whole must fit the data: no trial of it could work.
        given = arm.model_id is not None and all(d.group != "model" for d in arm.dimensions)
        size = layers = 0
        with contextlib.nullcontext() if given else contextlib.suppress(Exception):
            network = outline(architecture, schema)
            size, layers = size_of(network), layers_of(network)
        check_size(size * members)
        check_layers(layers * members)
