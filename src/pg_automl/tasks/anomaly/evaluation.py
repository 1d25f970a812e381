"""How well scores and alarms tell faults from normal rows."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.scoring.metrics import ranking_areas

METRICS = ("average_precision", "auc", "precision", "recall", "f1", "false_alarm_rate")


def detection_measures(
    scores: np.ndarray, alarms: np.ndarray, faulty: np.ndarray
) -> dict[str, float]:
    """Return those of `METRICS` that the rows define. A row with no score ranks lowest."""
    found = np.float64((alarms & faulty).sum())
    with np.errstate(invalid="ignore"):
        measures = {
            "precision": found / alarms.sum(),
            "recall": found / faulty.sum(),
            "f1": 2 * found / (alarms.sum() + faulty.sum()),
            "false_alarm_rate": (alarms.sum() - found) / (~faulty).sum(),
        }
    if faulty.any() and not faulty.all():
        sides = np.array([[faulty], [~faulty]], np.float64)
        auc, average_precision = ranking_areas(np.nan_to_num(scores)[None], *sides)
        measures |= {"auc": auc[0], "average_precision": average_precision[0]}
    return {name: float(value) for name, value in measures.items() if math.isfinite(value)}
