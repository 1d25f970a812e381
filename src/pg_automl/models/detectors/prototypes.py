"""The distance from a window to the nearest prototypes of normal windows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.member import FEWEST_ROWS_IN_A_MEAN
from pg_automl.models.states import require_stored, stored_array

_ROWS_PER_PROTOTYPE = 6
"""On average. Twice the fewest, so that most clusters are large enough to keep."""
_MOST_PROTOTYPES = 512
"""Scoring a row takes a few microseconds with so many."""
_ITERATIONS = 2
"""Of k-means. The prototypes need only cover the windows, and more iterations barely move them."""
_NEIGHBOURS = 3
"""A fault among the training rows may have a prototype, but seldom several."""
_BLOCK_ROWS = 256
"""Their distances to all prototypes stay in the processor's cache."""


class Prototypes(Detector):
    """Each prototype is the mean of its own cluster of several windows, and so is no row."""

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        flat = rows.reshape(len(rows), -1)
        known = ~np.isnan(flat)
        values = np.where(known, flat, 0)
        count = min(len(flat) // _ROWS_PER_PROTOTYPE + 1, _MOST_PROTOTYPES)
        self._prototypes = values[np.random.default_rng(0).permutation(len(flat))[:count]]
        for _ in range(_ITERATIONS):
            clusters = self._nearest(flat, 1)[:, 0]
            members = sparse.csr_array((np.ones(len(flat)), (clusters, np.arange(len(flat)))))
            counts = members @ known
            # A value that too few of a cluster's windows have would give theirs away.
            means = members @ values / np.where(counts < FEWEST_ROWS_IN_A_MEAN, np.inf, counts)
            large = np.bincount(clusters) >= FEWEST_ROWS_IN_A_MEAN
            self._prototypes = means[large] if large.any() else means[:1]
            yield

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        flat = inputs.reshape(len(inputs), -1)
        nearest = self._nearest(flat, min(_NEIGHBOURS, len(self._prototypes)))
        squares = sum(np.square(flat - self._prototypes[each]) for each in nearest.T)
        squares = np.where(np.isnan(squares), 0, squares) / nearest.shape[1]
        return AnomalyScores.of_squares(squares.reshape(inputs.shape))

    def state(self) -> dict[str, Tensor]:
        return {"prototypes": torch.from_numpy(self._prototypes)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._prototypes = stored_array(state, "prototypes", (None, self.channels * self.width))
        require_stored(len(self._prototypes), "detector")

    def _nearest(self, flat: np.ndarray, count: int) -> np.ndarray:
        """Return (rows, count): the nearest prototypes, by the values that each row has."""
        squares = np.square(self._prototypes).T
        lengths = squares.sum(axis=0)
        doubled = -2 * self._prototypes.T
        nearest = np.empty((len(flat), count), np.int64)
        for start in range(0, len(flat), _BLOCK_ROWS):
            block = flat[start : start + _BLOCK_ROWS]
            missing = np.isnan(block)
            distances = np.where(missing, 0, block) @ doubled  # less the row's own length
            distances += lengths
            partial = np.flatnonzero(missing.any(axis=1))
            distances[partial] -= missing[partial] @ squares
            for rank in range(count):
                found = distances.argmin(axis=1)
                nearest[start : start + _BLOCK_ROWS, rank] = found
                distances[np.arange(len(block)), found] = np.inf
        return nearest
