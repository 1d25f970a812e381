"""Refusing a plan that does not fit its data, or whose models could not be stored."""

from __future__ import annotations

import contextlib

from pg_automl.common.errors import InvalidParameter, shown, suggest
from pg_automl.common.schema import Schema
from pg_automl.data.encoder import Encoder, Target
from pg_automl.hyperparameters.keys import monitored
from pg_automl.hyperparameters.metrics import (
    LIFETIME_LOSS,
    LIFETIME_METRICS,
    LOSSES,
    NUMBER_METRICS,
    is_row_function,
    metric_named,
    rankable,
)
from pg_automl.models.building import check_layers, check_members, check_size, layers_of, outline
from pg_automl.scoring.class_weights import class_names, class_weights
from pg_automl.scoring.losses import head_weights
from pg_automl.search.plan import Plan


def check_against_data(plan: Plan, encoder: Encoder) -> None:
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
    if encoder.embeds and {*plan.space.choices("fit", "data_parallel")} - {None, 1}:
        raise InvalidParameter("data_parallel cannot split an embedding, whose loss compares rows")
    for weights in plan.space.choices("compile", "loss_weights"):
        head_weights(weights, heads)
    for loss in plan.space.choices("compile", "loss"):
        for target in encoder.targets:
            _check_loss(loss, target)


def _check_loss(loss: str, target: Target) -> None:
    if loss and (loss == LIFETIME_LOSS) != (target.kind == "lifetime"):
        raise InvalidParameter(
            f'loss "{loss}" does not suit "{target.name}"',
            f"{LIFETIME_LOSS} is the loss of a fit with event_col, and of no other.",
        )
    if target.kind != "number":
        return
    if LOSSES.get(loss) in ("cross_entropy", "kld") and target.head.width == 1:
        raise InvalidParameter(
            f'loss "{loss}" needs classes, and "{target.name}" is a number',
            "Use mse, mae or huber, or pass task => 'classification'.",
        )
    if LOSSES.get(loss) == "poisson" and not target.nonnegative:
        raise InvalidParameter(
            f'loss "{loss}" is for counts, and "{target.name}" has negative values',
            "Use mse, mae or huber.",
        )


def check_metric(metric: str, encoder: Encoder) -> None:
    measure, colon, part = metric.partition(":")
    lifetimes = encoder.schema.has_lifetimes
    if measure == "loss" or (is_row_function(metric) and not (encoder.embeds or lifetimes)):
        return
    if lifetimes or measure in LIFETIME_METRICS:
        fits = lifetimes and measure in LIFETIME_METRICS
    elif encoder.embeds:
        fits = measure == "reconstruction_error"
    else:
        numeric = encoder.targets[0].kind == "number"
        fits = measure in NUMBER_METRICS or not (numeric or measure == "reconstruction_error")
    if not fits:
        raise InvalidParameter(f'metric "{metric}" does not apply to {encoder.task}')
    parts = [name for target in encoder.targets for name in target.parts]
    if colon and part not in parts:
        raise InvalidParameter(f"there is no class or target {shown(part)}", suggest(part, parts))


def check_sizes(plan: Plan, schema: Schema, members: int) -> None:
    """Refuse a space whose largest corner could not be stored. Other faults are one trial's."""
    check_members(members)
    checked = set()
    for arm in plan.space.arms:
        largest = [
            max(d.choices)
            if d.choices and type(d.choices[0]) is int and None not in d.choices
            else d.at(1 - 1e-9)
            for d in arm.dimensions
        ]
        architecture = plan.architecture(arm.config(largest))
        if repr(architecture) in checked:
            continue
        checked.add(repr(architecture))
        # An architecture that the caller gave whole must fit the data: no trial of it could work.
        given = arm.model_id is not None and all(d.group != "model" for d in arm.dimensions)
        size = layers = 0
        with contextlib.nullcontext() if given else contextlib.suppress(Exception):
            member = outline(architecture, schema)
            size = member.size()
            layers = layers_of(member)
        check_size(size * members)
        check_layers(layers * members)
