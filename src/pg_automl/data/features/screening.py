"""Choosing, of many candidate features, the few that help a quick model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from pg_automl.data.lessons import Segments
from pg_automl.data.probe import rough_numbers
from pg_automl.data.spool import Spool
from pg_automl.data.values.outcomes import Outcomes

_MOST_KEPT = 60
_FEWEST_KEPT = 5
_GAIN_SHARE = 0.95
"""Of what the candidates gain in all. Those that add the rest are not worth computing."""
_MOST_OUTCOMES = 4
"""Classes or targets that have a say. Each costs a model."""
_SHUFFLED_SHARE = 0.2
"""So many of the candidates are shuffled and added, to show how much gain is mere chance."""
_CHANCE_QUANTILE = 0.9
_ROUNDS = 150
_TREES = {
    "learning_rate": 0.06,
    "num_leaves": 12,
    "feature_fraction": 0.2,
    "bagging_fraction": 0.7,
    "bagging_freq": 1,
    "max_bin": 31,
    "min_data_in_bin": 1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
"""Each tree sees few of the features, so that the second best of a kind gets its turn."""
_LEAF_SHARE = 0.01
"""Of the rows. A smaller leaf would reward a feature for singling out a few entities."""


def helpful_features(
    spool: Spool, candidates: Collection[str], outcomes: Outcomes, segments: Segments, seed: int
) -> list[str]:
    """Return those of the spool's features that are `candidates`, and add to what the rest say."""
    rows = outcomes.rows
    columns = spool.features
    names = [name for name in columns if name in candidates]
    tried = np.column_stack([rough_numbers(columns[name], rows) for name in names])
    distinct = _first_of_equals(tried)
    random = np.random.default_rng(seed)
    shuffled = tried[:, random.choice(distinct, int(_SHUFFLED_SHARE * len(distinct)) + 1)]
    own = [
        rough_numbers(column, rows) for name, column in columns.items() if name not in candidates
    ]
    features = np.column_stack([tried[:, distinct], random.permutation(shuffled), *own])
    targets = outcomes.values(np.arange(len(rows))).T[:_MOST_OUTCOMES]

    def save(path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, features=features, targets=targets, weights=outcomes.weights)

    lessons = [functools.partial(_gains, target, seed) for target in range(len(targets))]
    shares = np.mean(segments.learn(save, lessons), axis=0)
    gains = shares[: len(distinct)]
    chance = np.quantile(shares[len(distinct) :][: shuffled.shape[1]], _CHANCE_QUANTILE)
    order = np.argsort(-gains, kind="stable")
    enough = np.searchsorted(np.cumsum(gains[order]), _GAIN_SHARE * gains.sum()) + 1
    count = max(min(enough, (gains > chance).sum(), _MOST_KEPT), _FEWEST_KEPT)
    return [names[distinct[place]] for place in np.sort(order[:count])]


def _first_of_equals(features: np.ndarray) -> list[int]:
    """Return the places of the columns that differ from every earlier one."""
    firsts: dict[bytes, int] = {}
    for place, column in enumerate(features.T):
        firsts.setdefault(column.tobytes(), place)
    return list(firsts.values())


def _gains(target: int, seed: int, path: Path, check: Callable[[], object]) -> np.ndarray:
    """Return each feature's share of what boosted trees gain."""
    import lightgbm  # only on a segment, since it takes a second

    with np.load(path) as saved:
        features = saved["features"]
        values = saved["targets"][target]
        weights = saved["weights"]
    params = _TREES | {"min_data_in_leaf": int(_LEAF_SHARE * len(values)) + 2, "seed": seed % 2**31}
    data = lightgbm.Dataset(features, values, weight=weights, params=params)
    trees = lightgbm.train(params, data, _ROUNDS, callbacks=[lambda _: check()])
    gains: np.ndarray = trees.feature_importance("gain")
    return gains / (gains.sum() or 1)
