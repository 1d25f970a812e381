"""A value of any type as a number or a time, where its meaning is plain."""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np

from pg_automl.common.errors import WrongType, shown
from pg_automl.data.values.parsing import number_readings, parse_boolean, parse_number

Moment = datetime.date | datetime.time | datetime.timedelta


def is_null(value: Any) -> bool:
    """pandas has NaN, NaT and NA for NULL, and NA is neither true nor false."""
    try:
        return value is None or (not isinstance(value, np.ndarray) and bool(value != value))
    except TypeError:
        return True


def as_number(name: str, value: Any, decimal: str | None = None) -> float:
    """Return NaN for NULL or a blank, and an infinity for a number too large for a float.

    `decimal` is the mark of the column in training, if that was text.
    """
    if isinstance(value, str):
        return _typed_number(name, value, decimal)
    if is_null(value):
        return math.nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        raise _no_number(name, value)
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        raise _no_number(name, value) from None


def _typed_number(name: str, text: str, decimal: str | None) -> float:
    number = parse_number(text, decimal or ".")
    if number is not None and (decimal or "," not in text):
        return number
    return only_reading(name, text)


def only_reading(name: str, text: str) -> float:
    """Return the number that the text spells under either decimal mark, unless they differ."""
    readings = sorted(set(number_readings(text).values()), key=abs)
    if len(readings) > 1:
        raise _no_number(name, text, f"It could be {readings[0]:g} or {readings[1]:g}.")
    if not readings:
        raise _no_number(name, text)
    return readings[0]


def _no_number(name: str, value: Any, detail: str | None = None) -> WrongType:
    hint = "Give a plain number, or NULL for a value that is not known."
    return WrongType(f'"{name}" must be a number, not {shown(value)}', hint, detail)


def as_truth(name: str, value: Any) -> float:
    truth = parse_boolean(value) if isinstance(value, str) else None
    return as_number(name, value if truth is None else truth)


def epoch(value: Moment) -> float:
    """As PostgreSQL's `date_part('epoch', ...)`, which reads a time with no zone as UTC."""
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date(1970, 1, 1), value)
    elif not isinstance(value, datetime.datetime):
        value = datetime.datetime.combine(value, datetime.time())
    return (value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp()
