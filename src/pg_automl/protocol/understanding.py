"""Requests that ask why a model predicts what it does, and whether rows are like its own."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.findings import CurvePoint, FeatureImportance
from pg_automl.common.layout import Notice
from pg_automl.protocol.predicting import PredictRow
from pg_automl.protocol.request import Request


@dataclass(frozen=True)
class Explanation:
    contributions: dict[str, float]
    baseline: float
    output: int
    """The class or target that was explained."""


@dataclass(frozen=True)
class ExplainRow(Request[Explanation | None]):
    """The reply is None where `row`'s own would be."""

    row: PredictRow
    output: int | None
    """None for the predicted class."""
    background_rows: int | None


@dataclass(frozen=True)
class Contribution:
    feature: str
    value: str | None
    size: float


@dataclass(frozen=True)
class ExplainStep(Request[list[Contribution]]):
    """Split up the open model's forecast of one step, from the series received."""

    series: tuple[str | None, ...]
    """Its value in each column of `series_col`."""
    time: int | float
    target: int


@dataclass(frozen=True)
class Importances:
    metric: str
    rows: int
    features: tuple[FeatureImportance, ...]
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class StoredImportance(Request[Importances]):
    """What the fit measured of the open model."""


@dataclass(frozen=True)
class ShuffleFeatures(Request[Importances]):
    """Measure the open model's features on the rows received."""

    metric: str | None
    repeats: int
    max_rows: int


@dataclass(frozen=True)
class FeatureDrift:
    feature: str
    distance: float
    drifted: bool
    detail: str


@dataclass(frozen=True)
class CompareRows(Request[list[FeatureDrift]]):
    """Set the rows received against the open model's training rows."""

    significance: float
    min_distance: float
    prediction: bool = False
    """Compare the model's predictions too."""


@dataclass(frozen=True)
class Curve:
    positive: str
    points: tuple[CurvePoint, ...]
    notices: tuple[Notice, ...]


@dataclass(frozen=True)
class DrawCurve(Request[Curve]):
    """Rank the rows received by the open model's probability of a class."""

    positive: str | None
    since: float | None
