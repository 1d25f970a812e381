"""What a parameter is: its type, its default, and whether a cohort's members may differ in it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pg_automl.common.errors import InvalidParameter, choose, shown

_BOOLEANS = {"true": True, "false": False, "on": True, "off": False}
_LARGEST_WHOLE = 2**31 - 1
"""The largest that PostgreSQL's `integer` holds."""


@dataclass(frozen=True)
class Parameter:
    kind: type
    """`int`, `float`, `bool` or `str`; or `list` or `dict` where one value is itself compound."""
    default: Any = None
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    per_member: bool = False
    """Members of one cohort may differ in it."""
    convert: Callable[[Any], Any] | None = None
    """Checks a value and returns its canonical form, in place of the rules for `kind`."""

    def check(self, name: str, value: Any) -> Any:
        """Return the canonical form of `value`. None means the default."""
        if value is None:
            return self.default
        if self.convert:
            return self.convert(value)
        if self.choices:
            return choose(name, value, self.choices)
        if self.kind in (int, float):
            return self._number(name, value)
        if self.kind is bool and str(value).lower() in _BOOLEANS:
            return _BOOLEANS[str(value).lower()]
        if self.kind is bool and value in (0, 1):
            return bool(value)
        if self.kind is list and isinstance(value, tuple):
            return list(value)
        if not isinstance(value, self.kind):
            wanted = {bool: "true or false", str: "a name"}.get(self.kind)
            wanted = wanted or f"a {self.kind.__name__}"
            raise InvalidParameter(f"{name} must be {wanted}, not {shown(value)}")
        return value

    def _number(self, name: str, value: Any) -> float:
        finite = type(value) in (int, float) and abs(value) < 1e300
        if not finite or (self.kind is int and value != math.floor(value)):
            wanted = "a whole number" if self.kind is int else "a number"
            raise InvalidParameter(f"{name} must be {wanted}, not {shown(value)}")
        high = _LARGEST_WHOLE if self.high is None and self.kind is int else self.high
        if self.low is not None and value < self.low:
            raise InvalidParameter(f"{name} must be at least {self.low}, not {shown(value)}")
        if high is not None and value > high:
            raise InvalidParameter(f"{name} must be at most {high}, not {shown(value)}")
        return int(value) if self.kind is int else float(value)


Registry = Mapping[str, Parameter]


def checked(what: str, values: Mapping[str, Any], registry: Registry) -> dict[str, Any]:
    """Return `values` with names and values in canonical form, in the order given."""
    named = {k if k in registry else choose(what, k, registry): v for k, v in values.items()}
    return {name: registry[name].check(name, value) for name, value in named.items()}


def with_defaults(what: str, values: Mapping[str, Any], registry: Registry) -> dict[str, Any]:
    defaults = {name: parameter.default for name, parameter in registry.items()}
    return defaults | checked(what, values, registry)
