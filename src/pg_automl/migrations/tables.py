"""Bring the tables that earlier releases wrote up to the current format.

A table goes by its part in a fit, such as "_info", or is "serving". Whoever changes a table first
runs `alterations` on it. Whoever only reads one goes through `as_current`.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection
from typing import Any

_ADDED_IN_FORMAT_2 = {
    "_info": {"family": "text", "weight": "float8"},
    "_mst": {"family": "text"},
    "serving": {"source_table": "text", "objective": "text", "score": "float8"},
}


def alterations(part: str, columns: Collection[str], has_replica_identity: bool) -> list[str]:
    """Return the clauses of an ALTER TABLE for a table that has these columns."""
    clauses = [f"ADD {name} {kind}" for name, kind in _lacking(part, columns).items()]
    if not has_replica_identity:  # format 1 gave none to a table without a key
        clauses.append("REPLICA IDENTITY FULL")
    return clauses


def as_current(part: str, table: str, columns: Collection[str]) -> str:
    """Return a subquery of the table's rows, with NULL in the columns that it lacks."""
    added = "".join(f", NULL::{kind} AS {name}" for name, kind in _lacking(part, columns).items())
    return f"(SELECT *{added} FROM {table})"


def migrate_chunk(header: dict[str, Any], content: Any, version: int) -> None:
    """Rewrite the header of a snapshot's chunk in place. Format 1 had no checksum."""
    if version == 1 and isinstance(content, bytes):
        header["checksum"] = zlib.crc32(content)


def _lacking(part: str, columns: Collection[str]) -> dict[str, str]:
    added = _ADDED_IN_FORMAT_2.get(part, {})
    return {name: kind for name, kind in added.items() if name not in columns}
