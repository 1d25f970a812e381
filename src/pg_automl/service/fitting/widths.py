"""Learning which rows a model errs most on, so that their intervals are wider."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import ndtri

from pg_automl.data.encoder import Encoder
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.inference.understanding.widths import (
    DEPTH,
    SEPARATE_OUTPUTS,
    ErrorForest,
    error_features,
    leaf_of,
    mean_of_trees,
)

_LEVEL = 0.9
"""The default level of an interval. Widths are made to suit it best."""
_PARTS = 5
"""Each tree learns from all parts of the held-out rows but two, which makes ten trees."""
_LEAF_ROWS = 12
"""A leaf's value must not be one row's error."""
_LEAST_GAIN = 12.0
"""A split's gain is chi-squared where it means nothing, and passes this once in 2,000 tries."""
MOST_COLUMNS = 500
"""Wider rows would slow the end of a fit, and their first columns are the plain ones."""
_MOST_CATEGORIES = 20
"""Only so many of a column's commonest categories can have widths of their own."""
_LEAST_SIZE = 0.1
"""Of the mean error. A leaf that happened to have no errors would promise certainty."""
_BIN_ROWS = 40
"""Four of so many rows lie above the level, which is the fewest that can place it."""
_MOST_BINS = 10
"""So a tenth of the rows can be calibrated apart from the rest."""
_LEAST_RATIO = 0.5
"""A bin that asks for narrower intervals is of rows that have nearly no error."""
_FEWEST_ROWS = 60
"""With fewer, hardly any split could pass."""

