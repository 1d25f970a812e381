"""What held-out rows cannot show of a model's errors, as quick boosted trees show it in its place.

Rows held out at random lie among the training rows, so they do not show how errors grow past the
last date. Rows held out by time are of the latest months, so they do not show the other seasons.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from pg_automl.data.encoder import Encoder
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.understanding.features import spans
from pg_automl.inference.understanding.widths import ErrorGrowth, error_features
from pg_automl.service.fitting.widths import LIGHTGBM, MOST_COLUMNS, ErrorTrees, grow_trees

_LEVEL = 0.9
"""The default level of an interval."""
_ORIGINS = (0.4, 0.5, 0.6, 0.7, 0.8)
"""The shares of the rows, in time, that a trial of extrapolation learns from."""
_BAD_ORIGIN = 0.75
"""The quantile of the origins' growth that counts: one origin, such as a holiday, must not rule."""
_ORIGIN_ROWS = 8
"""Fewer errors of one origin at one horizon give no ratio."""
_HORIZONS = (0.15, 0.4, 0.7)
"""The later rows are divided at these shares, by how much later they are. The first group is the
smallest, since most predictions are for rows that are only a little later."""
_FEWEST_ROWS = 150
"""With fewer, the first horizon would have under ten errors to compare."""
_FEWEST_TRIALS = 24
"""Fewer errors cannot be divided among the horizons."""
_FOLDS = 5
"""Two of them are scored in a trial of extrapolation, and the others are learnt from."""
_MOST_DATES = 3
_MOST_TARGETS = 2
"""Each pair of a date and a target costs ten small fits."""
_LAST_TIME = 1e11
"""In seconds, about the year 5000. A later date is a placeholder."""
_YEAR = 366 * 86_400
_END_ROWS = 10
"""The end of the training rows is the mean of so many dates, and so is no row's own."""
_SURE = 3.5
"""Standard errors. The trials share rows, so this is about two of independent ones."""
_LEAST_GROWTH = 1.1
"""Trees err nearly so much more past the end of a date that means nothing, by fitting its edge."""
_LEAST_ERROR = 0.1
"""Of the mean error ahead. It bounds the growth where rows in the range have no error at all."""
_ROUNDS = 50
"""At this learning rate, boosting is then near its best."""
_SETTINGS = LIGHTGBM | {"learning_rate": 0.15, "min_data_in_leaf": 10, "max_bin": 127}


