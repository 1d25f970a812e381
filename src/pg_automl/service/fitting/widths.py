"""Learning which rows a model errs most on, so that their intervals are wider."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from pg_automl.data.encoder import Encoder
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.understanding.features import spans
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.inference.understanding.widths import (
    DEPTH,
    SEPARATE_OUTPUTS,
    ErrorForest,
    ErrorGrowth,
    error_features,
    leaf_of,
)

_LEVEL = 0.9
"""The default level of an interval. Widths are made to suit it best."""
_PARTS = 5
"""Each tree learns from all parts of the held-out rows but two, which makes ten trees."""
_LEAF_ROWS = 12
"""A leaf's value must not be one row's error."""
_LEAST_GAIN = 12.0
"""A split's gain is chi-squared where it means nothing, and passes this once in 2,000 tries."""
_MOST_COLUMNS = 500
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

_ORIGINS = (0.4, 0.55, 0.7)
"""The shares of the rows, in time, that a trial of extrapolation learns from."""
_HORIZONS = (0.15, 0.4, 0.7)
"""The later rows are divided at these shares, by how much later they are. The first group is the
smallest, since most predictions are for rows that are only a little later."""
_FEWEST_DATED = 150
"""With fewer rows, a horizon would have under ten errors to compare."""
_MOST_DATES = 3
_MOST_TARGETS = 2
"""Each pair of a date and a target costs six small fits."""
_LAST_TIME = 1e11
"""In seconds, about the year 5000. A later date is a placeholder."""
_END_ROWS = 10
"""The end of the training rows is the mean of so many dates, and so is no row's own."""
_SURE = 3.0
"""Standard errors. The trials share rows, so this is about two of independent ones."""
_ROUNDS = 50
"""At this learning rate, boosting is then near its best."""

_LIGHTGBM = {"num_threads": 1, "verbosity": -1, "deterministic": True, "force_col_wise": True}
_ONE_TREE = _LIGHTGBM | {
    "max_depth": DEPTH,
    "num_leaves": 2**DEPTH,
    "min_data_in_leaf": _LEAF_ROWS,
    "min_gain_to_split": _LEAST_GAIN,
    "max_bin": 63,
    "use_missing": False,
}
_STAND_IN = _LIGHTGBM | {"learning_rate": 0.15, "min_data_in_leaf": 10, "max_bin": 127}


