"""The compile and fit keys. A family declares its own model keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pg_automl.common.errors import InvalidParameter, NotSupported, choose, shown
from pg_automl.hyperparameters.callbacks import written_callbacks
from pg_automl.hyperparameters.metrics import CUSTOM, LOSSES, metric_named
from pg_automl.hyperparameters.optimizers import parse_optimizer
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.stages import parse_stages, part_names


def _loss(value: Any) -> str:
    custom = isinstance(value, str) and value.startswith(CUSTOM)
    return str(value) if custom else choose("loss", value, LOSSES)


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


def _sample_weight_mode(value: Any) -> None:
    raise InvalidParameter(
        f"sample_weight_mode must be None, not {shown(value)}", "weight_col weighs rows."
    )


def _shuffle(value: Any) -> bool:
    return value == "batch" or bool(Parameter(bool).check("shuffle", value))


def _verbose(value: Any) -> int:
    """Check a key that is accepted only for Keras's sake. Progress is in `automl_progress`."""
    return int(value if isinstance(value, bool) else Parameter(int, low=0).check("verbose", value))


def refuse_single_model_keys(fit: Mapping[str, Any]) -> None:
    for key, value in fit.items():
        if key.lower() in ("stages", "keep_checkpoints") and value is not None:
            raise NotSupported(
                f"{key.lower()} is for fit_model only, and not for a search or several models",
                "Find the configuration first, then give it to fit_model with this key.",
            )


def monitored(monitor: str) -> tuple[bool, str]:
    """Return whether `monitor` watches the training rows, and which metric it watches."""
    side, _, rest = monitor.partition("_")
    if side.lower() in ("val", "validation", "train", "training"):
        return side.lower().startswith("train"), metric_named(rest)
    return False, metric_named(monitor)


def _monitor(value: Any) -> str:
    training, metric = monitored(Parameter(str).check("monitor", value))
    return f"training_{metric}" if training else metric


def _class_weight(value: Any) -> str | dict[str, float]:
    if isinstance(value, dict):
        weight = Parameter(float, 1.0, low=0)
        return {name: weight.check("a class weight", item) for name, item in value.items()}
    if isinstance(value, str):
        return choose("class_weight", value, ("balanced",))
    raise InvalidParameter(
        f"class_weight must be 'balanced' or a dict, not {shown(value)}",
        "For example: {'fraud': 10}.",
    )


def _per_member(kind: type, default: Any = None, **limits: Any) -> Parameter:
    """Declare a key in which the members of a cohort may differ."""
    return Parameter(kind, default, per_member=True, **limits)


_SCHEDULES = ("constant", "trapezoid", "one_cycle", "cosine", "exponential", "plateau")
_TINY = 1e-9
"""The least value of a key that must be above zero."""

COMPILE: dict[str, Parameter] = {
    "optimizer": _per_member(dict, {"name": "AdamW"}, convert=parse_optimizer),
    "loss": Parameter(str, convert=_loss),
    "loss_weights": Parameter(list, convert=_loss_weights),
    "label_smoothing": _per_member(float, 0.0, low=0, high=1),
    "metrics": Parameter(list, convert=_metrics),
    "weighted_metrics": Parameter(list, convert=_metrics),
    "sample_weight_mode": Parameter(str, convert=_sample_weight_mode),
    "lr_schedule": _per_member(str, "constant", choices=_SCHEDULES),
    "warmup_epochs": _per_member(float, low=0),
    "decay_rate": _per_member(float, low=_TINY, high=1),
    "decay_epochs": _per_member(float, low=_TINY),
    "staircase": _per_member(bool, False),
    "l1": _per_member(float, 0.0, low=0),
    "l2": _per_member(float, 0.0, low=0),
    "clip_norm": _per_member(float, low=_TINY),
    "clip_value": _per_member(float, low=_TINY),
    "ema_decay": _per_member(float, 0.0, low=0, high=0.999999),
    "amp": Parameter(str, "off", convert=_amp),
}

FIT: dict[str, Parameter] = {
    "batch_size": Parameter(int, low=1),
    "epochs": Parameter(int, 1, low=1, high=100_000),
    "initial_epoch": Parameter(int, 0, low=0),
    "steps_per_epoch": Parameter(int, low=1),
    "shuffle": Parameter(bool, True, convert=_shuffle),
    "class_weight": _per_member(str, convert=_class_weight),
    "balanced_sampling": Parameter(bool, False),
    "mini_epochs": Parameter(int, low=1, high=1000),
    "max_validation_rows": Parameter(int, low=1),
    "monitor": _per_member(str, convert=_monitor),
    "patience": _per_member(int, low=0),
    "min_delta": _per_member(float, 0.0, low=0),
    "min_movement": _per_member(float, low=0),
    "start_epoch": _per_member(float, 0.0, low=0),
    "restore_best": _per_member(bool, False),
    "restart_on_nan": _per_member(bool, False),
    "verbose": _per_member(int, 0, convert=_verbose),
    "callbacks": _per_member(str, convert=written_callbacks),
    "keep_checkpoints": _per_member(int, low=1, high=100),
    "freeze": Parameter(list, convert=part_names),
    "data_parallel": Parameter(int, 1, low=1, high=256),
    "stages": Parameter(list, convert=lambda value: parse_stages(value, COMPILE | FIT)),
}
