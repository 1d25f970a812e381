"""The compile and fit keys. A family declares its own model keys."""

from __future__ import annotations

from typing import Any

from pg_automl.core.errors import InvalidParameter, choose, shown
from pg_automl.core.measures import LOSSES, metric_named
from pg_automl.core.optimizers import parse_optimizer
from pg_automl.core.parameters import Parameter


def _loss(value: Any) -> str:
    return choose("loss", value, LOSSES)


def _metrics(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise InvalidParameter(f"metrics must be a list of names, not {shown(value)}")
    for name in names:
        metric_named(name)
    return names


def _loss_weights(value: Any) -> list[float] | dict[str, float]:
    weight = Parameter(float, 1.0, low=0)
    if isinstance(value, dict):
        return {name: weight.check("a loss weight", item) for name, item in value.items()}
    if isinstance(value, list):
        return [weight.check("a loss weight", item) for item in value]
    raise InvalidParameter(f"loss_weights must be a list or a dict, not {shown(value)}")


def _amp(value: Any) -> str:
    return "off" if value is False else choose("amp", value, ("off", "bfloat16", "float16"))


COMPILE: dict[str, Parameter] = {
    "optimizer": Parameter(dict, {"name": "AdamW"}, per_member=True, convert=parse_optimizer),
    "loss": Parameter(str, convert=_loss),
    "loss_weights": Parameter(list, convert=_loss_weights),
    "label_smoothing": Parameter(float, 0.0, low=0, high=1, per_member=True),
    "metrics": Parameter(list, convert=_metrics),
    "lr_schedule": Parameter(
        str, "constant", ("constant", "trapezoid", "one_cycle", "cosine"), per_member=True
    ),
    "warmup_epochs": Parameter(float, low=0, per_member=True),
    "amp": Parameter(str, "off", convert=_amp),
}

FIT: dict[str, Parameter] = {
    "batch_size": Parameter(int, low=1),
    "epochs": Parameter(int, 1, low=1, high=100_000),
    "shuffle": Parameter(bool, True),
}
