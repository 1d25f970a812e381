"""The error of a linear forecast of each channel's newest reading from its earlier ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.detectors.moments import LEAST_SPREAD
from pg_automl.models.states import require_stored, stored_array
from pg_automl.models.windows import nan_mean

_WINDOWS = range(2, 9)
"""It needs every reading of its window, and a few lags foretell nearly all that many would."""
_RIDGE = 1.0
"""As one row more, so that a constant channel leaves the equations solvable."""


class Autoregression(Detector):
    """Its readings have lost their daily and weekly pattern, so the forecast knows the clock."""

    def __init__(self, channels: int, window: int) -> None:
        super().__init__(channels, window)
        self.width = min(window, _WINDOWS[-1])

    @classmethod
    def suits(cls, channels: int, window: int) -> bool:
        return window in _WINDOWS

    def learn(self, rows: np.ndarray) -> Iterator[None]:
        by_channel = rows.swapaxes(0, 1)
        whole = np.where(np.isnan(by_channel).any(axis=2, keepdims=True), 0, by_channel)
        lags = whole[:, :, :-1]
        products = lags.swapaxes(1, 2) @ whole
        ridge = _RIDGE * np.eye(self.width - 1)
        self._slopes = np.linalg.solve(products[:, :, :-1] + ridge, products[:, :, -1:])[:, :, 0]
        spreads = np.sqrt(nan_mean(np.square(self._errors(rows)).T))
        self._weights = np.nan_to_num(1 / spreads.clip(LEAST_SPREAD))
        yield

    def predict(self, inputs: np.ndarray) -> AnomalyScores:
        return AnomalyScores.of_largest(np.abs(self._errors(inputs)) * self._weights)

    def state(self) -> dict[str, Tensor]:
        return {"slopes": torch.tensor(self._slopes), "weights": torch.tensor(self._weights)}

    def load(self, state: Mapping[str, Tensor]) -> None:
        self._slopes = stored_array(state, "slopes", (self.channels, self.width - 1))
        self._weights = stored_array(state, "weights", (self.channels,))
        require_stored((self._weights >= 0).all(), "detector")

    def _errors(self, windows: np.ndarray) -> np.ndarray:
        errors: np.ndarray = windows[:, :, -1] - (windows[:, :, :-1] * self._slopes).sum(axis=2)
        return errors
