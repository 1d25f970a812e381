"""One way to score predictions, whoever made them."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

Predictions: TypeAlias = pd.Series | pd.DataFrame
"""By sample id: a number or class for each, or a column of probabilities for each class."""

LEAST_PROBABILITY = 1e-15


def score(metric: str, truth: pd.Series, predictions: Predictions) -> float:
    """Raises `KeyError` unless every row of `truth` was predicted."""
    predictions = predictions.loc[truth.index]
    match metric:
        case "rmse":
            return float(np.sqrt(np.mean((predictions.to_numpy() - truth.to_numpy()) ** 2)))
        case "mae":
            return float(np.mean(np.abs(predictions.to_numpy() - truth.to_numpy())))
        case "accuracy":
            classes = predictions.idxmax(axis=1) if predictions.ndim == 2 else predictions
            return float(np.mean(classes.to_numpy() == truth.to_numpy()))
        case "auc":
            positive = truth.max()
            return float(roc_auc_score(truth == positive, predictions[positive]))
        case "loss":
            actual = pd.get_dummies(truth)
            given = predictions.reindex(columns=actual.columns, fill_value=0.0).to_numpy(float)
            return float(-np.log(given[actual.to_numpy()].clip(LEAST_PROBABILITY)).mean())
    raise ValueError(f"unknown metric {metric}")


def error(metric: str, value: float) -> float:
    """A score as an error: less is better, and 0 is perfect."""
    return 1 - value if metric in ("auc", "accuracy") else value
