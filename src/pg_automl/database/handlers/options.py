"""The `options` argument of the functions that a view can depend on."""

from __future__ import annotations

import json
import math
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


def checked_within(within: Any) -> float:
    """Check the time of a risk. NaN and the infinities may reach a handler as text."""
    if within is None or isinstance(within, str) or not 0 < within < math.inf:
        raise InvalidParameter(
            f"within must be above zero, not {shown(within)}", "It is in the target's units."
        )
    return float(within)


def checked_level(level: Any) -> float:
    """Check the level of an interval. NaN and the infinities reach a handler as text."""
    if level is None:
        return _DEFAULT_LEVEL
    if isinstance(level, str) or not 0 < level < 1:
        raise InvalidParameter(
            f"level must be between 0 and 1, not {shown(level)}", "For 90%, pass 0.9."
        )
    return float(level)