LIGHTGBM = {"num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}
_ONE_TREE = LIGHTGBM | {
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "min_data_in_leaf": _LEAF_ROWS,
    "min_gain_to_split": _LEAST_GAIN,
    "max_bin": 63,
    "use_missing": False,
}


class ErrorTrees(NamedTuple):
    """The first three tables of an `ErrorForest`."""

    columns: np.ndarray
    ranges: np.ndarray
    leaves: np.ndarray


def learn_intervals(
    encoder: Encoder,
    records: np.ndarray,
    predicted: np.ndarray,
    errors: np.ndarray,
    trees: ErrorTrees | None = None,
) -> tuple[Intervals, ErrorForest | None]:
    """Calibrate on held-out rows' (rows, outputs) predictions and absolute errors.

    The `trees` are grown from those too, unless they are given. Where none can tell the rows apart,
    a width goes by the prediction alone.
    """
    learnt = errors
    if errors.shape[1] > SEPARATE_OUTPUTS:
        known = np.ma.masked_invalid(errors)
        learnt = np.ma.filled((known / known.mean(0)).mean(1, keepdims=True), np.nan)
    rows = np.isfinite(learnt).sum(0).min()
    if rows < _FEWEST_ROWS:
        grown = None
    elif trees:
        features = error_features(encoder, Preprocessor(encoder), records, predicted)
        grown = trees, np.stack([mean_of_trees(features, *own) for own in zip(*trees, strict=True)])
    else:
        grown = grow_trees(encoder, records, predicted, learnt)
    if grown is None:
        return Intervals.learn(predicted, predicted + errors), None
    trees, means = grown
    bins = int(np.clip(rows // _BIN_ROWS, 1, _MOST_BINS))
    corrected = [_corrected(*pair, bins) for pair in zip(means, learnt.T, strict=True)]
    knots, ratios, sizes = map(np.stack, zip(*corrected, strict=True))
    forest = ErrorForest(*map(torch.from_numpy, (*trees, knots, ratios)))
    return Intervals.learn(np.zeros_like(errors), errors / sizes.T, most_bins=1), forest


def grow_trees(
    encoder: Encoder, records: np.ndarray, predicted: np.ndarray, errors: np.ndarray
) -> tuple[ErrorTrees, np.ndarray] | None:
    """Return a forest for each column of `errors`, and (forests, rows) of out-of-bag means.

    Return None if no tree has found anything.
    """
    features = error_features(encoder, Preprocessor(encoder), records, predicted)
    parts = _parts(records)
    categories = records["codes"].shape[1]
    forests = [_forest(features, categories, parts, own) for own in errors.T]
    columns, ranges, leaves, means = map(np.stack, zip(*forests, strict=True))
    return (
        (ErrorTrees(columns, ranges, leaves), means) if (leaves != leaves[:, :, :1]).any() else None
    )


def _corrected(means: np.ndarray, errors: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    """Make the level hold among the rows of each size: return knots, ratios, and each row's size.

    That is NaN where nearly all like rows had no error to speak of, as where the target is always
    zero. Any interval holds those, so in calibration they would hide the misses of the others.
    """
    known = np.flatnonzero(np.isfinite(errors))
    groups = np.array_split(known[np.argsort(means[known], kind="stable")], bins)
    knots = np.array([np.median(means[group]) for group in groups])
    ratios = np.array(
        [np.quantile((errors / means)[group], _LEVEL, method="weibull") for group in groups]
    )
    sizes = means * np.interp(means, knots, ratios.clip(_LEAST_RATIO))
    for group, ratio in zip(groups, ratios, strict=True):
        if ratio < _LEAST_RATIO <= ratios.max():
            sizes[group] = np.nan
    return knots, ratios.clip(_LEAST_RATIO), sizes


def _parts(records: np.ndarray) -> np.ndarray:
    """Divide rows as the folds do, which keep groups together; or else into runs of neighbours."""
    folds = records["fold"]
    if len(np.unique(folds)) >= _PARTS:
        return np.asarray(folds % _PARTS)
    return records["place"].argsort().argsort() * _PARTS // len(records)


def _forest(
    features: np.ndarray, categories: int, parts: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the three tables of one forest, and each row's mean of the trees without it.

    The trees split on the errors' normal scores, so that a few huge errors do not lead them. Those
    below the median count alike, since they do not move a high quantile.
    """
    import lightgbm  # takes a second to import
    from scipy.stats import rankdata

    known = np.isfinite(errors)
    least = _LEAST_SIZE * errors[known].mean() or 1.0
    scores = np.zeros(len(errors))
    scores[known] = ndtri(rankdata(errors[known]) / (known.sum() + 1)).clip(0)
    scores /= scores[known].std() or 1
    table, tests = _with_indicators(features, categories)
    everything = lightgbm.Dataset(table, scores, params=_ONE_TREE).construct()
    omitted = np.array([np.isin(parts, pair) for pair in itertools.combinations(range(_PARTS), 2)])
    bags = known & ~omitted

    columns = np.zeros((len(bags), 2**DEPTH - 1), np.int64)
    ranges = np.zeros((*columns.shape, 2))  # an empty range sends every row left
    for tree, bag in enumerate(bags):
        if bag.sum() >= 2 * _LEAF_ROWS:
            rows = everything.subset(np.flatnonzero(bag).tolist())
            (grown,) = lightgbm.train(_ONE_TREE, rows, 1).dump_model()["tree_info"]
            _copy_splits(grown["tree_structure"], 0, tests, columns[tree], ranges[tree])

    reached = leaf_of(features, columns, ranges)
    leaves = np.full((len(bags), 2**DEPTH), _size_of(errors[known], least))
    for tree, bag in enumerate(bags):
        found = np.unique(reached[tree, bag])
        for leaf in found if len(found) > 1 else ():
            leaves[tree, leaf] = _size_of(errors[bag & (reached[tree] == leaf)], least)
    means = np.average(np.take_along_axis(leaves, reached, 1), axis=0, weights=omitted)
    return columns, ranges, leaves, means


def _size_of(errors: np.ndarray, least: float) -> float:
    """Return a high quantile, or the mean where rare errors are huge, to two digits."""
    return float(f"{max(np.quantile(errors, _LEVEL), errors.mean(), least):.2g}")


def _with_indicators(
    features: np.ndarray, categories: int
) -> tuple[np.ndarray, list[tuple[int, int | None]]]:
    """Replace the first columns, which are codes, by an indicator for each common code.

    Also return each new column's old one, and the code that it indicates, if any.
    """
    tests: list[tuple[int, int | None]] = [
        (column, None) for column in range(categories, features.shape[1])[:MOST_COLUMNS]
    ]
    for column in range(categories):
        counts = np.bincount(features[:, column].astype(np.int64))
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        tests += [(column, int(code)) for code in common if counts[code] >= _LEAF_ROWS]
    tests = tests[: 2 * MOST_COLUMNS]
    table = [features[:, at] if code is None else features[:, at] == code for at, code in tests]
    return np.column_stack(table), tests


def _copy_splits(
    node: dict[str, Any],
    at: int,
    tests: list[tuple[int, int | None]],
    columns: np.ndarray,
    ranges: np.ndarray,
) -> None:
    """Write a node of LightGBM's, and all below it, into a complete tree."""
    if "split_feature" not in node:
        return
    columns[at], code = tests[node["split_feature"]]
    ranges[at] = (node["threshold"], np.inf) if code is None else (code - 0.5, code + 0.5)
    _copy_splits(node["left_child"], 2 * at + 1, tests, columns, ranges)
    _copy_splits(node["right_child"], 2 * at + 2, tests, columns, ranges)
