"""One kind of detector for all of a fit's series, with scores on a scale that all kinds share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from pg_automl.models.detectors import detector_named
from pg_automl.models.detectors.detector import AnomalyScores, Detector
from pg_automl.models.member import Member
from pg_automl.models.readings import ScaledReadings
from pg_automl.models.states import require_stored, stored_array

_FEWEST_OWN_ROWS = 200
"""A series with fewer shares a detector, which learns more from series like it."""
_MOST_OWN = 64
"""In a larger fleet all series share a detector, or the model would grow with the fleet."""
_TAIL = 0.99
"""A detector's scores are scaled from their median to this quantile, where alarms begin."""
_PRIOR_ROWS = 50
"""A series' own quantiles are weighed against those of a typical series, as if of so many rows."""
_LEAST_REACH = 0.05
"""From the median to the tail. A series that never changed must not alarm on a rounding."""
_SHARPNESS = 4.0
"""Of the bend that keeps a score below the median above zero, and so in order."""
_CALIBRATED_ROWS = 10_000
"""Each half of the rows has so many of them scored."""
_BLOCK_ROWS = 2048


class FleetDetector(Member[ScaledReadings, ScaledReadings, AnomalyScores]):
    """A score is about 0 at the median of a series' normal rows, and 1 at their 99th percentile.

    The last group stands for any series that has no normal of its own.
    """

    def __init__(self, method: str, window: int, channels: int, groups: int) -> None:
        self.window = window
        self._kind = detector_named(method)
        self._channels = channels
        self._groups = groups
        self._detectors: list[Detector] = []

    def learn(self, rows: ScaledReadings) -> Iterator[None]:
        """Have each half of every series scored by the other half, and then learn from both."""
        rows = rows[np.lexsort((rows.rows, rows.own_groups))]
        groups = rows.own_groups
        counts = np.bincount(groups, minlength=self._groups)
        self._choices = self._assign(counts)
        later = np.arange(len(rows)) >= (counts.cumsum() - counts / 2)[groups]
        scored = []
        sizes = []
        for half in (later, ~later):
            yield from self._learn_each(rows[~half])
            scored.append(_sample(np.flatnonzero(half), _CALIBRATED_ROWS))
            for block in rows[scored[-1]].blocks(_BLOCK_ROWS):
                sizes.append(self._unscaled(block).sizes)
                yield
        held_out = np.concatenate(sizes), groups[np.concatenate(scored)], self._groups
        self._quantiles = np.column_stack([group_quantiles(*held_out, q) for q in (0.5, _TAIL)])
        yield from self._learn_each(rows)

    def predict(self, inputs: ScaledReadings) -> AnomalyScores:
        sizes, causes = self._unscaled(inputs)
        median, tail = self._quantiles[inputs.own_groups].T
        scaled = (sizes - median) / np.maximum(tail - median, _LEAST_REACH)
        return AnomalyScores(np.logaddexp(0, _SHARPNESS * scaled) / _SHARPNESS, causes)

    def state(self) -> dict[str, Tensor]:
        state = {
            "choices": torch.from_numpy(self._choices.astype(np.float64)),
            "quantiles": torch.from_numpy(self._quantiles),
        }
        for index, detector in enumerate(self._detectors):
            state |= {f"{index}.{name}": tensor for name, tensor in detector.state().items()}
        return state

    def load(self, state: Mapping[str, Tensor]) -> None:
        choices = stored_array(state, "choices", (self._groups,))
        require_stored(((choices >= 0) & (choices <= _MOST_OWN + 1)).all(), "detector")
        self._choices = choices.astype(np.int64)
        self._quantiles = stored_array(state, "quantiles", (self._groups, 2))
        self._detectors = []
        for index in range(self._choices.max() + 1):
            prefix = f"{index}."
            own = {n.removeprefix(prefix): t for n, t in state.items() if n.startswith(prefix)}
            self._detectors.append(self._kind(self._channels, self.window))
            self._detectors[-1].load(own)

    def size(self) -> int:
        return super().size() if self._detectors else 0

    def cost(self) -> float:
        return max((detector.cost() for detector in self._detectors), default=1)

    def _assign(self, counts: np.ndarray) -> np.ndarray:
        """Return the detector of each group. Any that the groups share is the first."""
        own = counts >= _FEWEST_OWN_ROWS
        if not self._kind.per_series or self._groups > _MOST_OWN + 1:
            own[:-1] = False
        if counts[~own].sum() < _FEWEST_OWN_ROWS // 10 and own.any():
            # They are too few to learn from, and join the longest series.
            return np.where(own, own.cumsum(), own.cumsum()[counts.argmax()]) - 1
        return np.where(own, own.cumsum(), 0)

    def _learn_each(self, rows: ScaledReadings) -> Iterator[None]:
        choices = self._choices[rows.own_groups]
        self._detectors = []
        for index in range(self._choices.max() + 1):
            detector = self._kind(self._channels, self.window)
            own = _sample(np.flatnonzero(choices == index), detector.most_rows)
            yield from detector.learn(detector.read(rows[own] if len(own) else rows))
            self._detectors.append(detector)

    def _unscaled(self, rows: ScaledReadings) -> AnomalyScores:
        choices = self._choices[rows.own_groups]
        scores = AnomalyScores(np.zeros(len(rows)), np.zeros(len(rows), np.int64))
        for index in np.unique(choices):
            own = np.flatnonzero(choices == index)
            detector = self._detectors[index]
            scores.sizes[own], scores.causes[own] = detector.predict(detector.read(rows[own]))
        return scores


def group_quantiles(sizes: np.ndarray, groups: np.ndarray, count: int, level: float) -> np.ndarray:
    """Return a quantile of each group's sizes, drawn towards that of a typical group.

    That of all the sizes would not do, since one wild series would widen it for every other.
    """
    counts = np.bincount(groups, minlength=count)
    ranks = counts.cumsum() - counts + (level * counts).astype(np.int64)
    own = sizes[np.lexsort((sizes, groups))][ranks.clip(max=len(sizes) - 1)]
    typical = np.median(own[counts > 0])
    quantiles: np.ndarray = (counts * own + _PRIOR_ROWS * typical) / (counts + _PRIOR_ROWS)
    return quantiles


def _sample(rows: np.ndarray, most: int) -> np.ndarray:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
