"""The rows of a detector's search: a sample of the readings, and faults to rank detectors on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.data.rows.holdout import FixedHoldout, Split
from pg_automl.models.readings import ScaledReadings

FACTS = np.dtype(
    [
        ("group", np.int32),
        ("position", np.float64),  # from 0 to 1; it decides the row's fold
        ("held", np.bool_),  # where there is a single hold-out
        ("faulty", np.bool_),
        ("clean", np.bool_),  # no fault lies in its window
        ("weight", np.float64),  # the source's rows that it stands for; zero for a copy
    ]
)
_STRETCH = 256
"""Readings are sampled so many at a time, since each needs those before it."""
_FURTHEST_NORMAL = 100.0
"""In spreads. A value beyond it is an error of entry, and must not raise a threshold."""


class DetectorExamples(NamedTuple):
    readings: ScaledReadings
    facts: np.ndarray
    """Of each row, of the type `FACTS`."""

    @staticmethod
    def joined(parts: list[DetectorExamples], window: int) -> DetectorExamples:
        readings = ScaledReadings.joined([part.readings for part in parts], window)
        facts = np.concatenate([part.facts for part in parts])
        facts["group"] = readings.own_groups
        facts["faulty"] = readings.faulty[readings.rows]
        facts["clean"] = ~readings.follows_fault(window)
        far = (np.abs(readings.values) > _FURTHEST_NORMAL) & ~readings.faulty[:, None]
        return DetectorExamples(readings.with_values(np.where(far, np.nan, readings.values)), facts)


@dataclass(frozen=True)
class StretchFolds:
    """Each fold holds out a stretch of every series, so that all its behaviour is calibrated on."""

    facts: np.ndarray

    def split(self, count: int) -> Split:
        single = replace(FixedHoldout(self.facts["held"]).split(1), refitted=True)
        if count == 1:
            return single
        folds = (self.facts["position"] * count).astype(np.int64)
        normal = (self.facts["weight"] > 0) & ~self.facts["faulty"]
        if len(np.unique(folds[normal])) < count:
            raise BadData(f"the series are too short to make {count} folds")
        return replace(single, folds=folds)


def sample_stretches(places: np.ndarray, most: int, window: int) -> np.ndarray:
    """Return at most about `most` of some ascending places, in runs that share their history."""
    if len(places) <= most:
        return places
    length = 1 if window == 1 else min(max(_STRETCH, window), most // 8 + 1)
    stretches = np.arange(len(places)) // length
    chosen = np.random.default_rng(0).permutation(stretches[-1] + 1)[: most // length]
    return places[np.isin(stretches, chosen)]
