"""The values that Python programs hand over, recognised without importing their libraries."""

from __future__ import annotations

import datetime
import decimal
import math
from typing import Any, TypeAlias

Frame: TypeAlias = Any
"""A pandas or Polars DataFrame, or another table that speaks Arrow's stream protocol."""


def is_frame(value: Any) -> bool:
    kind = type(value)  # a frame answers for its columns' names, as if they were attributes
    return hasattr(kind, "columns") and (is_pandas(value) or hasattr(kind, "__arrow_c_stream__"))


def is_pandas(frame: Frame) -> bool:
    return hasattr(type(frame), "reset_index")


def plain(value: Any) -> Any:
    """Turn Python's, numpy's or pandas' values into what `to_json` would write for them."""
    if hasattr(value, "items"):
        return {name: plain(item) for name, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, decimal.Decimal):
        value = float(value)
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, float) and math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, bytes | memoryview):
        return f"\\x{value.hex()}"
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} seconds"
    return value if isinstance(value, str | int | float | None) else str(value)
