"""A block of boosting rounds by LightGBM."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np

from pg_automl.models.trees.tensors import Trees
from pg_automl.training.trees.objectives import Objective

_REPEATABLE = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1}
_BINNED_ROWS = 50_000
"""Enough to place a few hundred thresholds in each column."""
_FIELDS = ("num_leaves", "left_child", "right_child", "split_feature", "threshold", "leaf_value")


def binned(features: np.ndarray, max_bin: int) -> lightgbm.Dataset:
    """Missing values were imputed and flagged when the rows were encoded."""
    params = {
        "max_bin": max_bin,
        "bin_construct_sample_cnt": _BINNED_ROWS,
        "data_random_seed": 0,
        "min_data_in_bin": 1,
        "use_missing": False,
        "feature_pre_filter": False,
    }
    return lightgbm.Dataset(features, params=params | _REPEATABLE).construct()


class Block:
    """Trees that carry on from `scores`, which are (outputs, rows).

    Each block is a new booster with a seed of its own, so the scores are all that it needs from
    earlier ones. LightGBM is told only the derivatives, so one booster serves several targets.
    """

    def __init__(
        self,
        table: lightgbm.Dataset,
        objective: Objective,
        scores: np.ndarray,
        params: Mapping[str, Any],
        seed: int,
    ) -> None:
        self._objective = objective
        self._start = scores
        own = {"objective": "custom", "metric": "none", "num_class": len(scores), "bagging_freq": 1}
        self._booster = lightgbm.Booster(
            {**params, **own, **_REPEATABLE, "seed": seed % 2**31}, table
        )

    def boost(self) -> None:
        """Grow one round: a tree for each output."""

        def derivatives(added: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            slopes, curvatures = self._objective.derivatives(self._plus(added))
            return slopes.ravel(), curvatures.ravel()

        self._booster.update(fobj=derivatives)

    def scores(self) -> np.ndarray:
        """Return the training rows' scores, which LightGBM shows only to a metric."""
        found = []

        def look(added: np.ndarray, _: Any) -> list[Any]:
            found.append(self._plus(added))
            return []

        self._booster.eval_train(look)
        return found[0]

    def added(self, features: np.ndarray) -> np.ndarray:
        """Return what it adds to other rows' scores."""
        added = np.asarray(self._booster.predict(features, raw_score=True, num_threads=1))
        return added.reshape(len(features), -1).T.astype(np.float32)

    def trees(self) -> Trees:
        return trees_of(self._booster)

    def _plus(self, added: np.ndarray) -> np.ndarray:
        return self._start + added.T.astype(np.float32)


def trees_of(booster: lightgbm.Booster) -> Trees:
    """Read from its text, which is several times quicker to have than its JSON."""
    text = booster.model_to_string()
    outputs = booster.num_model_per_iteration()
    sizes, left, right, features, thresholds, leaves = (
        np.array(" ".join(re.findall(f"\n{name}=(.*)", text)).split(), float) for name in _FIELDS
    )
    groups = np.arange(len(sizes)) % outputs
    counts = sizes.astype(np.int64) - 1
    pairs = np.column_stack([left, right]).astype(np.int64)
    return Trees.of(groups, counts, pairs, features, thresholds, leaves[:, None])
