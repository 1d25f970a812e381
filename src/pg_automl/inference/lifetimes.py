"""What a model of lifetimes says of a row beside its median: an interval, and a risk."""

from __future__ import annotations

import numpy as np
import torch

from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Encoder
from pg_automl.data.targets.time_scale import LifetimeScaler


class SurvivalCurves:
    """Reads predictions, which are (rows, 2): the median time, and a spread."""

    def __init__(self, encoder: Encoder) -> None:
        scale = encoder.targets[0].time_scale
        assert scale, "only a model of lifetimes has curves"
        self._scaler = LifetimeScaler(scale)
        self.followed = scale.times[-1]
        """About the longest time that any training row was followed for."""

    def risks(self, predictions: np.ndarray, within: float) -> np.ndarray:
        """Return each row's chance of the event by that time."""
        return self._scaler.risks(torch.from_numpy(predictions), within).numpy()

    def interval(self, predictions: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the two ends, each as (rows, 1)."""
        lower, upper = self._scaler.interval(torch.from_numpy(predictions), level)
        return lower[:, None].numpy(), upper[:, None].numpy()

    def warnings(self, within: float) -> list[Notice]:
        """Warn of a time that the training rows say nothing of."""
        if within <= self.followed:
            return []
        text = f"within is {within:.15g}, and the training rows end at about {self.followed:.6g}"
        return [Notice(f"{text}, so the risk is extrapolated", warning=True)]
