"""Requests that use a stored model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pg_automl.common.layout import Layout, Notice
from pg_automl.common.signature import Signature
from pg_automl.common.time_steps import Stream
from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class ModelDescription:
    layout: Layout
    task: str
    classes: list[str]
    """The targets that are classes."""
    custom_loss: bool
    stream: Stream | None = None


@dataclass(frozen=True)
class OpenModel(Request[ModelDescription]):
    """The model for the rows that this connection sends next."""

    blob: bytes
    needs_profile: str | None = None
    """What is to be done with it, if that needs the summaries that a fit stores."""


@dataclass(frozen=True)
class EarliestTime(Request[int | float]):
    """Ask how far back the open model reads, to answer for the rows of a stream from a time on."""

    since: int | float


@dataclass(frozen=True)
class OutputColumn:
    name: str
    type: str
    lines: bool
    """Its text has a value on each line. Otherwise it is an array literal."""
    whole: bool = False
    """The array literal holds whole numbers, which are quicker read as such."""


@dataclass(frozen=True)
class Predict(Request[list[OutputColumn]]):
    """Start on the rows received."""

    level: float | None = None
    """The level of the intervals to add, of a forecast's bands, or of a detector's threshold."""
    horizon: int | None = None
    since: int | float | None = None
    """The first time of a stream that is written. Earlier rows are only its history."""
    quantiles: tuple[float, ...] = ()
    cumulative: bool = False
    """A forecast is of the total up to each step."""
    total_by: tuple[str, ...] | None = None
    """The series columns to keep. A forecast adds up over the others, unless this is None."""
    within: float | None = None
    """The time by which each row's risk is wanted."""


@dataclass(frozen=True)
class PredictedRows:
    count: int
    texts: list[bytes]
    """One for each column."""
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class NextPredictions(Request[PredictedRows]):
    """The reply has no rows once all have been sent."""


@dataclass(frozen=True)
class MetricValue:
    metric: str
    part: str | None
    """The class or target that it is of."""
    value: float | None
    group: str | None = None
    """The value of the option `by` whose rows it is of."""


@dataclass(frozen=True)
class Evaluated:
    values: list[MetricValue]
    notices: list[Notice]


@dataclass(frozen=True)
class Evaluate(Request[Evaluated]):
    """Score the open model on the rows received."""

    threshold: float | None = None
    positive: str | None = None
    """The class that `threshold` is about."""
    since: int | float | None = None
    """The first time of a stream that is scored."""
    stride: int | None = None
    """The steps between the origins of a backtest."""
    level: float | None = None
    """The level of the bands whose coverage it measures."""
    within: float | None = None
    """The time at which Brier's score is taken."""
    horizon: int | None = None
    """The steps ahead that a backtest scores."""
    after: int | float | None = None
    """The last time that a rival model has learnt from. A backtest scores only later ones."""


@dataclass(frozen=True)
class CachedModel:
    digest: str
    signature: Signature


@dataclass(frozen=True)
class CacheModel(Request[CachedModel]):
    blob: bytes


@dataclass(frozen=True)
class RowPrediction:
    outputs: list[float]
    notices: list[Notice]
    chosen: int | None = None
    """The predicted class."""
    bounds: list[list[float]] | None = None
    """The lower and the upper ends of the outputs' intervals."""
    risk: float | None = None


@dataclass(frozen=True)
class PredictRow(Request[RowPrediction | None]):
    """The reply is None if the service no longer has the model, and was not sent `blob`."""

    digest: str
    statement: float
    """When the SQL statement began, which tells it from the next."""
    values: dict[str, Any]
    shapes: dict[str, list[int]]
    """The shapes of the features that are arrays. Each has the next of `arrays`, as float64."""
    arrays: list[bytes]
    blob: bytes | None = None
    level: float | None = None
    threshold: float | None = None
    positive: str | None = None
    """The class that `threshold` is about."""
    within: float | None = None


@dataclass(frozen=True)
class ExportOnnx(Request[bytes]):
    blob: bytes


@dataclass(frozen=True)
class CompleteModel(Request[bytes]):
    """A model with the pretrained weights that the winner of its search keeps for it."""

    blob: bytes
    winner: bytes
