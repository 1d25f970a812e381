"""How far a window lies along each principal component of normal windows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.detectors.gaussian import completed, shrunk_covariance, stored_covariance
from pg_automl.models.states import stored_array
from pg_automl.models.windows import nan_mean


class PrincipalComponents(Detector):
    """Each component counts in units of its own spread, so the minor ones weigh the most.

    That is Hotelling's T² and the error of reconstruction in one: a Mahalanobis distance.
    """

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        flat = rows.reshape(len(rows), -1)
        self._mean = np.nan_to_num(nan_mean(flat.T))
        self._use(shrunk_covariance(flat - self._mean))
        yield

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        """The cause is the channel that would bring the window nearest, were it changed alone."""
        offsets = completed(inputs.reshape(len(inputs), -1) - self._mean, self._precision)
        gradients = offsets @ self._precision
        distances = np.sqrt((gradients * offsets).sum(axis=1).clip(0))
        gains = (np.square(gradients) / np.diag(self._precision)).reshape(inputs.shape)
        return AnomalyScores(distances, gains.sum(axis=2).argmax(axis=1))

    def state(self) -> dict[str, Tensor]:
        return {
            "mean": torch.from_numpy(self._mean),
            "covariance": torch.from_numpy(self._covariance),
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        size = self.channels * self.width
        self._mean = stored_array(state, "mean", (size,))
        self._use(stored_covariance(state, size))

    def _use(self, covariance: np.ndarray) -> None:
        self._covariance = covariance
        self._precision = np.linalg.inv(covariance)
