"""A value of any type as a number or a time, where its meaning is plain."""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np

from pg_automl.common.errors import WrongType, shown
from pg_automl.data.values.parsing import parse_boolean, parse_plain_number

Moment = datetime.date | datetime.time | datetime.timedelta


def is_null(value: Any) -> bool:
    """pandas has NaN, NaT and NA for NULL, and NA is neither true nor false."""
    try:
        return value is None or (not isinstance(value, np.ndarray) and bool(value != value))
    except TypeError:
        return True


def as_number(name: str, value: Any) -> float:
    """Return NaN for NULL or a blank, and an infinity for a number too large for a float."""
    number = None
    if isinstance(value, str):
        number = parse_plain_number(value)
    elif is_null(value):
        return math.nan
    elif not isinstance(value, np.datetime64 | np.timedelta64):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf if value > 0 else -math.inf
        except (TypeError, ValueError):
            number = None
    if number is None:
        hint = "Its comma could be a decimal mark or separate thousands."
        raise WrongType(
            f'"{name}" must be a number, not {shown(value)}',
            hint if isinstance(value, str) and "," in value else None,
        )
    return number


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
