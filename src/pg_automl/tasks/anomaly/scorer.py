"""A stored detector, ready to score readings."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pg_automl.common.errors import WrongState
from pg_automl.inference.model import Model
from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.readings import ScaledReadings
from pg_automl.tasks.anomaly.alarms import Alarms
from pg_automl.tasks.anomaly.errors import ErrorMeasures
from pg_automl.tasks.anomaly.measures import BLOCK_ROWS, DetectorMeasures, Measures
from pg_automl.tasks.anomaly.normal import FURTHEST, Normal


class AnomalyScorer:
    def __init__(self, model: Model) -> None:
        state = model.task_state
        stream = model.encoder.stream
        self.normal = Normal.load(state["normal"])
        groups, channels = self.normal.means.shape
        self._measures: Measures
        if model.encoder.detection:
            self._measures = DetectorMeasures(groups, channels, model.encoder.detection.windows[-1])
        else:
            self._measures = ErrorMeasures(groups, channels, stream.window if stream else None)
        self._alarms = None
        if state["alarms"]:
            self._measures.load(state["measures"], model)
            self._alarms = Alarms.load(state["alarms"], groups, self._measures.count)

    @property
    def alarms(self) -> Alarms:
        if self._alarms is None:
            raise WrongState(
                "this model's scores on held-out rows are not known",
                "Train it again, with more time.",
            )
        return self._alarms

    @property
    def window(self) -> int:
        """The steps of scaled readings that a score depends on, the row's own among them."""
        return self._measures.window

    def score(
        self, readings: ScaledReadings, check: Callable[[], None] = lambda: None
    ) -> AnomalyScores:
        """A row with no known value has the score NaN, and one with an infinity the highest."""
        alarms = self.alarms
        # Rounding to float32 hides how the last digits of a product follow the size of a block.
        sizes = np.empty(len(readings), np.float32)
        causes = np.empty(len(readings), np.int16)
        for index, block in enumerate(readings.blocks(BLOCK_ROWS)):
            check()
            block = block.with_only_history(self.window)
            scores = alarms.score(self._measures.of_readings(block), block.own_groups)
            own = np.abs(block.own)
            beyond = own >= FURTHEST
            far = beyond.any(axis=1)
            span = slice(index * BLOCK_ROWS, (index + 1) * BLOCK_ROWS)
            sizes[span] = np.where(far, FURTHEST, scores.sizes.clip(max=FURTHEST))
            sizes[span][np.isnan(own).all(axis=1)] = np.nan
            causes[span] = np.where(far, beyond.argmax(axis=1), scores.causes)
        return AnomalyScores(sizes, causes)