class _StandIn:
    def __init__(self, encoder: Encoder, records: np.ndarray) -> None:
        no_predictions = np.empty((len(records), 0))
        features = error_features(encoder, Preprocessor(encoder), records, no_predictions)
        self._features = features[:, :MOST_COLUMNS]
        self._categories = list(range(min(records["codes"].shape[1], MOST_COLUMNS)))

    def predict(self, targets: np.ndarray, learnt: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Learn the targets of the rows `learnt`, and predict those of the rows `wanted`."""
        import lightgbm  # takes a second to import

        center = float(np.median(targets[learnt]))  # LightGBM's targets are float32
        scale = float(targets[learnt].std()) or 1.0
        rows = lightgbm.Dataset(
            self._features[learnt],
            (targets[learnt] - center) / scale,
            categorical_feature=self._categories,
            params=_SETTINGS,
        )
        trees = lightgbm.train(_SETTINGS, rows, _ROUNDS)
        return center + scale * np.asarray(trees.predict(self._features[wanted], num_threads=1))


def trees_of_all_times(encoder: Encoder, records: np.ndarray) -> ErrorTrees | None:
    """Grow trees of the stand-in's errors, in folds of rows from the whole span of time."""
    targets = records["targets"]
    if np.isfinite(targets).sum(0).min() < _FEWEST_ROWS or targets.shape[1] > _MOST_TARGETS:
        return None
    records = records.copy()
    records["fold"] = _random_folds(len(records))
    stand_in = _StandIn(encoder, records)
    predicted = np.empty_like(targets)
    for fold, output in itertools.product(range(_FOLDS), range(targets.shape[1])):
        held = records["fold"] == fold
        own = targets[:, output]
        predicted[held, output] = stand_in.predict(own, ~held & np.isfinite(own), held)
    grown = grow_trees(encoder, records, predicted, np.abs(targets - predicted))
    return grown[0] if grown else None


def learn_growth(
    encoder: Encoder, records: np.ndarray, held_out_later: bool, check: Callable[[], None]
) -> ErrorGrowth | None:
    """Measure, for each date among the features, how errors grow past the last training row.

    Some stand-ins learn from earlier rows only, and others from as many rows of all times. Both
    predict the same later rows, and the ratio of their errors is the growth. Rows that were
    `held_out_later` already have the errors of the first horizon.
    """
    dates = [span.start for item, span in spans(encoder, "scalars") if item.kind == "time"]
    if not dates or len(records) < _FEWEST_ROWS:
        return None
    stand_in = _StandIn(_with_short_history(encoder, records), records)
    # Random folds keep an entity's rows together, and so should the stand-ins.
    folds = records["fold"]
    if held_out_later or folds.max() < _FOLDS - 1:
        folds = _random_folds(len(records))
    scored = folds % _FOLDS < 2
    found = []
    for column, targets in itertools.product(
        dates[:_MOST_DATES], records["targets"].T[:_MOST_TARGETS]
    ):
        check()
        seconds = records["scalars"][:, column]
        known = (np.abs(seconds) < _LAST_TIME) & np.isfinite(targets)
        if known.sum() < _FEWEST_ROWS:
            continue
        trials = _later_errors(stand_in, targets, np.where(known, seconds, np.nan), scored)
        origins, _, ahead, among = trials
        if _is_worse(origins, ahead, among):
            horizons, factors = _growth_by_horizon(*trials)
            if held_out_later:
                factors /= factors[0]
            found.append((column, _end_of(seconds[known]) + horizons, factors))
    if not found:
        return None
    return ErrorGrowth(*(torch.from_numpy(np.array(part)) for part in zip(*found, strict=True)))


def _random_folds(rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows) % _FOLDS


def _with_short_history(encoder: Encoder, records: np.ndarray) -> Encoder:
    """Give each date its trend, and take away a yearly cycle that a trial has not seen whole.

    A stand-in would else take an unseen season for a seen one, and err as no real fit does.
    """
    inputs = []
    for item in encoder.inputs:
        if item.kind == "time":
            seconds = np.ma.masked_invalid(records["scalars"][:, encoder.span(item)]).compressed()
            seen = np.ptp(np.quantile(seconds, [0.01, _ORIGINS[0]])) if len(seconds) else 0
            cycles = tuple(cycle for cycle in item.cycles if cycle != "year" or seen > _YEAR)
            item = replace(item, trend=True, cycles=cycles)
        inputs.append(item)
    return replace(encoder, inputs=tuple(inputs))


def _later_errors(
    stand_in: _StandIn, targets: np.ndarray, seconds: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """Return (4, trials): an origin, how far past it a row is, and both stand-ins' errors."""
    random = np.random.default_rng(0)
    others = np.flatnonzero(~scored & ~np.isnan(seconds))
    trials = [np.empty((4, 0))]
    for origin in np.nanquantile(seconds, _ORIGINS, method="lower"):
        later = scored & (seconds > origin)
        earlier = np.flatnonzero(seconds <= origin)
        count = min(len(earlier), len(others))
        if later.any() and count > 1:
            ahead = stand_in.predict(targets, random.permutation(earlier)[:count], later)
            among = stand_in.predict(targets, random.permutation(others)[:count], later)
            errors = np.abs(targets[later] - [ahead, among])
            trials.append(
                np.vstack([np.full(later.sum(), origin), seconds[later] - origin, errors])
            )
    return np.hstack(trials)


def _is_worse(origins: np.ndarray, ahead: np.ndarray, among: np.ndarray) -> bool:
    """Return whether most origins err more ahead, and a paired test rules out chance."""
    gaps = ahead - among
    if len(gaps) < _FEWEST_TRIALS:
        return False
    by_origin = [origins == origin for origin in np.unique(origins)]
    worse = [ahead[rows].sum() > _LEAST_GROWTH * among[rows].sum() for rows in by_origin]
    sure = gaps.mean() > _SURE * gaps.std() / np.sqrt(len(gaps))
    return bool(np.mean(worse) >= 0.5 and sure)


def _growth_by_horizon(
    origins: np.ndarray, horizons: np.ndarray, ahead: np.ndarray, among: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return knots of seconds past the end, from 0, and a factor for each that never falls."""
    cuts = [int(share * len(horizons)) for share in _HORIZONS]
    groups = np.split(np.argsort(horizons, kind="stable"), cuts)
    knots = np.zeros(len(groups) + 1)
    factors = np.ones(len(groups) + 1)
    for at, group in enumerate(groups, start=1):
        # A knot must lie past the one before, even where there are only a few dates.
        knots[at] = max(np.median(horizons[group]), knots[at - 1] + 1)
        by_origin = [group[origins[group] == origin] for origin in np.unique(origins[group])]
        measured = [rows for rows in by_origin if len(rows) >= _ORIGIN_ROWS] or [group]
        ratios = [_ratio(ahead[rows], among[rows]) for rows in measured]
        factors[at] = np.quantile(ratios, _BAD_ORIGIN, method="lower")
    factors[0] = factors[1]  # trees err at once, at the edge of what they have seen
    return knots, np.maximum.accumulate(factors)


def _ratio(ahead: np.ndarray, among: np.ndarray) -> float:
    """Return how many times larger the errors `ahead` are, and at least 1.

    A high quantile misses a change in the steadier rows, and a mean square is led by a few rows, so
    the larger of their ratios counts.
    """
    among = among.clip(_LEAST_ERROR * ahead.mean() or 1.0)
    by_quantile = np.quantile(ahead, _LEVEL) / np.quantile(among, _LEVEL)
    return float(max(by_quantile, np.linalg.norm(ahead) / np.linalg.norm(among), 1))


def _end_of(seconds: np.ndarray) -> float:
    """Return about the latest time, leaving aside the last hundredth, which may be placeholders."""
    ordered = np.sort(seconds)
    stop = len(ordered) - len(ordered) // 100
    return float(ordered[stop - _END_ROWS : stop].mean())