def learn_intervals(
    encoder: Encoder, records: np.ndarray, predicted: np.ndarray, errors: np.ndarray
) -> tuple[Intervals, ErrorForest | None]:
    """Learn from held-out rows' (rows, outputs) predictions and absolute errors.

    Where no forest can tell the rows apart, a width goes by the prediction alone.
    """
    learnt = errors
    if errors.shape[1] > SEPARATE_OUTPUTS:
        known = np.ma.masked_invalid(errors)
        learnt = np.ma.filled((known / known.mean(0)).mean(1, keepdims=True), np.nan)
    if np.isfinite(learnt).sum(0).min() >= _FEWEST_ROWS:
        features = error_features(encoder, Preprocessor(encoder), records, predicted)
        parts = _parts(records)
        categories = records["codes"].shape[1]
        forests = [_forest(features, categories, parts, own) for own in learnt.T]
        columns, ranges, leaves, means = map(np.stack, zip(*forests, strict=True))
        if (leaves != leaves[:, :, :1]).any():
            bins = int(np.clip(np.isfinite(learnt).sum(0).min() // _BIN_ROWS, 1, _MOST_BINS))
            corrected = [_corrected(*pair, bins) for pair in zip(means, learnt.T, strict=True)]
            knots, ratios, sizes = map(np.stack, zip(*corrected, strict=True))
            forest = ErrorForest(*map(torch.from_numpy, (columns, ranges, leaves, knots, ratios)))
            return Intervals.learn(np.zeros_like(errors), errors / sizes.T, most_bins=1), forest
    return Intervals.learn(predicted, predicted + errors), None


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
        (column, None) for column in range(categories, features.shape[1])[:_MOST_COLUMNS]
    ]
    for column in range(categories):
        counts = np.bincount(features[:, column].astype(np.int64))
        common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
        tests += [(column, int(code)) for code in common if counts[code] >= _LEAF_ROWS]
    tests = tests[: 2 * _MOST_COLUMNS]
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


def learn_growth(
    encoder: Encoder, records: np.ndarray, check: Callable[[], None]
) -> ErrorGrowth | None:
    """Measure, for each date among the features, how errors grow past the last training row.

    Rows that are held out at random lie among the training rows, and so cannot show that. Boosted
    trees stand in for the model: some learn from earlier rows only, and others from as many rows of
    all times. Both predict the same later rows, and the ratio of their errors is the growth.
    """
    dates = [span.start for item, span in spans(encoder, "scalars") if item.kind == "time"]
    if not dates or len(records) < _FEWEST_DATED:
        return None
    nothing = np.empty((len(records), 0))
    features = error_features(encoder, Preprocessor(encoder), records, nothing)[:, :_MOST_COLUMNS]
    categories = list(range(min(records["codes"].shape[1], _MOST_COLUMNS)))
    scored = np.isin(_parts(records), (1, 3))
    found = []
    for column, targets in itertools.product(
        dates[:_MOST_DATES], records["targets"].T[:_MOST_TARGETS]
    ):
        check()
        seconds = records["scalars"][:, column]
        known = (np.abs(seconds) < _LAST_TIME) & np.isfinite(targets)
        if known.sum() < _FEWEST_DATED:
            continue
        trials = _later_errors(
            features[known], categories, targets[known], seconds[known], scored[known]
        )
        if _is_worse(*trials[1:]):
            horizons, factors = _growth_by_horizon(*trials)
            found.append((column, _end_of(seconds[known]) + horizons, factors))
    if not found:
        return None
    return ErrorGrowth(*(torch.from_numpy(np.array(part)) for part in zip(*found, strict=True)))


def _later_errors(
    features: np.ndarray,
    categories: list[int],
    targets: np.ndarray,
    seconds: np.ndarray,
    scored: np.ndarray,
) -> np.ndarray:
    """Return (3, trials): how far past its origin a row is, and both stand-ins' errors on it."""
    import lightgbm  # takes a second to import

    targets = (targets - np.median(targets)) / (targets.std() or 1)  # LightGBM's are float32

    def errors(learnt: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        rows = lightgbm.Dataset(
            features[learnt], targets[learnt], categorical_feature=categories, params=_STAND_IN
        )
        trees = lightgbm.train(_STAND_IN, rows, _ROUNDS)
        return np.asarray(
            abs(targets[predicted] - trees.predict(features[predicted], num_threads=1))
        )

    random = np.random.default_rng(0)
    others = np.flatnonzero(~scored)
    trials = [np.empty((3, 0))]
    for origin in np.quantile(seconds, _ORIGINS, method="lower"):
        later = scored & (seconds > origin)
        earlier = np.flatnonzero(seconds <= origin)
        count = min(len(earlier), len(others))
        if later.any() and count > 1:
            ahead = errors(random.permutation(earlier)[:count], later)
            among = errors(random.permutation(others)[:count], later)
            trials.append(np.stack([seconds[later] - origin, ahead, among]))
    return np.hstack(trials)


def _is_worse(ahead: np.ndarray, among: np.ndarray) -> bool:
    """Return whether chance does not explain the larger errors, by a paired test."""
    gaps = ahead - among
    return len(gaps) >= 2 * _LEAF_ROWS and bool(
        gaps.mean() > _SURE * gaps.std() / np.sqrt(len(gaps))
    )


def _growth_by_horizon(
    horizons: np.ndarray, ahead: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return knots of seconds past the end, from 0, and a factor for each that never falls."""
    cuts = [int(share * len(horizons)) for share in _HORIZONS]
    groups = np.split(np.argsort(horizons, kind="stable"), cuts)
    knots = np.zeros(len(groups) + 1)
    factors = np.ones(len(groups) + 1)
    for at, group in enumerate(groups, start=1):
        # The last knot must lie past the others even where there are only a few dates.
        knots[at] = max(np.median(horizons[group]), knots[at - 1] + 1)
        least = _LEAST_SIZE * ahead[group].mean() or 1.0
        factors[at] = max(
            _size_of(ahead[group], least) / _size_of(among[group], least),
            float(np.linalg.norm(ahead[group]) / np.linalg.norm(among[group].clip(least))),
        )
    factors[0] = max(factors[1], 1)  # trees err at once, at the edge of what they have seen
    return knots, np.maximum.accumulate(factors)


def _end_of(seconds: np.ndarray) -> float:
    """Return about the latest time, leaving aside the last hundredth, which may be placeholders."""
    ordered = np.sort(seconds)
    stop = len(ordered) - len(ordered) // 100
    return float(ordered[stop - _END_ROWS : stop].mean())
