"""What a forest costs to grow, and so how many rows it learns from."""

from __future__ import annotations

from pg_automl.common.schema import Schema
from pg_automl.models.family import Params
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN
from pg_automl.models.trees.categories import MEAN_COLUMNS

_MOST_ROWS = 2_000_000
_MOST_CELLS = 60_000_000
"""Rows x columns. They are held twice as float32 until they are binned."""
_MOST_SCORES = 6_000_000
"""Rows x outputs: each has a score, a slope and a curvature, several times over."""
_MOST_ROUND_CELLS = 250_000_000
"""Rows x columns x outputs, which a round reads in about a second."""

_TREE_SECONDS, _ROW_SECONDS, _CELL_SECONDS, _BIN_SECONDS = 1e-4, 3e-8, 2e-9, 1e-8


def scored_outputs(schema: Schema) -> int:
    """Trees in a round. Of two classes, only the second has a score."""
    return 1 if schema.classifies and schema.outputs == 2 else schema.outputs


def smallest_leaf(schema: Schema) -> int:
    """Return the fewest rows in a leaf by default. A leaf of numbers stores its rows' mean."""
    return 1 if schema.classifies else FEWEST_ROWS_IN_A_MEAN


def encoded_columns(params: Params, schema: Schema) -> int:
    """The most columns that the categories take."""
    one_hot, means = params["max_cat_to_onehot"], 1 + min(scored_outputs(schema), MEAN_COLUMNS)
    return sum(1 if count < 3 else min(count, one_hot) + means for count in schema.categories)


def boosted_rows(params: Params, schema: Schema) -> int:
    columns, outputs = _columns(params, schema), scored_outputs(schema)
    cells = min(_MOST_CELLS, _MOST_ROUND_CELLS // outputs)
    return min(_MOST_ROWS, cells // columns, _MOST_SCORES // outputs)


def round_seconds(params: Params, schema: Schema) -> float:
    """A rough guess, from sizes alone."""
    rows = min(schema.rows, boosted_rows(params, schema))
    columns = _columns(params, schema) * params["feature_fraction"]
    leaves = min(params["num_leaves"], rows // params["min_data_in_leaf"] + 1)
    reading = rows * (_ROW_SECONDS + columns * _CELL_SECONDS * leaves.bit_length() / 5)
    splitting = leaves * columns * min(params["max_bin"], rows) * _BIN_SECONDS
    return float(scored_outputs(schema) * (_TREE_SECONDS + reading + splitting))


def _columns(params: Params, schema: Schema) -> int:
    return max(schema.numbers + encoded_columns(params, schema), 1)
