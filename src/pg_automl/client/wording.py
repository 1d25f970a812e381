"""Values as people read them, in a terminal or on a page."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pg_automl.common.headline import rounded


def brief(value: Any, digits: int = 4) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return rounded(value, digits)
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def printable(text: str) -> str:
    """Names and messages come from users, and must not steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def varying(configurations: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the parameters that do not have one value in all that set them."""
    values: dict[str, set[str]] = {}
    for configuration in configurations:
        for name, value in configuration.items():
            values.setdefault(name, set()).add(repr(value))
    return [name for name, found in values.items() if len(found) > 1]
