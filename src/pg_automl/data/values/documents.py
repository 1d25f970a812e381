"""The values in a JSON document."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pg_automl.common.layout import TEXT_CHARACTERS
from pg_automl.data.values.scalars import is_null

KeyPath = tuple[str, ...]
"""The keys that lead to a value. There are none for a document that is no object."""
_DEEPEST = 4


def parsed(document: Any) -> Any:
    """Text that spells an object or an array is taken for it. Other text is a JSON string."""
    if isinstance(document, str) and document.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(document)
    return document


def leaves(document: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Its scalars and arrays, but for nulls."""
    if not isinstance(document, dict):
        if document is not None:
            yield path, document
    elif len(path) < _DEEPEST:
        for key, value in document.items():
            yield from leaves(value, (*path, key))


def value_at(document: Any, path: KeyPath, many: bool) -> Any:
    """A scalar as text, since JSON is often careless of types; with `many`, an array too.

    Anything else is NULL.
    """
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    if isinstance(document, list | tuple):
        return document if many else None
    return scalar_text(document)


def scalar_text(value: Any) -> str | None:
    """One spelling for each number, since jsonb and json keep 1.0 and 1e0 differently."""
    if isinstance(value, str):
        return value[:TEXT_CHARACTERS]
    if isinstance(value, Mapping) or is_null(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
