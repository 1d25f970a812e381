"""The Mahalanobis distance from a row to the nearest cluster of normal rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from pg_automl.models.detectors.detector import FURTHEST_LEARNT, AnomalyScores
from pg_automl.models.detectors.gaussian import completed, shrunk_covariance, stored_covariance
from pg_automl.models.member import Member
from pg_automl.models.states import require_stored, stored_array

_ROWS_PER_CLUSTER = 100
"""A centre is a mean of many rows, so that it is steady and gives no training row away."""
_MOST_CLUSTERS = 32
_MOST_CLUSTERED_ROWS = 20_000
_ITERATIONS = 30
"""These three keep k-means to about a second."""
_SMALLEST_CLUSTER = 0.25
"""Of the mean size. A smaller one may be a fault among the training rows, so it is not normal."""


class Mahalanobis(Member[np.ndarray, np.ndarray, AnomalyScores]):
    """It reads standardised (rows, channels, summaries), with NaN for what is missing."""

    def __init__(self, channels: int, summaries: int) -> None:
        self._width = channels * summaries
        self._summaries = summaries

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        flat = rows.reshape(len(rows), -1)
        covariance = shrunk_covariance(flat)
        # A summary that has only drifted was scaled for a wider range than it has shown.
        np.fill_diagonal(covariance, np.diag(covariance).clip(1))
        self._use(covariance)
        yield
        flat = flat[:: len(flat) // _MOST_CLUSTERED_ROWS + 1]
        bounded = self.completed(flat).clip(-FURTHEST_LEARNT, FURTHEST_LEARNT)
        self._centres = _cluster_centres(bounded, covariance)

    def completed(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows flat, with the expected value of whatever is missing."""
        return completed(rows.reshape(len(rows), -1), self._precision)

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        """The cause is the channel that would bring the row nearest, were it changed alone."""
        flat = self.completed(inputs)
        weighted = self._centres @ self._precision
        nearest = ((weighted * self._centres).sum(1) - 2 * flat @ weighted.T).argmin(1)
        offsets = flat - self._centres[nearest]
        gradients = offsets @ self._precision
        distances = np.sqrt(np.maximum((gradients * offsets).sum(1), 0))
        worst = (np.square(gradients) / np.diag(self._precision)).argmax(1)
        return AnomalyScores(distances, worst // self._summaries)

    def state(self) -> dict[str, Tensor]:
        return {
            "covariance": torch.from_numpy(self.covariance),
            "centres": torch.from_numpy(self._centres),
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._use(stored_covariance(state, self._width))
        self._centres = stored_array(state, "centres", (None, self._width))
        require_stored(len(self._centres) > 0, "detector")

    def _use(self, covariance: np.ndarray) -> None:
        self.covariance = covariance
        self._precision = np.linalg.inv(covariance)


def _cluster_centres(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans  # takes a second to import

    count = min(max(len(rows) // _ROWS_PER_CLUSTER, 1), _MOST_CLUSTERS)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), rows.T).T
    k_means = KMeans(count, n_init=1, max_iter=_ITERATIONS, random_state=0)
    # It warns where there are fewer distinct rows than clusters.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "openmp"):
        clusters = k_means.fit_predict(whitened)
    common = np.flatnonzero(np.bincount(clusters) >= _SMALLEST_CLUSTER * len(rows) / count)
    return np.stack([rows[clusters == cluster].mean(0) for cluster in common])
