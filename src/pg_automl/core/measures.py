"""The names of losses and metrics, and which way each metric is better."""

from __future__ import annotations

from pg_automl.core.errors import InvalidParameter, choose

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
}
"""Each spelling, and the loss that it means."""

CLASS_METRICS = (
    "accuracy", "balanced_accuracy", "f1_macro", "f1_micro", "f1_weighted", "auc",
    "average_precision", "log_loss",
)  # fmt: skip
PER_CLASS_METRICS = ("precision", "recall", "f1", "tp", "fp", "tn", "fn")
NUMBER_METRICS = ("mse", "rmse", "mae", "r2")
_ALIASES = {
    "acc": "accuracy",
    "categorical_accuracy": "accuracy",
    "sparse_categorical_accuracy": "accuracy",
    "binary_accuracy": "accuracy",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_error": "mae",
}
_METRICS = ("loss", "reconstruction_error", *CLASS_METRICS, *NUMBER_METRICS, *_ALIASES)
_LOWER_IS_BETTER = {"loss", "log_loss", "reconstruction_error", "mse", "rmse", "mae", "fp", "fn"}


def metric_named(name: str) -> str:
    """The canonical name of a metric: `accuracy`, or `f1:<class>` for one class or target."""
    measure, colon, part = name.partition(":")
    if colon:
        return f"{choose('per-class metric', measure, PER_CLASS_METRICS + NUMBER_METRICS)}:{part}"
    if measure.lower() in PER_CLASS_METRICS:
        raise InvalidParameter(
            f'metric "{name}" belongs to one class', f'Write "{name}:<class>", or use f1_macro.'
        )
    chosen = choose("metric", measure, _METRICS)
    return _ALIASES.get(chosen, chosen)


def direction(metric: str) -> int:
    """1 where lower is better, else -1: multiply by it, and sort ascending."""
    return 1 if metric.partition(":")[0] in _LOWER_IS_BETTER else -1
