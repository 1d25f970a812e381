"""Dataclasses to JSON and back.

What we read may come from a table that its owner has edited, so `load` checks every type.
A field that the JSON lacks takes its default, which is how stored formats grow.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from pg_automl.common.errors import Corrupt, shown

T = TypeVar("T")
_SCALARS = frozenset([bool, int, float, str, type(None)])


def dump(value: Any, buffers: list[bytes] | None = None) -> Any:
    """`value` with its dataclasses as dicts and its tuples as lists.

    Any bytes are moved to `buffers`, and leave their index behind.
    """
    if isinstance(value, (str, int, float)) or value is None:
        return value
    if isinstance(value, (list, tuple)):
        return list(value) if only_scalars(value) else [dump(item, buffers) for item in value]
    if isinstance(value, dict):
        return {key: dump(item, buffers) for key, item in value.items()}
    if isinstance(value, bytes) and buffers is not None:
        buffers.append(value)
        return len(buffers) - 1
    kind: Any = type(value)
    return {name: dump(getattr(value, name), buffers) for name, _ in _fields(kind)}


def only_scalars(values: Sequence[Any]) -> bool:
    """Return whether a list needs no walking. Most long ones are of numbers."""
    return _SCALARS.issuperset(map(type, values))


def load(kind: type[T], value: Any, buffers: Sequence[bytes] = ()) -> T:
    """Return the `kind` that `dump` turned into `value`."""
    return typing.cast(T, _load(kind, value, getattr(kind, "__name__", "value"), buffers))


def parse(what: str, text: Any) -> Any:
    """Return the JSON in a column; None for NULL."""
    try:
        return None if text is None else json.loads(text)
    except (ValueError, TypeError, RecursionError) as error:
        raise Corrupt(f"{what} is damaged", detail=str(error)[:200]) from None


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any]]:
    """Return each field's name and type."""
    hints = typing.get_type_hints(kind)
    return [(field.name, hints[field.name]) for field in dataclasses.fields(kind)]


@functools.cache
def _generic(kind: Any) -> tuple[Any, tuple[Any, ...]]:
    return typing.get_origin(kind), typing.get_args(kind)


def _load(kind: Any, value: Any, where: str, buffers: Sequence[bytes]) -> Any:
    if kind is Any or type(value) is kind:
        return value
    if kind is float and type(value) is int:
        return float(value)
    if kind is bytes and type(value) is int and 0 <= value < len(buffers):
        return buffers[value]
    origin, arguments = _generic(kind)
    if origin in (typing.Union, types.UnionType):  # `X | None`, or of plain types
        return value if type(value) in arguments else _load(arguments[0], value, where, buffers)
    if origin is typing.Literal and value in arguments:
        return value
    if origin in (list, tuple) and isinstance(value, list):
        return origin(_load(arguments[0], item, where, buffers) for item in value)
    if origin is dict and isinstance(value, dict):
        if arguments[1] is Any:
            return dict(value)
        return {key: _load(arguments[1], item, where, buffers) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        fields = {
            name: _load(field_type, value[name], f"{where}.{name}", buffers)
            for name, field_type in _fields(kind)
            if name in value
        }
        try:
            return kind(**fields)
        except TypeError as error:
            raise Corrupt(f"{where} is incomplete: {error}") from None
    raise Corrupt(f"{where} cannot be {shown(value)}")
