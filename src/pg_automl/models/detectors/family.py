"""The family `detector`: a method and a length of window, as a trial of a search."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Schema
from pg_automl.hyperparameters.grids import Grids
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.batch import Batch
from pg_automl.models.detectors import DETECTORS, detector_named
from pg_automl.models.detectors.fleet import FleetDetector
from pg_automl.models.detectors.prototypes import Prototypes
from pg_automl.models.family import BatchMember, Family, Params, RowSample

MOST_SURPRISE = 30.0
"""A surprise is the logarithm of one plus a score, and no finite reading has more."""
_LEAST_SHARE = 1e-9
"""Of that, so that the logarithm in a loss is finite."""
_RESERVED_SHARE = 1 / 3
"""For the prototypes of the longest window. They see a wrong shape, which few planted faults
have and many real ones do."""


class DetectorMember(BatchMember):
    """The search asks for the probability of a fault, and gets the row's share of `MOST_SURPRISE`.

    That ranks the rows alike, and the mean that an ensemble takes is then the mean surprise.
    """

    links = ("identity",)
    most_rows = 1_000_000  # more than a detector's search has
    scored_briefly = True

    def __init__(self, detector: FleetDetector) -> None:
        self.detector = detector

    def learn(self, rows: RowSample) -> Iterator[None]:
        parts = [batch.readings for batch in rows.batches() if batch.readings]
        readings = replace(parts[0], rows=np.concatenate([part.rows for part in parts]))
        return self.detector.learn(readings.without_faults())

    def predict(self, inputs: Batch) -> Tensor:
        assert inputs.readings
        surprises = np.log1p(self.detector.predict(inputs.readings).sizes)
        shares = (surprises / MOST_SURPRISE).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
        return torch.from_numpy(np.column_stack([1 - shares, shares]))

    def state(self) -> dict[str, Tensor]:
        return self.detector.state()

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.detector.load(state)

    def size(self) -> int:
        return self.detector.size()

    def cost(self) -> float:
        return self.detector.cost()


class Detectors(Family):
    name = "detector"
    uses_optimizer = False
    parameters = {
        "method": Parameter(str, "prototypes", choices=tuple(DETECTORS)),
        "window": Parameter(int, 1, low=1),
    }

    def space(self, schema: Schema, given: Params) -> Sequence[Grids]:
        """Try each method with the windows that suit it, unless the caller has named either."""
        assert schema.detection
        channels = schema.detection.channels
        windows = schema.detection.windows
        if given:
            quick = [method for method in DETECTORS if not detector_named(method).slow]
            return [_grids({"method": quick, "window": list(windows)})]
        return [
            _grids({"method": method, "window": window}, detector_named(method).slow)
            for window in windows
            for method in DETECTORS
            if detector_named(method).suits(channels, window)
        ]

    def portfolio(self, schema: Schema) -> Sequence[Grids]:
        entries = self.space(schema, {}) if schema.detection else ()
        return sorted(entries, key=lambda entry: entry.slow)

    def build(self, params: Params, schema: Schema) -> BatchMember:
        shape = schema.detection
        assert shape
        if params["window"] > shape.windows[-1]:
            raise InvalidParameter(
                f"window {params['window']} is longer than this fit's longest, {shape.windows[-1]}",
                "On a stream, raise window_size.",
            )
        detector = FleetDetector(params["method"], params["window"], shape.channels, shape.groups)
        return DetectorMember(detector)

    def reserved_share(self, params: Params, schema: Schema) -> float:
        shape = schema.detection
        assert shape
        window = shape.windows[-1]
        if not shape.planted or (params["method"], params["window"]) != ("prototypes", window):
            return 0.0
        # A window of many channels is read as so few means that it has no shape.
        shaped = Prototypes(shape.channels, window).width == Prototypes(1, window).width
        return _RESERVED_SHARE if shaped else 0.0

    def learner(self, params: Params) -> str:
        return "closed_form"


def _grids(model: dict[str, object], slow: bool = False) -> Grids:
    return Grids(model, {"metrics": ["auc"]}, slow=slow)
