"""Which boosted trees to try."""

from __future__ import annotations

from typing import Any

from pg_automl.common.schema import Schema
from pg_automl.models.trees.sizes import scored_outputs, smallest_leaf

_SCARCE_ROWS = 50
"""With fewer rows to a class, the best threshold is mostly luck, and a random one does as well."""
_LARGE_ROWS = 100_000
"""Beyond this a round is dear enough that fewer and longer steps pay."""


def portfolio(schema: Schema) -> list[dict[str, Any]]:
    """Return models that are unlike one another, since that is what an ensemble gains from."""
    leaves = _leaves(schema)
    smallest = max(smallest_leaf(schema), 2)
    least = min(max(schema.rows // 150, smallest), 20)
    few = _share(schema, 0.25)

    def model(rate: float, rounds: int, **keys: Any) -> dict[str, Any]:
        own = {"num_leaves": leaves, "min_data_in_leaf": least, "lambda_l2": 1.0}
        paced = {"learning_rate": round(min(rate * _pace(schema), 0.5), 3)}
        return _shared(schema, rounds) | paced | own | keys

    plain = model(0.07, 40, feature_fraction=_share(schema, 0.5), bagging_fraction=0.9)
    random = model(
        0.09,
        55,
        extra_trees=True,
        num_leaves=2 * leaves,
        min_data_in_leaf=smallest,
        feature_fraction=_share(schema, 0.6),
    )
    shallow = model(
        0.08,
        80,
        num_leaves=max(leaves // 3, 4),
        feature_fraction=few,
        min_data_in_leaf=max(least // 2, smallest),
        max_cat_to_onehot=8,
    )
    like_a_random_forest = model(
        0.03,
        50,
        num_leaves=3 * leaves,
        min_data_in_leaf=3,
        bagging_fraction=0.6,
        feature_fraction_bynode=few,
    )
    regularised = model(
        0.04,
        70,
        num_leaves=2 * leaves,
        min_data_in_leaf=2 * least,
        lambda_l2=10.0,
        feature_fraction=_share(schema, 0.35),
        bagging_fraction=0.8,
    )
    scarce = schema.classifies and schema.rows < _SCARCE_ROWS * schema.outputs
    first = [random, plain] if scarce else [plain, random]
    return [*first, shallow, like_a_random_forest, regularised]


def ranges(schema: Schema) -> list[dict[str, Any]]:
    leaves = _leaves(schema)
    pace = _pace(schema)
    smallest = smallest_leaf(schema)
    model = _shared(schema, 60) | {
        "learning_rate": [round(0.025 * pace, 3), round(min(0.15 * pace, 0.5), 3), "log"],
        "num_leaves": [max(leaves // 4, 3), 4 * leaves, "log"],
        "min_data_in_leaf": [smallest, min(max(schema.rows // 20, smallest + 2), 100), "log"],
        "feature_fraction": [min(_share(schema, 0.15), 0.6), 1.0, "log"],
        "bagging_fraction": [0.6, 1.0, "linear"],
        "lambda_l2": [0.01, 30.0, "log"],
        "extra_trees": [False, True],
        "max_cat_to_onehot": [0, 8] if schema.categories else 0,
    }
    return [model]


def _shared(schema: Schema, rounds: int) -> dict[str, Any]:
    pace = _pace(schema)
    return {
        "num_boost_round": max(round(rounds / pace / 5) * 5, 5),
        "early_stopping_rounds": 50 if pace < 2 else 20,
        # A row's prediction takes as long as the trees are deep.
        "max_depth": _leaves(schema).bit_length() + 3,
        "max_bin": 63 if schema.rows < 5000 else 255,
    }


def _leaves(schema: Schema) -> int:
    """12 for a thousand rows, and 95 for a million."""
    return int(min(max(round(1.5 * schema.rows**0.3), 4), 128))


def _pace(schema: Schema) -> float:
    """Where a round is dear, there are fewer, with longer steps."""
    many_outputs = min(max(scored_outputs(schema) / 4, 1) ** 0.5, 3)
    return float(max(many_outputs, 2 if schema.rows > _LARGE_ROWS else 1))


def _share(schema: Schema, share: float) -> float:
    """Return the share of the columns for one tree. It needs a few, to find how they interact."""
    columns = max(schema.numbers + len(schema.categories), 1)
    return round(min(max(share, 4 / columns), 1.0), 2)
