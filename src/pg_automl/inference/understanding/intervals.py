"""Conformal prediction intervals, from a model's errors on held-out rows.

An error is divided by the usual error of like predictions, so an interval is wider where the model
errs more (normalised split conformal prediction). Where a row's features tell more, `widths.py`
scales the errors instead.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from pg_automl.common.errors import Corrupt, InvalidParameter, counted

_BIN_ROWS = 100
"""These measure a mean error to about a tenth."""
_MOST_BINS = 8
"""The error changes smoothly with the prediction, so more would only add noise."""
_LEAST_SCALE = 0.2
"""Of the mean error. A bin that happened to have no errors would promise certainty."""
_MOST_SCORES = 1000
"""These resolve a level to 0.001."""
_FEWEST_SCORES = 100
"""Each of very many outputs still resolves a level to 0.01."""
_STORED_VALUES = 20_000
"""This bounds the scores of all outputs together."""
_POOLED_ERRORS = 5
"""An exact error and a prediction would give a row's target back, so so many are averaged."""


class Intervals(NamedTuple):
    rows: Tensor
    """(outputs,): the held-out rows that have that target."""
    knots: Tensor
    """(outputs, bins): ascending predictions."""
    scales: Tensor
    """(outputs, bins): the mean error about each knot."""
    scores: Tensor
    """(outputs, kept): the scaled errors at evenly spaced ranks, ending with the largest."""

    @staticmethod
    def learn(predicted: np.ndarray, actual: np.ndarray, most_bins: int = _MOST_BINS) -> Intervals:
        """Both are (rows, outputs), in the targets' own units. A missing target is NaN."""
        known = np.isfinite(actual - predicted)
        rows = known.sum(0)
        outputs = actual.shape[1]
        bins = int(np.clip(rows.min() // _BIN_ROWS, 1, most_bins))
        kept = min(len(actual), max(_STORED_VALUES // outputs, _FEWEST_SCORES), _MOST_SCORES)
        knots = np.ones((outputs, bins))
        scales = np.ones((outputs, bins))
        scores = np.zeros((outputs, kept))
        for output in np.flatnonzero(rows):
            own = predicted[known[:, output], output]
            errors = np.abs(actual[known[:, output], output] - own)
            groups = np.array_split(np.argsort(own, kind="stable"), bins)
            least = _LEAST_SCALE * errors.mean() or 1.0
            knots[output] = [np.median(own[group]) for group in groups]
            scales[output] = [max(errors[group].mean(), least) for group in groups]
            scaled = np.sort(errors / np.interp(own, knots[output], scales[output]))
            scores[output] = _smoothed(scaled)[_ranks(len(own), kept) - 1]
        return Intervals(*map(torch.from_numpy, (rows, knots, scales, scores)))

    def check(self, outputs: int) -> None:
        tables = (self.knots, self.scales, self.scores)
        shaped = self.rows.shape == (outputs,) and self.knots.shape == self.scales.shape
        filled = all(t.ndim == 2 and len(t) == outputs and t.numel() for t in tables)
        if not shaped or not filled or not all(t.isfinite().all() for t in self):
            raise Corrupt("this model has impossible intervals")

    def margins(self, predictions: np.ndarray, level: float) -> np.ndarray:
        """Return (rows, outputs): how far each interval reaches to either side."""
        margins = np.empty_like(predictions)
        for output, rows in enumerate(self.rows.tolist()):
            rank = math.ceil((rows + 1) * level - 1e-9)
            if rank > rows:
                raise InvalidParameter(
                    f"level {level:g} needs {math.ceil(level / (1 - level) - 1e-6):,} held-out "
                    f"rows, and this model's errors were measured on {counted(rows, 'row')}",
                    "Ask for a lower level, or fit on more rows.",
                )
            scores = self.scores[output]
            score = float(scores[np.searchsorted(_ranks(rows, len(scores)), rank)])
            scale = np.interp(predictions[:, output], self.knots[output], self.scales[output])
            margins[:, output] = score * scale
        return margins


def _smoothed(ascending: np.ndarray) -> np.ndarray:
    """Replace sorted errors by a line through the means of their groups, from zero.

    They are placed at an exponential distribution's expected order statistics, so the line carries
    on past the last mean as such a tail would.
    """
    count = len(ascending)
    places = np.cumsum(1 / np.arange(count, 0, -1))
    groups = max(count // _POOLED_ERRORS, 1)
    starts = np.arange(groups) * count // groups
    sizes = np.diff(starts, append=count)
    knots = np.append(0, np.add.reduceat(places, starts) / sizes)
    means = np.append(0, np.add.reduceat(ascending, starts) / sizes)
    return np.asarray(make_interp_spline(knots, means, k=1, check_finite=False)(places))


def _ranks(rows: int, kept: int) -> np.ndarray:
    """Return `kept` evenly spaced ranks from 1, rounded up."""
    return (np.arange(1, kept + 1) * rows + kept - 1) // kept
