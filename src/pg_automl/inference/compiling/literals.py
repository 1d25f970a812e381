"""Values as SQL. A model is anyone's bytes, so all that it holds enters a function through here.

Each literal means the same under any `standard_conforming_strings` and `array_nulls`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common.errors import Corrupt, shown

_SURROGATES = range(0xD800, 0xE000)


def text(value: str) -> str:
    escaped = "".join(map(_escaped, value))
    return f"E'{escaped}'" if "\\" in escaped else f"'{escaped}'"


def texts(values: Iterable[str]) -> str:
    return array(map(text, values), "text")


def number(value: float, kind: str = "float8") -> str:
    return f"'{float(value)!r}'::{kind}"


def numbers(values: ArrayLike) -> str:
    """Return a float8 array of any dimensions."""
    return f"'{_braced(np.asarray(values, np.float64))}'::float8[]"


def rounded_numbers(values: ArrayLike) -> str:
    """Return a float8 array with float32's digits, which is half as long."""
    return numbers(np.asarray(values, np.float32).astype(str).astype(np.float64))


def integers(values: ArrayLike, kind: str = "int4") -> str:
    return f"'{_braced(np.asarray(values, np.int64))}'::{kind}[]"


def booleans(values: Iterable[Any]) -> str:
    return array(("true" if value else "false" for value in values), "bool")


def mapping(values: Mapping[str, Any]) -> str:
    """Return a jsonb object, in which a key is found by bisection and under no collation."""
    if any("\0" in key for key in values):
        raise _impossible("\0")
    return f"{text(json.dumps(values, ensure_ascii=False, separators=(',', ':')))}::jsonb"


def array(elements: Iterable[str], kind: str) -> str:
    """Return an array of SQL expressions."""
    return f"ARRAY[{', '.join(elements)}]::{kind}[]"


def float_of(numeric: str) -> str:
    """Return SQL for a numeric as a float8. A plain cast fails on 1e400 and on 1e-400."""
    return (
        f"CASE WHEN abs({numeric}) > 1e308 THEN sign({numeric})::float8 * 'Infinity'"
        f" WHEN abs({numeric}) < 1e-307 THEN 0 ELSE {numeric}::float8 END"
    )


def _escaped(character: str) -> str:
    if character in "'\\":
        return character * 2
    if character.isprintable():
        return character
    code = ord(character)
    if code == 0 or code in _SURROGATES:
        raise _impossible(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def _impossible(character: str) -> Corrupt:
    return Corrupt(f"this model has {shown(character)} in a text, which no table can hold")


def _braced(values: np.ndarray) -> str:
    parts = map(_braced, values) if values.ndim > 1 else map(repr, values.tolist())
    return f"{{{','.join(parts)}}}"
