"""A quick model on a few rows, for decisions that must be made before the search."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np

from pg_automl.data.columns import Arrays, Documents, Spooled, Texts
from pg_automl.data.lessons import Segments
from pg_automl.data.spool import Spool
from pg_automl.data.values.parsing import parse_number

PROBE_ROWS = 3000
_COLUMNS = 200
"""Together these keep a probe to about a second."""
_ELEMENTS = 16
"""Of an array, beside its moments."""
_FOLDS = 3
_ROUNDS = 60
_TREES = {
    "learning_rate": 0.15,
    "num_leaves": 15,
    "min_data_in_leaf": 5,
    "max_bin": 127,
    "min_data_in_bin": 1,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
"""Few, small and quick trees. They only have to rank two choices."""


def seeded_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """Return a sample, in order. It is random, since a stride could fall in with a period."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def out_of_fold(
    segments: Segments,
    features: np.ndarray,
    folds: np.ndarray,
    targets: Collection[np.ndarray],
    **settings: float,
) -> np.ndarray:
    """Return a row for each target: what small boosted trees predict of each fold from the rest."""

    def save(path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, features=features, folds=folds, targets=np.array(targets))

    lessons = [
        functools.partial(_cross_predict, target, _TREES | settings)
        for target in range(len(targets))
    ]
    return np.array(segments.learn(save, lessons))


def _cross_predict(
    target: int, params: dict[str, Any], path: Path, check: Callable[[], object]
) -> np.ndarray:
    import lightgbm  # only on a segment, since it takes a second

    with np.load(path) as saved:
        features = saved["features"]
        folds = saved["folds"]
        values = saved["targets"][target]
    predictions = np.empty(len(folds))
    for fold in range(folds.max() + 1):
        check()
        held = folds == fold
        data = lightgbm.Dataset(features[~held], values[~held], params=params)
        trees = lightgbm.train(params, data, _ROUNDS)
        predictions[held] = trees.predict(features[held], num_threads=1)
    return predictions


class Probe:
    """Predicts some of a spool's rows from a rough encoding of all its features."""

    def __init__(
        self, spool: Spool, segments: Segments, further: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """`further` gives some rows' numbers that their columns do not hold as they are."""
        self._spool = spool
        self._segments = segments
        self._further = further

    def held_out_predictions(self, rows: np.ndarray, *targets: np.ndarray) -> np.ndarray:
        """Return a row for each target: what trees predict for rows that they did not see."""
        folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
        return out_of_fold(self._segments, self._features(rows), folds, targets)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        spool = self._spool
        columns = list(spool.features.values())[:_COLUMNS]
        parts = [np.zeros(len(rows)), *(rough_numbers(column, rows) for column in columns)]
        parts.insert(0, self._further(rows)[:, :_COLUMNS])
        if spool.layout.readings:
            width = len(spool.readings.channels)
            starts = (next(spool.readings.blocks(row), np.empty((0, width))) for row in rows)
            parts.append(np.array([_moments(readings) for readings in starts]))
        return np.column_stack(parts)[:, : 2 * _COLUMNS]


def rough_numbers(column: Spooled, rows: np.ndarray) -> np.ndarray:
    """Return numbers for a column of any kind, which are good enough for trees."""
    if isinstance(column, Arrays):
        summary = np.full((len(rows), _ELEMENTS + 4), np.nan)
        for found, row in zip(summary, rows, strict=True):
            values = column.disk.read(*column.offsets[row : row + 2])
            found[:4] = _moments(values[:, None])
            found[4 : 4 + len(values)] = values[:_ELEMENTS]
        return summary
    if isinstance(column, Documents):
        return np.zeros(len(rows))
    if not isinstance(column, Texts):
        return column.numbers()[rows]
    codes = column.disk.read()[rows]
    known = [*column.codes, ""]
    texts = [str(known[code]) for code in codes.tolist()]
    numbers = np.array(list(map(parse_number, texts)), np.float64)
    return numbers if np.isnan(numbers).mean() < 0.5 else np.unique(texts, return_inverse=True)[1]


def _moments(readings: np.ndarray) -> np.ndarray:
    """Return each channel's mean, spread and extremes."""
    known = readings[(np.abs(readings) < 1e30).all(axis=1)].astype(np.float64)
    if not len(known):
        return np.full(4 * readings.shape[1], np.nan)
    return np.concatenate([known.mean(0), known.std(0), known.min(0), known.max(0)])
