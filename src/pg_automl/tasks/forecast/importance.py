"""How much a forecast owes to each feature, by way of the regression within each window.

Members read that regression's forecast beside the features. So shuffling a feature's own column
leaves most of its effect in place, and here the effect itself is shuffled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from pg_automl.common.findings import FeatureImportance
from pg_automl.inference.understanding.shuffling import ranked

_REPEATS = 3
"""The fewest shuffles that give a usable spread."""
_METRICS: dict[str, Callable[[np.ndarray], float]] = {
    "mae": lambda errors: np.abs(errors).mean(),
    "mse": lambda errors: np.square(errors).mean(),
    "rmse": lambda errors: np.sqrt(np.square(errors).mean()),
}


def importance_of_effects(
    names: Sequence[str], effects: np.ndarray, errors: np.ndarray, metric: str
) -> tuple[FeatureImportance, ...]:
    """`effects` is (held-out rows, features), and like the `errors` is in the rows' units."""
    if not names or metric not in _METRICS:
        return ()
    score = _METRICS[metric]
    random = np.random.default_rng(0)
    losses = np.empty((len(names), _REPEATS))
    for index, effect in enumerate(effects.T):
        effect = effect - effect.mean()
        # What is left of the effect in the errors is the share that the model has not taken up.
        taken = effect * np.clip(1 - errors @ effect / (effect @ effect or 1), 0, 1)
        for repeat in range(_REPEATS):
            losses[index, repeat] = score(errors + taken - random.permutation(taken))
    return ranked(names, losses - score(errors))
