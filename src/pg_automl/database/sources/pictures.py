"""Telling PNG and JPEG files from other bytes in SQL, so that the others need not travel."""

from __future__ import annotations

from pg_automl.common.layout import PICTURE_SIGNATURES
from pg_automl.common.limits import MAX_IMAGE_BYTES
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Attribute, Relation

_SAMPLE_ROWS = 1000
"""If none of this many values is a picture, the column holds something else."""
_SHOWN_BYTES = 12
"""Of what is no picture, this much travels, for a message to show how it starts."""


def holds_other_bytes(db: Database, table: Relation, attribute: Attribute) -> bool:
    """Whether it is a bytea whose first values include no picture."""
    if attribute.base != "bytea":
        return False
    value = f"t.{quote(attribute.name)}::bytea"
    filled = f"SELECT {value} AS v FROM {table.table} t WHERE pg_catalog.octet_length({value}) > 0"
    return not db.query(
        f"SELECT FROM ({filled} LIMIT {_SAMPLE_ROWS}) s WHERE {_is_picture('v')} LIMIT 1"
    )


def travelling(value: str) -> str:
    """SQL for a bytea; or, of what is no picture or too large a one, for enough to show that."""
    length = f"CASE WHEN {_is_picture(value)} THEN {MAX_IMAGE_BYTES + 1} ELSE {_SHOWN_BYTES} END"
    return f"COALESCE(pg_catalog.substr({value}, 1, {length}), ''::bytea)"


def _is_picture(value: str) -> str:
    return " OR ".join(
        f"pg_catalog.substr({value}, 1, {len(start)}) = pg_catalog.decode('{start.hex()}', 'hex')"
        for start in PICTURE_SIGNATURES
    )
