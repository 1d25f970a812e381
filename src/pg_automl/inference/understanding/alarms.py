"""Anomaly scores, and the threshold that held-out rows give for them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.streams import require

DEFAULT_LEVEL = 0.99
_ALIGNED_AT = 0.95
"""The two measures are made to agree at this quantile."""
_LEAST_ERROR = 0.05
_MOST_SCORES = 5000


class Alarms(NamedTuple):
    errors: Tensor
    """(channels,): the usual size of the model's error."""
    units: Tensor
    """(2,): what a distance from normal, and an error, are divided by."""
    scores: Tensor
    """The held-out rows', ascending. Of many, those at evenly spaced ranks."""

    @staticmethod
    def learn(facts: np.ndarray, predictions: np.ndarray) -> Alarms:
        """The score that is the threshold at `DEFAULT_LEVEL` becomes 1."""
        sizes = np.abs(facts["actual"] - predictions)
        sizes[:, np.isnan(sizes).all(0)] = 1
        errors = np.nanquantile(sizes, _ALIGNED_AT, axis=0).clip(_LEAST_ERROR)
        blank = Alarms(torch.from_numpy(errors), torch.ones(2), torch.ones(1))
        measures = blank._measures(facts, predictions)[0]
        units = np.quantile(measures, _ALIGNED_AT, axis=0).clip(1)
        scores = np.sort((measures / units).max(1))
        kept = min(len(scores), _MOST_SCORES)
        scores = scores[np.arange(1, kept + 1) * len(scores) // kept - 1].clip(1e-3)
        one = blank._replace(scores=torch.from_numpy(scores)).threshold(DEFAULT_LEVEL)
        return Alarms(*map(torch.from_numpy, (errors, units * one, scores / one)))

    def check(self, outputs: int) -> None:
        shaped = self.errors.shape == (outputs,) and self.units.shape == (2,)
        shaped = shaped and self.scores.ndim == 1 and len(self.scores) > 0
        require(shaped and all(((t > 0) & t.isfinite()).all() for t in self), "threshold")

    def supports(self, level: float) -> bool:
        return self._rank(level) <= len(self.scores)

    def threshold(self, level: float) -> float:
        """The highest held-out score, where there are too few for the level."""
        return float(self.scores[min(self._rank(level), len(self.scores)) - 1])

    def score(self, facts: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, and the channel that caused it."""
        measures, worst = self._measures(facts, predictions)
        measures = measures / self.units.numpy()
        return measures.max(1), np.where(measures.argmax(1), worst, facts["cause"])

    def _measures(self, facts: np.ndarray, predictions: np.ndarray) -> tuple[np.ndarray, ...]:
        errors = np.nan_to_num(np.abs(facts["actual"] - predictions)) / self.errors.numpy()
        largest = errors.max(1) * facts["whole"]  # a model that lacks an input errs for that reason
        return np.column_stack([facts["distance"], largest]), errors.argmax(1)

    def _rank(self, level: float) -> int:
        return max(math.ceil((len(self.scores) + 1) * level - 1e-9), 1)
