"""Name the base type of a time column, which format 1 stored only as SQL spells it."""

from __future__ import annotations

from typing import Any

_ZONED = {"timestamp": "timestamptz", "time": "timetz"}
_TIME_TYPES = ("date", "timestamp", "time", "interval")


def name_time_types(stored: dict[str, Any], version: int) -> None:
    """Rewrite the layout of a card, a plan or a snapshot. A domain's base stays unknown."""
    if version > 1:
        return
    layout = stored["layout"]
    columns = [*layout.get("features", ()), *layout.get("targets", ())]
    if layout.get("readings"):
        columns.append(layout["readings"]["order"])
    for column in columns:
        spelt = column.get("type", "")  # such as "timestamp(3) with time zone"
        name = spelt.partition(" ")[0].partition("(")[0]
        if name in _TIME_TYPES:
            column["base"] = _ZONED[name] if "with time zone" in spelt else name
