"""The two ends of a stored model's prediction intervals."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import WrongState, WrongType
from pg_automl.data.preprocessor import Preprocessor
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.features import EncodedRows
from pg_automl.inference.understanding.widths import error_features


class Bounds:
    def __init__(self, model: Model) -> None:
        """Refuse a model that has no intervals."""
        self._encoder = model.encoder
        if model.encoder.schema.classifies or model.encoder.schema.embeds:
            raise WrongType(f"level is for a model of numbers, not one for {model.encoder.task}")
        self._profile = model.profile_for("an interval")
        if self._profile.intervals is None:
            raise WrongState(
                "this model has no intervals, since its errors on held-out rows are not known",
                "Train it again with some rows held out.",
            )
        self._intervals = self._profile.intervals
        self._preprocessor = Preprocessor(model.encoder)
        self._floors = [
            0 if target.nonnegative else -np.inf
            for target in model.encoder.targets
            for _ in target.parts
        ]

    def about(
        self, predictions: np.ndarray, rows: EncodedRows, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper ends about the rows' (rows, outputs) predictions."""
        margins = self._intervals.margins(predictions, level)
        if self._profile.forest:
            features = error_features(self._encoder, self._preprocessor, rows, predictions)
            margins *= self._profile.forest.sizes(features)
        if self._profile.growth:
            # A change of level adds as much to a steady row's error as to a typical row's.
            factors = self._profile.growth.at(rows["scalars"])
            added = np.sqrt(factors**2 - 1) * np.maximum(margins, self._typical_margins(level))
            margins = np.hypot(margins, added)
        lower = np.maximum(predictions - margins, np.minimum(self._floors, predictions))
        return lower, predictions + margins

    def _typical_margins(self, level: float) -> np.ndarray:
        """Return each output's root mean square margin over the held-out rows' equal bins."""
        margins = self._intervals.margins(self._intervals.knots.numpy().T, level)
        if self._profile.forest:
            margins = margins * (self._profile.forest.knots * self._profile.forest.ratios).numpy().T
        return np.asarray(np.sqrt((margins**2).mean(0)))
