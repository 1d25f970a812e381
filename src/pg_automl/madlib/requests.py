"""What MADlib's calls ask of the service, beyond a search."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.layout import Column
from pg_automl.hyperparameters.config import Architecture
from pg_automl.protocol.predicting import OutputColumn
from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class Surveyed:
    rows: int
    columns: list[Column]
    """The features and then the targets, each with its shape or its classes."""


@dataclass(frozen=True)
class Survey(Request[Surveyed]):
    """Describe the rows received."""


@dataclass(frozen=True)
class Pack(Request[None]):
    labels: list[tuple[str | None, ...]]
    divisor: float
    size: int
    seed: int | None


@dataclass(frozen=True)
class PackedBuffer:
    rows: int
    columns: list[bytes]


@dataclass(frozen=True)
class NextBuffer(Request[PackedBuffer]):
    """The reply has no rows once all have been sent."""


@dataclass(frozen=True)
class OpenKerasModel(Request[None]):
    """As `OpenModel`, for a Keras model that was trained elsewhere and the rows received."""

    architecture: Architecture
    weights: bytes
    divisor: float
    class_values: list[list[str | None]] | None
    outputs: int


@dataclass(frozen=True)
class MeasureLoss(Request[dict[str, float]]):
    """The open model's loss and metrics on the rows received."""

    metrics: list[str]
    use_gpus: bool


@dataclass(frozen=True)
class PredictRanks(Request[list[OutputColumn]]):
    """As `Predict`, with a row for each class that is among the `top` and above `threshold`."""

    use_gpus: bool
    top: int | None
    threshold: float | None
    ranks: bool
