"""The values in a JSON document."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pg_automl.common.errors import WrongType, shown
from pg_automl.common.layout import TEXT_CHARACTERS
from pg_automl.data.values.scalars import is_null

KeyPath = tuple[str, ...]
"""The keys that lead to a value. There are none for a document that is no object."""
_DEEPEST = 32
"""Far deeper than records nest. It keeps a hostile document from exhausting the stack."""


def read_json(text: str | bytes) -> Any:
    """Parse JSON, in which jsonb spells 1e400 as a whole number with all its digits."""
    return json.loads(text, parse_int=_whole_number)


def _whole_number(digits: str) -> int | float:
    return int(digits) if len(digits) <= sys.float_info.max_10_exp else float(digits)


def parsed(name: str, document: Any) -> Any:
    """Text that spells an object or an array is taken for it. Other text is a JSON string."""
    if not isinstance(document, str) or not document.lstrip().startswith(("{", "[")):
        return document
    try:
        return read_json(document)
    except (ValueError, RecursionError):
        if document.lstrip().startswith("["):  # a string such as '[deleted]'
            return document
        raise WrongType(f'feature "{name}" must be JSON, not {shown(document)}') from None


def leaves(document: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield its scalars and arrays, but for nulls."""
    if not isinstance(document, dict):
        if document is not None:
            yield path, document
    elif len(path) < _DEEPEST:
        for key, value in document.items():
            yield from leaves(value, (*path, key))


def value_at(document: Any, path: KeyPath, many: bool) -> Any:
    """Return a scalar as text, since JSON is often careless of types; with `many`, an array too.

    An object is NULL, as its keys have paths of their own.
    """
    for key in path:
        document = document.get(key) if isinstance(document, Mapping) else None
    if isinstance(document, list | tuple | np.ndarray):
        if many:
            return _flattened(document)
        if len(document) > 1:  # it may be a category, and a number's kind will refuse it
            return scalar_text(json.dumps(list(document), default=str))
        document = document[0] if len(document) else None
    text = scalar_text(document)
    # A JSON number has no thousands separator, so 1.125 must not look as if it might.
    if text and not many and not isinstance(document, str) and text[-4:-3] == ".":
        return text + "0" if text[-3:].isdigit() else text
    return text


def _flattened(array: Any) -> list[Any]:
    """Return the elements of nested arrays in their order, so that a matrix is a vector."""
    elements = []
    waiting = [array]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list | tuple | np.ndarray):
            waiting.extend(reversed(value))
        else:
            elements.append(value)
    return elements


def scalar_text(value: Any) -> str | None:
    """One spelling for each number, since jsonb and json keep 1.0 and 1e0 differently."""
    if isinstance(value, str):
        return value[:TEXT_CHARACTERS]
    if isinstance(value, Mapping) or is_null(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
