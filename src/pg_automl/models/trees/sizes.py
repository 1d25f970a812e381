"""What a forest costs to grow, and so how many rows it learns from."""

from __future__ import annotations

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.models.family import Params
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN
from pg_automl.models.trees.categories import MEAN_COLUMNS

_MOST_ROWS = 2_000_000
"""One thread grows the trees, and a larger sample would gain little for its time."""
_MOST_CELLS = 60_000_000
"""Rows x columns. They are held twice as float32 until they are binned."""
_MOST_SCORES = 6_000_000
"""Rows x outputs: each has a score, a slope and a curvature, several times over."""
_MOST_ROUND_CELLS = 250_000_000
"""Rows x columns x outputs, which a round reads in about a second."""

_TREE_SECONDS = 1e-4
"""What LightGBM takes for any tree. With the next three it only sizes a round's work."""
_ROW_SECONDS = 3e-8
"""For a row's derivatives."""
_CELL_SECONDS = 2e-9
"""For adding one value to a histogram."""
_BIN_SECONDS = 1e-8
"""For trying one threshold."""

_MOST_COLUMNS = 10_000
"""Each split looks at a share of all columns, so a wider table suits a network better."""


def scored_outputs(schema: Schema) -> int:
    """Return the number of trees in a round. Of two classes, only the second has a score."""
    return 1 if schema.classifies and schema.outputs == 2 else schema.outputs


def smallest_leaf(schema: Schema) -> int:
    """Return the fewest rows in a leaf by default. A leaf of numbers stores its rows' mean."""
    return 1 if schema.classifies else FEWEST_ROWS_IN_A_MEAN


def encoded_columns(params: Params, schema: Schema) -> int:
    """Return the most columns that the categories take."""
    one_hot = params["max_cat_to_onehot"]
    means = 1 + min(scored_outputs(schema), MEAN_COLUMNS)
    return sum(1 if count < 3 else min(count, one_hot) + means for count in schema.categories)


def boosted_rows(params: Params, schema: Schema) -> int:
    columns = _columns(params, schema)
    outputs = scored_outputs(schema)
    cells = min(_MOST_CELLS, _MOST_ROUND_CELLS // outputs)
    return min(_MOST_ROWS, cells // columns, _MOST_SCORES // outputs)


def round_seconds(params: Params, schema: Schema) -> float:
    """Guess a round's time from sizes alone."""
    rows = min(schema.rows, boosted_rows(params, schema))
    columns = _columns(params, schema) * params["feature_fraction"]
    leaves = min(params["num_leaves"], rows // params["min_data_in_leaf"] + 1)
    reading = rows * (_ROW_SECONDS + columns * _CELL_SECONDS * leaves.bit_length() / 5)
    splitting = leaves * columns * min(params["max_bin"], rows) * _BIN_SECONDS
    return float(scored_outputs(schema) * (_TREE_SECONDS + reading + splitting))


def _columns(params: Params, schema: Schema) -> int:
    return max(schema.numbers + encoded_columns(params, schema), 1)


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
