"""Combining a detector's members into one score, and the threshold that held-out rows give it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.states import require_stored, stored_array

DEFAULT_LEVEL = 0.99
_ALIGNED_AT = 0.95
"""The members' scores are made to agree at this quantile: in the tail, yet known from few rows."""
_LEAST_ERROR = 0.05
"""In spreads. A channel that was predicted exactly must not alarm on a rounding."""
_LEAST_SCORE = 1e-3
"""Scores are divided by the threshold, which must not be zero."""
_MOST_SCORES = 5000
"""That are stored. They give every level up to 0.9998."""
_ROUNDING = 1e-4
"""A row just like the one that set a threshold must not pass it by a rounding."""


@dataclass(frozen=True)
class Alarms:
    """A row's measures are each detector's score, and the largest error of the search's members.

    Its score is the largest of them, once each is divided by its usual size.
    """

    errors: np.ndarray
    """For each channel, the usual size of the search's error."""
    units: np.ndarray
    """For each measure, what it is divided by."""
    scores: np.ndarray
    """Those of the held-out rows, ascending. Of many, those at evenly spaced ranks."""

    @staticmethod
    def learn(facts: np.ndarray, predictions: np.ndarray) -> Alarms:
        """Calibrate on held-out rows, so that the threshold at `DEFAULT_LEVEL` is 1."""
        sizes = np.abs(facts["actual"] - predictions)
        sizes[:, np.isnan(sizes).all(0)] = 1
        errors = np.nanquantile(sizes, _ALIGNED_AT, axis=0).clip(_LEAST_ERROR)
        measures = _measures(facts, predictions, errors).sizes
        units = np.quantile(measures, _ALIGNED_AT, axis=0).clip(1)
        scores = np.sort((measures / units).max(1))
        kept = min(len(scores), _MOST_SCORES)
        scores = scores[np.arange(1, kept + 1) * len(scores) // kept - 1].clip(_LEAST_SCORE)
        threshold = Alarms(errors, units, scores).threshold(DEFAULT_LEVEL)
        return Alarms(errors, units * threshold, scores / threshold)

    def supports(self, level: float) -> bool:
        """Return whether enough rows were held out to set a threshold at that level."""
        return self._rank(level) <= len(self.scores)

    def threshold(self, level: float) -> float:
        """Return the conformal quantile; or the highest held-out score, where there are too few."""
        return float(self.scores[min(self._rank(level), len(self.scores)) - 1])

    def is_anomaly(self, scores: np.ndarray, level: float) -> np.ndarray:
        return scores > self.threshold(level) * (1 + _ROUNDING)

    def score(self, facts: np.ndarray, predictions: np.ndarray) -> AnomalyScores:
        measures = _measures(facts, predictions, self.errors)
        relative = measures.sizes / self.units
        causes = measures.causes[np.arange(len(facts)), relative.argmax(1)]
        return AnomalyScores(relative.max(1), causes)

    def dump(self) -> dict[str, Any]:
        return {name: torch.from_numpy(array) for name, array in asdict(self).items()}

    @staticmethod
    def load(state: Mapping[str, Any], channels: int, detectors: int) -> Alarms:
        arrays = [
            stored_array(state, "errors", (channels,)),
            stored_array(state, "units", (detectors + 1,)),
            stored_array(state, "scores", (None,)),
        ]
        require_stored(all(len(array) and (array > 0).all() for array in arrays), "threshold")
        return Alarms(*arrays)

    def _rank(self, level: float) -> int:
        return max(math.ceil((len(self.scores) + 1) * level - 1e-9), 1)


def _measures(
    facts: np.ndarray, predictions: np.ndarray, usual_errors: np.ndarray
) -> AnomalyScores:
    """Return a column of sizes and one of causes for each measure."""
    errors = np.nan_to_num(np.abs(facts["actual"] - predictions)) / usual_errors
    # A member that lacks a feature errs for that reason.
    largest = np.where(facts["complete"], errors.max(1), 0)
    return AnomalyScores(
        np.column_stack([facts["scores"], largest]),
        np.column_stack([facts["causes"], errors.argmax(1)]),
    )
