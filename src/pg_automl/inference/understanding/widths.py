"""How much wider one row's interval is than another's, by its features and by its date.

`widths.py` and `stand_in.py` of `service/fitting/` learn them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import Corrupt
from pg_automl.data.encoder import Encoder
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.understanding.features import EncodedRows

SEPARATE_OUTPUTS = 8
"""More outputs share one forest, or a long array would need one for each element."""
DEPTH = 6
"""A deeper tree would have too few held-out rows in its leaves."""
_MOST_TREES = 100
"""This bounds the work that a forged model can ask for."""
_FURTHEST = 100
"""Times the longest horizon that was measured. A later date is a placeholder."""


def error_features(
    encoder: Encoder, preprocessor: Preprocessor, rows: EncodedRows, predictions: np.ndarray
) -> np.ndarray:
    """Return (rows, columns): the categories' codes, then the predictions, then the numbers."""
    scalars = torch.from_numpy(rows["scalars"].copy())
    vectors = torch.from_numpy(rows["vectors"].copy())
    parts = [rows["codes"], predictions[:, :SEPARATE_OUTPUTS]]
    if encoder.signal:
        parts += [rows["mean"], rows["spread"]]
    parts.append(preprocessor.numbers(scalars, vectors).numpy())
    return np.hstack(parts, dtype=np.float64)


class ErrorForest(NamedTuple):
    """Trees that predict the size of a model's error from `error_features`.

    Each is complete, with the children of node `n` at `2n + 1` and `2n + 2`.
    """

    columns: Tensor
    """(forests, trees, nodes): what each node tests."""
    ranges: Tensor
    """(forests, trees, nodes, 2): a value above the first and up to the second goes right."""
    leaves: Tensor
    """(forests, trees, nodes + 1)."""
    knots: Tensor
    """(forests, bins): ascending means of the trees."""
    ratios: Tensor
    """(forests, bins): what corrects a mean near each knot, as measured on out-of-bag rows."""

    def check(self, encoder: Encoder) -> None:
        schema = encoder.schema
        width = len(schema.categories) + min(schema.outputs, SEPARATE_OUTPUTS) + schema.numbers
        if encoder.signal:
            width += 2 * len(encoder.signal.channels)
        forests, trees, _ = self.columns.shape
        nodes = 2**DEPTH - 1
        possible = (
            forests in (1, schema.outputs)
            and 0 < trees <= _MOST_TREES
            and self.columns.shape == (forests, trees, nodes)
            and self.ranges.shape == (forests, trees, nodes, 2)
            and self.leaves.shape == (forests, trees, nodes + 1)
            and self.columns.dtype == torch.int64
            and ((self.columns >= 0) & (self.columns < width)).all()
            and self.knots.shape == self.ratios.shape == (forests, max(self.knots.shape[1], 1))
            and all(((t > 0) & t.isfinite()).all() for t in (self.leaves, self.knots, self.ratios))
        )
        if not possible:
            raise Corrupt("this model has impossible intervals")

    def sizes(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, forests): the corrected mean of each forest's trees."""
        found = []
        for columns, ranges, leaves, knots, ratios in zip(*(t.numpy() for t in self), strict=True):
            means = mean_of_trees(features, columns, ranges, leaves)
            found.append(means * np.interp(means, knots, ratios))
        return np.column_stack(found)


def mean_of_trees(
    features: np.ndarray, columns: np.ndarray, ranges: np.ndarray, leaves: np.ndarray
) -> np.ndarray:
    """Return each row's mean leaf in one forest."""
    return np.asarray(np.take_along_axis(leaves, leaf_of(features, columns, ranges), 1).mean(0))


def leaf_of(features: np.ndarray, columns: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return (trees, rows): the leaf that each row reaches in each tree of one forest."""
    trees = np.arange(len(columns))[:, None]
    rows = np.arange(len(features))
    nodes = np.zeros((len(trees), len(rows)), np.int64)
    for _ in range(DEPTH):
        values = features[rows, columns[trees, nodes]]
        inside = (values > ranges[trees, nodes, 0]) & (values <= ranges[trees, nodes, 1])
        nodes = 2 * nodes + np.where(inside, 2, 1)
    return nodes - (2**DEPTH - 1)


class ErrorGrowth(NamedTuple):
    """How many times larger errors are on rows that are later than the training rows."""

    columns: Tensor
    """(dates,): the place of each date among the scalars."""
    times: Tensor
    """(dates, knots): ascending seconds, from the end of the training rows."""
    factors: Tensor
    """(dates, knots): ascending. The first holds for a row that is only just later."""

    def check(self, encoder: Encoder) -> None:
        possible = (
            self.times.ndim == 2
            and self.times.shape[1] > 1
            and self.times.shape == self.factors.shape
            and self.columns.shape == (len(self.times),)
            and self.columns.dtype == torch.int64
            and ((self.columns >= 0) & (self.columns < encoder.fields["scalars"][1])).all()
            and (self.times.diff() > 0).all()
            and ((self.factors >= 1) & self.factors.isfinite()).all()
        )
        if not possible:
            raise Corrupt("this model has impossible intervals")

    def at(self, scalars: np.ndarray) -> np.ndarray:
        """Return (rows, 1): the largest factor of any of a row's dates.

        Past the last knot, the excess grows as a random walk does: with the root of the time.
        """
        found = np.ones(len(scalars))
        for column, times, factors in zip(*(part.numpy() for part in self), strict=True):
            seconds = scalars[:, column]
            horizons = (seconds - times[0]) / (times[-1] - times[0])
            excess = np.where(horizons > 0, np.interp(seconds, times, factors) - 1, 0)
            found = np.fmax(found, 1 + excess * np.sqrt(horizons.clip(1, _FURTHEST)))
        return found[:, None]
