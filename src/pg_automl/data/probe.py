"""A quick model on a few rows, for decisions that must be made before the search."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np

from pg_automl.data.columns import Arrays, Documents, Spooled, Texts
from pg_automl.data.spool import Spool
from pg_automl.data.values.parsing import parse_number

PROBE_ROWS = 3000
_COLUMNS = 200
_ELEMENTS = 16
_FOLDS, _ROUNDS = 3, 60
_TREES = {
    "learning_rate": 0.15, "num_leaves": 15, "min_data_in_leaf": 5, "max_bin": 127,
    "min_data_in_bin": 1, "num_threads": 1, "deterministic": True, "force_col_wise": True,
    "verbosity": -1,
}  # fmt: skip


def seeded_sample(rows: np.ndarray, most: int) -> np.ndarray:
    """Return a sample, in order. It is random, since a stride could fall in with a period."""
    if len(rows) <= most:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]


def out_of_fold(
    features: np.ndarray, folds: np.ndarray, targets: Collection[np.ndarray], **settings: float
) -> np.ndarray:
    """(targets, rows): each fold as small boosted trees predict it from the others."""
    import lightgbm  # takes a second, and most fits need no probe

    predictions, params = np.empty((len(targets), len(folds))), _TREES | settings
    for fold in range(folds.max() + 1):
        held = folds == fold
        for target, predicted in zip(targets, predictions, strict=True):
            data = lightgbm.Dataset(features[~held], target[~held], params=params)
            trees = lightgbm.train(params, data, _ROUNDS)
            predicted[held] = trees.predict(features[held], num_threads=1)
    return predictions


class Probe:
    def __init__(
        self, spool: Spool, further: Callable[[np.ndarray], np.ndarray] | None = None
    ) -> None:
        """`further` gives some rows' numbers that their columns do not hold as they are."""
        self._spool, self._further = spool, further

    def held_out_predictions(self, rows: np.ndarray, *targets: np.ndarray) -> np.ndarray:
        """(targets, rows): what small boosted trees predict for rows that they did not see."""
        folds = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
        return out_of_fold(self._features(rows), folds, targets)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        spool = self._spool
        columns = list(spool.features.values())[:_COLUMNS]
        parts = [np.zeros(len(rows)), *(_summary(column, rows) for column in columns)]
        if self._further:
            parts.insert(0, self._further(rows)[:, :_COLUMNS])
        if spool.layout.readings:
            width = len(spool.readings.channels)
            starts = (next(spool.readings.blocks(row), np.empty((0, width))) for row in rows)
            parts.append(np.array([_moments(readings) for readings in starts]))
        return np.column_stack(parts)[:, : 2 * _COLUMNS]


def _summary(column: Spooled, rows: np.ndarray) -> np.ndarray:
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
    codes, known = column.disk.read()[rows], [*column.codes, ""]
    texts = [str(known[code]) for code in codes.tolist()]
    numbers = np.array(list(map(parse_number, texts)), np.float64)
    return numbers if np.isnan(numbers).mean() < 0.5 else np.unique(texts, return_inverse=True)[1]


def _moments(readings: np.ndarray) -> np.ndarray:
    """Each channel's mean, spread and extremes."""
    known = readings[(np.abs(readings) < 1e30).all(axis=1)].astype(np.float64)
    if not len(known):
        return np.full(4 * readings.shape[1], np.nan)
    return np.concatenate([known.mean(0), known.std(0), known.min(0), known.max(0)])
