"""The `options` argument of the functions that a view can depend on."""

from __future__ import annotations

import json
from typing import Any

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.hyperparameters.parameters import Parameter, Registry, with_defaults

_DEFAULT_LEVEL = 0.9
"""An interval holds this share of true values, unless the call gives a level."""


def _class_name(value: Any) -> str:
    """`true` and `1` name the classes "true" and "1"."""
    return value if isinstance(value, str) else json.dumps(value)


THRESHOLD = {
    "threshold": Parameter(float, low=0, high=1),
    "class": Parameter(str, convert=_class_name),
}


def read_options(options: Any, known: Registry) -> dict[str, Any]:
    if not isinstance(options, dict | None):
        raise InvalidParameter(f"options must be a JSON object, not {shown(options)}")
    return with_defaults("option", options or {}, known)


def checked_level(level: Any) -> float:
    """Check the level of an interval. NaN and the infinities reach a handler as text."""
    if level is None:
        return _DEFAULT_LEVEL
    if isinstance(level, str) or not 0 < level < 1:
        raise InvalidParameter(
            f"level must be between 0 and 1, not {shown(level)}", "For 90%, pass 0.9."
        )
    return float(level)
