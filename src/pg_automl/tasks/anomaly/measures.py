"""How a model's members, with what is learnt beside them, measure how strange a row is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pg_automl.inference.model import Model, ModelCard, tempered
from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.detectors.family import MOST_SURPRISE, DetectorMember
from pg_automl.models.detectors.fleet import FleetDetector
from pg_automl.models.readings import ScaledReadings
from pg_automl.models.states import require_stored
from pg_automl.tasks.anomaly.windows import DEFAULT_WINDOW
from pg_automl.tasks.workflow import HeldOutRows

BLOCK_ROWS = 4096
"""So many rows are measured at once. Their windows take some megabytes."""
_GUARD_SHARE = 0.5
"""A guard counts for less than the ranked detectors, so it speaks only of what is plain."""
_WINDOW_GUARD_LIMIT = 3.0
"""Enough to alarm. Any more, and the rows after a large fault would outrank small faults."""


class Measures(ABC):
    """It learns while a fit is prepared, or loads a model. Its results have a column a measure."""

    count: int
    least_unit: float
    """A measure is never divided by less, however small it was on the held-out rows."""
    window: int
    """Once it has loaded a model: the steps that a row's measures depend on, its own among them."""

    def __init__(self, groups: int, channels: int) -> None:
        self.groups = groups
        self.channels = channels

    @abstractmethod
    def of_held_out(
        self, card: ModelCard, held_out: HeldOutRows, normal: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the sizes of some held-out rows, and the state to store. `normal` masks some."""

    @abstractmethod
    def load(self, state: Mapping[str, Any], model: Model) -> None: ...

    @abstractmethod
    def of_readings(self, readings: ScaledReadings) -> AnomalyScores: ...


class DetectorMeasures(Measures):
    """The members are detectors, and the measure is their mean on a logarithmic scale.

    Guards find the plain faults that the planted or labelled ones did not ask for. One judges each
    reading by itself, and so serves a reading with no history. Another finds a stuck sensor.
    """

    count = 1
    least_unit = 0.1

    def __init__(self, groups: int, channels: int, longest: int) -> None:
        """`longest` is the longest window of the search."""
        super().__init__(groups, channels)
        self._guards = [FleetDetector("components", 1, channels, groups)]
        if longest >= DEFAULT_WINDOW:
            self._guards.append(FleetDetector("moments", DEFAULT_WINDOW, channels, groups))

    def learn(self, path: Path, check: Callable[[], object]) -> DetectorMeasures:
        """Learn the guards from some saved readings, and score them. This runs on a segment."""
        readings = ScaledReadings.load(path)
        for guard in self._guards:
            for _ in guard.learn(readings.without_faults()):
                check()
        blocks = (_largest(self._of_guards(block)) for block in readings.blocks(BLOCK_ROWS))
        self._guarded = np.concatenate([block.sizes for block in blocks])
        return self

    def of_held_out(
        self, card: ModelCard, held_out: HeldOutRows, normal: np.ndarray
    ) -> tuple[np.ndarray, dict[str, Any]]:
        shares = tempered(held_out.predictions, 1 / card.temperature)[:, 1].numpy()
        sizes = np.maximum(np.expm1(shares * MOST_SURPRISE), self._guarded[held_out.places])
        return sizes[:, None], {"guards": [guard.state() for guard in self._guards]}

    def load(self, state: Mapping[str, Any], model: Model) -> None:
        shape = model.encoder.detection
        assert shape
        require_stored((shape.groups, shape.channels) == (self.groups, self.channels), "detector")
        for guard, own in zip(self._guards, state["guards"], strict=True):
            guard.load(own)
        self._detectors = [m.detector for m in model.networks if isinstance(m, DetectorMember)]
        require_stored(len(self._detectors) == len(model.networks), "member")
        weights = np.array([member.weight for member in model.card.members])
        self._weights = weights / weights.sum()
        self.window = max(detector.window for detector in self._detectors + self._guards)

    def of_readings(self, readings: ScaledReadings) -> AnomalyScores:
        """The cause is the channel that the members blame, each by its share of the mean."""
        rows = np.arange(len(readings))
        blame = np.zeros((len(readings), self.channels))
        for detector, weight in zip(self._detectors, self._weights, strict=True):
            scores = detector.predict(readings)
            blame[rows, scores.causes] += weight * np.log1p(scores.sizes)
        mean = AnomalyScores(np.expm1(blame.sum(axis=1)), blame.argmax(axis=1))
        sizes, causes = _largest([mean, *self._of_guards(readings)])
        return AnomalyScores(sizes[:, None], causes[:, None])

    def _of_guards(self, readings: ScaledReadings) -> list[AnomalyScores]:
        found = []
        for guard in self._guards:
            sizes, causes = guard.predict(readings)
            limit = _WINDOW_GUARD_LIMIT if guard.window > 1 else np.inf
            found.append(AnomalyScores(np.minimum(_GUARD_SHARE * sizes, limit), causes))
        return found


def _largest(several: list[AnomalyScores]) -> AnomalyScores:
    sizes, causes = map(np.array, zip(*several, strict=True))
    return AnomalyScores(sizes.max(axis=0), np.choose(sizes.argmax(axis=0), causes))
