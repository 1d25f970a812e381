"""Combining a detector's measures into one score, and the thresholds that held-out rows give it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.detectors.fleet import group_quantiles
from pg_automl.models.states import require_stored, stored_array

DEFAULT_LEVEL = 0.99
_LOWEST_CHOSEN_LEVEL = 0.8
"""Labels that the scores cannot tell from normal rows would have every row alarm."""
_ALIGNED_AT = 0.95
"""Measures and series are made to agree at this quantile: in the tail, yet known from few rows."""
_LEAST_SCORE = 1e-3
"""Scores are divided by the threshold, which must not be zero."""
_MOST_SCORES = 5000
"""That are stored. They give every level up to 0.9998."""
_ROUNDING = 1e-4
"""A row just like the one that set a threshold must not pass it by a rounding."""


@dataclass(frozen=True)
class Alarms:
    """A row's score is the largest of its measures, once each is divided by its usual size.

    Unless a call gives a level, a score above 1 is an anomaly.
    """

    units: np.ndarray
    """(groups, measures): what each measure is divided by."""
    scores: np.ndarray
    """Those of the normal held-out rows, ascending. Of many, those at evenly spaced ranks."""

    @staticmethod
    def learn(measures: np.ndarray, facts: np.ndarray, count: int, least_unit: float) -> Alarms:
        """Calibrate on (rows, measures) of normal held-out rows in order, for `DEFAULT_LEVEL`.

        A copy of a row, which has no weight among the `facts`, only sets its group's units.
        """
        groups = facts["group"]
        usual = [group_quantiles(sizes, groups, count, _ALIGNED_AT) for sizes in measures.T]
        units = np.column_stack(usual).clip(least_unit)
        scores = (measures / units[groups]).max(axis=1)
        scores = scores[facts["weight"] >= min(facts["weight"].max(), 1)]
        # A conformal quantile allows for one more high score. Neighbours come as a whole run.
        high = scores > np.quantile(scores, _ALIGNED_AT)
        run = high.sum() / max((np.diff(high, prepend=False) & high).sum(), 1)
        scores = np.sort(np.append(scores, [scores.max()] * max(round(run) - 1, 0)))
        kept = min(len(scores), _MOST_SCORES)
        scores = scores[np.arange(1, kept + 1) * len(scores) // kept - 1].clip(_LEAST_SCORE)
        alarms = Alarms(units, scores)
        return alarms._with_threshold(alarms.threshold(DEFAULT_LEVEL))

    def for_labels(self, scores: np.ndarray, faulty: np.ndarray, weights: np.ndarray) -> Alarms:
        """Move the default threshold to where these rows have the best F1."""
        order = np.argsort(-scores, kind="stable")
        descending = scores[order].clip(_LEAST_SCORE)
        found = (weights * faulty)[order].cumsum()
        f1 = found / (weights[order].cumsum() + found[-1])
        # A threshold lies midway between two different scores.
        cuts = np.sqrt(descending[:-1] * descending[1:])
        allowed = (np.diff(descending) < 0) & (cuts >= self.threshold(_LOWEST_CHOSEN_LEVEL))
        if not (f1[:-1] * allowed).any():
            return self
        return self._with_threshold(float(cuts[(f1[:-1] * allowed).argmax()]))

    def supports(self, level: float) -> bool:
        """Return whether enough rows were held out to set a threshold at that level."""
        return self._rank(level) <= len(self.scores)

    def threshold(self, level: float | None) -> float:
        """Return the conformal quantile; or the highest held-out score, where there are too few."""
        if level is None:
            return 1.0
        return float(self.scores[min(self._rank(level), len(self.scores)) - 1])

    def is_anomaly(self, scores: np.ndarray, level: float | None) -> np.ndarray:
        return scores > self.threshold(level) * (1 + _ROUNDING)

    def sizes(self, measures: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return the scores of (rows, measures)."""
        sizes: np.ndarray = (measures / self.units[groups]).max(axis=1)
        return sizes

    def score(self, measures: AnomalyScores, groups: np.ndarray) -> AnomalyScores:
        """`measures` has a column of sizes and one of causes for each."""
        relative = measures.sizes / self.units[groups]
        causes = measures.causes[np.arange(len(groups)), relative.argmax(axis=1)]
        return AnomalyScores(relative.max(axis=1), causes)

    def dump(self) -> dict[str, Any]:
        return {"units": torch.from_numpy(self.units), "scores": torch.from_numpy(self.scores)}

    @staticmethod
    def load(state: Mapping[str, Any], groups: int, measures: int) -> Alarms:
        units = stored_array(state, "units", (groups, measures))
        scores = stored_array(state, "scores", (None,))
        require_stored(len(scores) and (scores > 0).all() and (units > 0).all(), "threshold")
        return Alarms(units, scores)

    def _with_threshold(self, threshold: float) -> Alarms:
        return Alarms(self.units * threshold, self.scores / threshold)

    def _rank(self, level: float) -> int:
        return max(math.ceil((len(self.scores) + 1) * level - 1e-9), 1)
