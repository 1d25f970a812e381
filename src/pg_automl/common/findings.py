"""What a fit measured of a model. It is JSON in the model's blob, so the client can read it too."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FeatureImportance:
    feature: str
    importance: float | None
    """How much worse the score is with this column shuffled. None where it is undefined."""
    spread: float | None
    """Its standard deviation over the shuffles."""


@dataclass(frozen=True)
class CalibrationBin:
    """Held-out rows with like predictions."""

    rows: int
    predicted: float
    """Their mean number; or their mean probability: of the sought class of two, and else of the
    likeliest class."""
    actual: float
    """Their mean target; or the share of them that are of that class."""
    low: float = 0.0
    """With `high`: of a number, the tenth and ninetieth percentile of actual less predicted."""
    high: float = 0.0


@dataclass(frozen=True)
class CurvePoint:
    """The rows whose probability of some class is at least `threshold`."""

    threshold: float
    share: float
    """Of all rows."""
    precision: float
    recall: float | None
    false_positive_rate: float | None
    lift: float | None
    """Their precision, over that of rows picked at random."""


@dataclass(frozen=True)
class Findings:
    metric: str
    """The fit's objective, or the nearest metric to it that needs no custom function."""
    constant: tuple[float, ...] = ()
    """The guess that ignores the features: each class's share, or each target's mean."""
    rows: int = 0
    """The held-out rows that the scores and plots are of."""
    scores: dict[str, float] = field(default_factory=dict)
    baseline: dict[str, float] = field(default_factory=dict)
    """The scores of `constant`."""
    confusion: list[list[float]] | None = None
    calibration: tuple[CalibrationBin, ...] = ()
    """Of the first target."""
    curve: tuple[CurvePoint, ...] = ()
    """With two classes, that of the class whose place is `sought`."""
    sought: int | None = None
    """The class that a user looks for: the objective's, or else the rarer."""
    importance: tuple[FeatureImportance, ...] = ()
    """By `metric`, the largest first. Only the winner of a search that has ended has any."""
    importance_rows: int = 0
