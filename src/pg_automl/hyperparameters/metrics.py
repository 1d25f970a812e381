"""The names of losses and metrics, and which way each metric is better."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter, choose, shown

CUSTOM = "custom."
"""Marks the name of a loss or metric that comes from a table of custom functions."""
_DIRECTIONS = {"min:": 1, "max:": -1}
"""Each marks a custom metric too, and says which way it is better."""

KERAS_LOSSES = {
    **{name: name for name in ("mape", "msle", "kld", "poisson", "log_cosh")},
    **{name: name for name in ("hinge", "squared_hinge", "categorical_hinge")},
    "mean_absolute_percentage_error": "mape",
    "mean_squared_logarithmic_error": "msle",
    "kl_divergence": "kld",
    "kullback_leibler_divergence": "kld",
    "logcosh": "log_cosh",
}
"""Functions of one row's target and prediction, like custom ones. Each is a metric too."""
_KERAS_HIGHER_IS_BETTER = ("top_k_categorical_accuracy", "binary_accuracy", "cosine_similarity")
_KERAS_LOWER_IS_BETTER = (*KERAS_LOSSES.values(), "binary_crossentropy")

LIFETIME_LOSS = "censored_likelihood"
"""The one loss of a lifetime."""
LOSSES = {
    "cross_entropy": "cross_entropy",
    "categorical_crossentropy": "cross_entropy",
    "sparse_categorical_crossentropy": "cross_entropy",
    "binary_cross_entropy": "binary",
    "binary_crossentropy": "binary",
    "mse": "mse",
    "mean_squared_error": "mse",
    "mae": "mae",
    "mean_absolute_error": "mae",
    "huber": "huber",
    "huber_loss": "huber",
    LIFETIME_LOSS: LIFETIME_LOSS,
    **KERAS_LOSSES,
}
"""Each spelling, and the loss that it means."""

CLASS_METRICS = (
    "accuracy",
    "balanced_accuracy",
    "f1_macro",
    "f1_micro",
    "f1_weighted",
    "auc",
    "average_precision",
    "log_loss",
)
PER_CLASS_METRICS = ("precision", "recall", "f1", "tp", "fp", "tn", "fn")
NUMBER_METRICS = ("mse", "rmse", "mae", "r2")
LIFETIME_METRICS = ("concordance", "brier")
_ALIASES = {
    "acc": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "sparse_top_k_categorical_accuracy": "top_k_categorical_accuracy",
    "categorical_crossentropy": "log_loss",
    "sparse_categorical_crossentropy": "log_loss",
    **KERAS_LOSSES,
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
}
_METRICS = ("loss", "reconstruction_error", *CLASS_METRICS, *NUMBER_METRICS, *_ALIASES)
_METRICS += (*LIFETIME_METRICS, *_KERAS_HIGHER_IS_BETTER, *_KERAS_LOWER_IS_BETTER)
_LOWER_IS_BETTER = {"loss", "log_loss", "reconstruction_error", "mse", "rmse", "mae", "fp", "fn"}
_LOWER_IS_BETTER |= {"brier", *_KERAS_LOWER_IS_BETTER}


def custom_function(name: str) -> str | None:
    """Return the name of the custom function behind a canonical loss or metric, if it has one."""
    marks = (mark for mark in (CUSTOM, *_DIRECTIONS) if name.startswith(mark))
    return next(map(name.removeprefix, marks), None)


def is_row_function(name: str) -> bool:
    """Return whether `scoring.functions` computes the loss or metric of this canonical name."""
    keras = name in _KERAS_HIGHER_IS_BETTER + _KERAS_LOWER_IS_BETTER
    return keras or custom_function(name) is not None


def spelt(names: Any) -> Any:
    """Return a name, or a list of them, as the user wrote it."""
    if isinstance(names, list):
        return list(map(spelt, names))
    return names.removeprefix(CUSTOM) if isinstance(names, str) else names


def metric_named(name: str) -> str:
    """Return a metric's canonical name: `accuracy`, or `f1:<class>` for one class or target."""
    if name.startswith(CUSTOM):
        return name
    measure, colon, part = name.partition(":")
    if measure.lower() + colon in _DIRECTIONS:
        return f"{measure.lower()}:{part.strip().removeprefix(CUSTOM)}"
    if colon:
        return f"{choose('per-class metric', measure, PER_CLASS_METRICS + NUMBER_METRICS)}:{part}"
    if measure.lower() in PER_CLASS_METRICS:
        raise InvalidParameter(
            f'metric "{name}" belongs to one class', f'Write "{name}:<class>", or use f1_macro.'
        )
    try:
        chosen = choose("metric", measure, _METRICS)
    except InvalidParameter as error:
        error.detail = "As an objective or a monitor, a custom one is 'min:name' or 'max:name'."
        raise
    return _ALIASES.get(chosen, chosen)


def rankable(metric: str) -> str:
    """Return `metric`, or raise if it is custom and does not say which way it is better."""
    if metric.startswith(CUSTOM):
        name = spelt(metric)
        raise InvalidParameter(
            f"it is not known whether less or more of {shown(name)} is better",
            f"Write {shown('min:' + name)} or {shown('max:' + name)}.",
        )
    return metric


def direction(metric: str) -> int:
    """Return 1 where lower is better, else -1: multiply by it, and sort ascending.

    A plan of format 1 may have a custom metric with no direction, which it maximises.
    """
    measure = metric.partition(":")[0]
    return _DIRECTIONS.get(f"{measure}:", 1 if measure in _LOWER_IS_BETTER else -1)
