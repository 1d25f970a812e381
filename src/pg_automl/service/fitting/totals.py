"""Making a regression's predictions add up to the true total.

Least squares gives that by itself. A log scale, a floor at zero and early stopping each spoil it
for a skewed target, so the finished model is measured on the source's rows, and rescaled.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from torch import Tensor

from pg_automl.data.encoder import Target
from pg_automl.data.targets.reading import split_targets
from pg_automl.data.targets.skew import wants_means
from pg_automl.inference.model import Model, ModelCard, pack_model
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.service import feature_importance, inference
from pg_automl.service.fitting.rounds import Training
from pg_automl.service.session import Session

_SECONDS = 0.5
"""The counted time that predicting the rows may take."""
_FEWEST_ROWS = 1000
"""A slow model predicts so many all the same, since a heavy tail needs them."""
_TOLERANCE = 0.05
"""A total that is off by a smaller share is left alone, so that the model is as it was scored."""
_SURE = 2
"""The standard errors by which a mere sample of the rows must be off."""


def balanced(
    session: Session, card: ModelCard, weights: list[dict[str, Tensor]], source: ShardRows
) -> ModelCard:
    """Return `card` with the `balance` of each skewed target set from the rows of the source."""
    encoder = card.encoder
    objective = session.get(Training).plan.preparation.objective
    if not wants_means(objective) or not any(map(_is_at_risk, encoder.targets)):
        return card
    most = max(int(_SECONDS / Model.of(card, weights).seconds_per_row), _FEWEST_ROWS)
    sample = source.sample(min(most, feature_importance.rows_that_fit(encoder)))
    model = session.store.write(pack_model(card, weights))
    rows = feature_importance.store_rows(session, encoder, sample)
    predictions = inference.once(session, feature_importance.predicting(model, rows))
    session.store.release([model, rows])
    sampled = len(sample.records) / source.count()
    targets = []
    for target, actual, predicted in zip(
        encoder.targets,
        split_targets(encoder.targets, sample.records["targets"]),
        split_targets(encoder.targets, predictions),
        strict=True,
    ):
        if _is_at_risk(target):
            ratio = ratio_of_totals(actual, predicted, sample.records["weight"], sampled)
            target = replace(target, balance=target.balance * ratio)
        targets.append(target)
    return replace(card, encoder=replace(encoder, targets=tuple(targets)))


def ratio_of_totals(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray, sampled: float
) -> float:
    """Return the true total over the predicted one, or 1 unless they clearly differ.

    The arrays are (rows, outputs), and hold the share `sampled` of the table.
    """
    known = ~np.isnan(actual)
    actual = np.where(known, actual, 0).sum(axis=1) * weights
    predicted = np.where(known, predicted, 0).sum(axis=1) * weights
    if not (actual.sum() > 0 and 0 < predicted.sum() < np.inf):
        return 1.0
    ratio = float(actual.sum() / predicted.sum())
    # The standard error of a ratio estimator, for a sample drawn without replacement.
    error = np.linalg.norm(actual - ratio * predicted) * np.sqrt(1 - sampled) / predicted.sum()
    return ratio if abs(ratio - 1) > max(_TOLERANCE, _SURE * error) else 1.0


def _is_at_risk(target: Target) -> bool:
    """Tell whether it has a log scale, or zero lies within one standard deviation of its mean."""
    near_zero = np.less(target.center, target.scale).any()
    return target.nonnegative and bool(target.log or near_zero)
