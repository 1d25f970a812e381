"""What no family of trees can do."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.models.checks import require_targets

_MOST_COLUMNS = 10_000


def check_data(family: str, schema: Schema, most_outputs: int) -> None:
    require_targets(family, schema)
    if schema.image:
        raise InvalidParameter(f"family {family} cannot read an image", "Use family cnn.")
    if schema.tensors or any(head.kind == "array" for head in schema.heads):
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
