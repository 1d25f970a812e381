"""How far the mean and the spread of any one channel's window are from their usual values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.readings import ScaledReadings
from pg_automl.models.states import require_stored, stored_array
from pg_automl.models.windows import nan_mean

ENOUGH_HISTORY = 0.75
"""Of a window's steps. The mean and the spread of fewer readings are not those of a window."""
LEAST_SPREAD = 0.05
"""In spreads. What hardly varied in training must not alarm on a rounding."""
_WINDOWS = range(8, 65)
"""Fewer readings give no spread to speak of, and more follow a fault too slowly."""


class Moments(Detector):
    """It finds a small shift, noise, or a stuck sensor in one channel among many."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__(channels, window)
        self.width = 2

    @classmethod
    def suits(cls, channels: int, window: int) -> bool:
        return window in _WINDOWS

    def read(self, readings: ScaledReadings) -> np.ndarray:
        """The logarithm makes a stuck sensor as far out as a noisy one."""
        bounds = readings.starts(self.window), readings.stops[readings.rows]
        counts, means, spreads = readings.moments(*bounds)
        moments = np.stack([means, np.log(spreads + LEAST_SPREAD)], axis=2)
        moments[counts < ENOUGH_HISTORY * self.window] = np.nan
        return moments

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        by_row_last = rows.transpose(1, 2, 0)
        self._means = np.nan_to_num(nan_mean(by_row_last))
        variances = nan_mean(np.square(by_row_last - self._means[..., None]))
        spreads = np.sqrt(variances)
        # A channel that has only drifted was scaled for a wider range than these rows show.
        within = nan_mean(np.square(np.exp(by_row_last[:, 1]) - LEAST_SPREAD))
        spreads[:, 0] /= np.sqrt(variances[:, 0] + within).clip(LEAST_SPREAD, 1)
        self._weights = np.nan_to_num(1 / spreads.clip(LEAST_SPREAD))
        yield

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        return AnomalyScores.of_largest(np.abs((inputs - self._means) * self._weights).max(axis=2))

    def state(self) -> dict[str, Tensor]:
        return {"means": torch.tensor(self._means), "weights": torch.tensor(self._weights)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._means = stored_array(state, "means", (self.channels, self.width))
        self._weights = stored_array(state, "weights", (self.channels, self.width))
        require_stored((self._weights >= 0).all(), "detector")
