"""What no family of trees can take."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema

_MOST_COLUMNS = 10_000
"""Each split looks at a share of all columns, so a wider table suits a network better."""


def check_width(family: str, schema: Schema, most_outputs: int) -> None:
    """Refuse too many columns or outputs, and the array targets of a packed table."""
    if any(head.kind == "array" for head in schema.heads):
        raise InvalidParameter(f"family {family} cannot read a packed table", "Give its source.")
    outputs = "classes" if schema.classifies else "targets"
    columns = schema.numbers + len(schema.categories)
    for what, count, most in (
        (outputs, schema.outputs, most_outputs),
        ("columns", columns, _MOST_COLUMNS),
    ):
        if count > most:
            raise InvalidParameter(
                f"family {family} takes at most {most:,} {what}, and there are {count:,}",
                "Use a family of networks.",
            )
