"""One randomised tree by scikit-learn."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
import sklearn
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from pg_automl.common.limits import MAX_FOREST_VALUES
from pg_automl.common.schema import Schema
from pg_automl.models.family import Params
from pg_automl.models.trees.sizes import smallest_leaf
from pg_automl.models.trees.tensors import Trees
from pg_automl.training.trees.rows import TreeRows

_LEAST_TREES = 64
"""So many must fit in a forest, whatever the rows."""


def random_trees(
    rows: TreeRows, schema: Schema, params: Params, seed: int
) -> Generator[None, None, Trees]:
    """Return a tree for all outputs. If some targets are missing, one for each instead."""
    targets = rows.labels.values
    weights = rows.labels.weights.astype(np.float64)
    classes = schema.classifies
    missing = np.isnan(targets)
    groups = np.arange(len(targets)).reshape((-1, 1) if missing.any() else (1, -1))
    leaves = max(MAX_FOREST_VALUES // (_LEAST_TREES * len(groups) * (6 + schema.outputs)), 2)
    kind = DecisionTreeClassifier if classes else DecisionTreeRegressor
    trees = [Trees.none(schema.outputs)]
    for columns in groups:
        counted = weights * ~missing[columns[0]]
        if not counted.any():
            continue
        estimator = kind(
            criterion="entropy" if classes else "squared_error",
            splitter="random",
            max_depth=params["max_depth"],
            max_features=params["max_features"],
            max_leaf_nodes=leaves if leaves < len(weights) else None,
            min_samples_leaf=params["min_samples_leaf"] or smallest_leaf(schema),
            random_state=np.random.RandomState(np.random.PCG64([seed, columns[0]])),
        )
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            estimator.fit(rows.features, np.nan_to_num(targets[columns].T), counted, False)
        outputs = estimator.classes_.astype(np.intp) if classes else columns
        trees.append(tree_of(estimator, outputs, schema.outputs))
        yield
    return Trees.join(trees)


def tree_of(estimator: Any, outputs: np.ndarray, width: int) -> Trees:
    """`outputs` are the places, in a leaf of `width`, of the estimator's classes or targets."""
    tree = estimator.tree_
    is_split = tree.children_left >= 0
    places = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    pairs = places[np.column_stack([tree.children_left, tree.children_right])[is_split]]
    leaves = np.zeros((len(pairs) + 1, width))
    leaves[:, outputs] = tree.value[~is_split].reshape(len(leaves), -1)
    return Trees.one(pairs, tree.feature[is_split], tree.threshold[is_split], leaves)
