"""The Mahalanobis distance from a row to the nearest cluster of normal rows."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.states import require_stored, stored_array

_FURTHEST = 8.0
"""In spreads. A fault among the training rows stretches the covariance no further than this."""
_SHRINKAGE = 0.02
"""Added to each variance, so that channels that copy each other leave the covariance invertible."""
_ROWS_PER_CLUSTER = 100
"""A centre is a mean of many rows, so that it is steady and gives no training row away."""
_MOST_CLUSTERS = 32
_MOST_CLUSTERED_ROWS = 20_000
_ITERATIONS = 30
"""These three keep k-means to about a second."""
_SMALLEST_CLUSTER = 0.25
"""Of the mean size. A smaller one may be a fault among the training rows, so it is not normal."""


class Mahalanobis(Detector):
    def learn(self, rows: np.ndarray) -> Iterator[None]:
        flat = rows.reshape(len(rows), -1)
        self._use(shrunk_covariance(flat))
        yield
        self._centres = _cluster_centres(flat.clip(-_FURTHEST, _FURTHEST), self._covariance)

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        """The cause is the channel that would bring the row nearest, were it changed alone."""
        flat = inputs.reshape(len(inputs), -1)
        weighted = self._centres @ self._precision
        nearest = ((weighted * self._centres).sum(1) - 2 * flat @ weighted.T).argmin(1)
        offsets = flat - self._centres[nearest]
        gradients = offsets @ self._precision
        distances = np.sqrt(np.maximum((gradients * offsets).sum(1), 0))
        worst = (np.square(gradients) / np.diag(self._precision)).argmax(1)
        return AnomalyScores(distances, worst // self.summaries)

    def state(self) -> dict[str, Tensor]:
        return {
            "covariance": torch.from_numpy(self._covariance),
            "centres": torch.from_numpy(self._centres),
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        width = self.channels * self.summaries
        self._use(stored_covariance(state, width))
        self._centres = stored_array(state, "centres", (None, width))
        require_stored(len(self._centres) > 0, "detector")

    def _use(self, covariance: np.ndarray) -> None:
        self._covariance = covariance
        self._precision = np.linalg.inv(covariance)


def shrunk_covariance(rows: np.ndarray) -> np.ndarray:
    """Return the covariance of standardised rows. No variance is below 1, even a constant's."""
    rows = rows.clip(-_FURTHEST, _FURTHEST)
    covariance = rows.T @ rows / len(rows)
    np.fill_diagonal(covariance, np.diag(covariance).clip(1) + _SHRINKAGE)
    return covariance


def stored_covariance(state: Mapping[str, Tensor], width: int) -> np.ndarray:
    """Return the "covariance" of a state, if `shrunk_covariance` could have given it."""
    covariance = stored_array(state, "covariance", (width, width))
    require_stored(np.linalg.eigvalsh(covariance)[0] > _SHRINKAGE / 2, "covariance")
    return covariance


def _cluster_centres(rows: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans  # takes a second to import

    rows = rows[:: len(rows) // _MOST_CLUSTERED_ROWS + 1]
    count = min(max(len(rows) // _ROWS_PER_CLUSTER, 1), _MOST_CLUSTERS)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), rows.T).T
    k_means = KMeans(count, n_init=1, max_iter=_ITERATIONS, random_state=0)
    # It warns where there are fewer distinct rows than clusters.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "openmp"):
        clusters = k_means.fit_predict(whitened)
    common = np.flatnonzero(np.bincount(clusters) >= _SMALLEST_CLUSTER * len(rows) / count)
    return np.stack([rows[clusters == cluster].mean(0) for cluster in common])
