"""What is gained by acting on the rows that a model ranks first."""

from __future__ import annotations

import numpy as np

from pg_automl.common.findings import CurvePoint

POINTS = 100
"""One for each hundredth of the rows."""


def ranking_curve(
    probabilities: np.ndarray, positive: np.ndarray, points: int = POINTS
) -> tuple[CurvePoint, ...]:
    """Return the measures of so many equal steps through the rows, by falling probability.

    A step takes all the rows that tie with its last, since no threshold could part them.
    """
    count = len(probabilities)
    points = min(points, count)
    order = np.argsort(-probabilities)
    falling = probabilities[order]
    hits = np.cumsum(positive[order])
    positives = int(positive.sum())
    negatives = count - positives
    curve = []
    for point in range(1, points + 1):
        threshold = falling[(point * count - 1) // points]
        taken = count - int(np.searchsorted(falling[::-1], threshold))
        true = int(hits[taken - 1])
        curve.append(
            CurvePoint(
                threshold=float(threshold),
                share=taken / count,
                precision=true / taken,
                recall=true / positives if positives else None,
                false_positive_rate=(taken - true) / negatives if negatives else None,
                lift=true * count / (taken * positives) if positives else None,
            )
        )
    return tuple(curve)
