"""Losses and metrics that are functions `f(y_true, y_pred)`: Keras's, and a superuser's own."""

from __future__ import annotations

import ast
import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from pg_automl.common.errors import TrainingFailed, UndefinedObject, shown
from pg_automl.hyperparameters.metrics import custom_function

Function = Callable[[Tensor, Tensor], Any]
_EPSILON = 1e-7
"""Keras's own, so that the losses agree with it."""
_TOP_K = 5
"""This is the default of Keras's `top_k_categorical_accuracy`."""


def _margin(y: Tensor, p: Tensor) -> Tensor:
    """Return the hinge loss. Keras reads a target of 0 as -1."""
    return (1 - y.where(y != 0, -1.0) * p).relu()


def _kld(y: Tensor, p: Tensor) -> Tensor:
    y = y.clamp(_EPSILON, 1)
    p = p.clamp(_EPSILON, 1)
    return (y * (y / p).log()).sum(-1)


def _binary_crossentropy(y: Tensor, p: Tensor) -> Tensor:
    p = p.clamp(_EPSILON, 1 - _EPSILON)
    return -y * p.log() - (1 - y) * (-p).log1p()


def _in_top_k(y: Tensor, p: Tensor) -> Tensor:
    of_true_class = p.gather(1, y.argmax(1)[:, None])
    return (p > of_true_class).sum(1) < _TOP_K


_KERAS: dict[str, Function] = {
    "mape": lambda y, p: 100 * (y - p).abs() / y.abs().clamp_min(_EPSILON),
    "msle": lambda y, p: (y.clamp_min(_EPSILON).log1p() - p.clamp_min(_EPSILON).log1p()).square(),
    "kld": _kld,
    "poisson": lambda y, p: p - y * (p + _EPSILON).log(),
    "log_cosh": lambda y, p: p - y + functional.softplus(2 * (y - p)) - math.log(2),
    "hinge": _margin,
    "squared_hinge": lambda y, p: _margin(y, p).square(),
    "categorical_hinge": lambda y, p: (((1 - y) * p).amax(-1) - (y * p).sum(-1) + 1).relu(),
    "binary_crossentropy": _binary_crossentropy,
    "binary_accuracy": lambda y, p: (p > 0.5) == y,
    "cosine_similarity": lambda y, p: functional.cosine_similarity(y, p, -1),
    "top_k_categorical_accuracy": _in_top_k,
}


class CustomFunctions:
    """The source text that a backend sent for one call. No plan or model ever holds any."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._defined: dict[str, Function] = {}

    @contextlib.contextmanager
    def available(self) -> Iterator[None]:
        """Offer custom functions for one task only, since a segment serves many callers."""
        token = _available.set(self)
        try:
            yield
        finally:
            _available.reset(token)

    def named(self, name: str) -> Function:
        if name not in self._sources:
            raise UndefinedObject(
                f"custom function {shown(name)} is in no object_table of this call"
            )
        if name not in self._defined:
            self._defined[name] = _define(name, self._sources[name])
        return self._defined[name]


_available: contextvars.ContextVar[CustomFunctions] = contextvars.ContextVar("custom functions")


def call(name: str, actual: Tensor, predicted: Tensor) -> Tensor:
    """Return a value for each row.

    The function may give one for each element, row, or the batch.
    """
    if not len(actual):
        return predicted.sum(-1)
    custom = custom_function(name)
    if custom is None:
        return _per_row(_KERAS[name](actual, predicted), predicted)
    try:
        function = _available.get(CustomFunctions({})).named(custom)
        return _per_row(function(actual, predicted), predicted)
    except UndefinedObject:
        raise
    except (Exception, SystemExit) as error:
        raise TrainingFailed(
            f"custom function {shown(custom)} raised {type(error).__name__}: {error}"
        ) from None


def _per_row(result: Any, predicted: Tensor) -> Tensor:
    values = torch.as_tensor(result).to(predicted)
    if values.dim() == 0:
        return values.expand(len(predicted))
    if len(values) != len(predicted):
        raise ValueError(f"its result has shape {list(values.shape)} for {len(predicted)} rows")
    return values.reshape(len(values), -1).mean(1)


def _define(name: str, source: str) -> Function:
    """Return the function of that name if the text defines one, and otherwise its last."""
    tree = ast.parse(source)
    defined = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    namespace: dict[str, Any] = {"torch": torch}
    exec(compile(tree, f"<custom function {name}>", "exec"), namespace)
    function: Function = namespace[name if name in defined else defined[-1]]
    return function
