"""What the backend asks the segments to train, and what it hears back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from pg_automl.hyperparameters.config import Config

Outcome = Literal["stopped", "diverged", "failed"]
"""Why a run ended before its schedule did. "stopped" is a recipe's choice, and no fault."""


@dataclass(frozen=True, order=True)
class Position:
    """How far a run has come. Training can pause and carry on at any step."""

    clock: int = 0
    """The search's iteration counter, after the last iteration that the run completed."""
    phase: int = 0
    step: int = 0


@dataclass(frozen=True)
class Evaluation:
    clock: int
    """The iteration in which, or at whose end, it was made."""
    epoch: float
    """The run's own passes over the data."""
    training: dict[str, float]
    validation: dict[str, float] | None = None
    listed: bool = True
    """It belongs in `metrics_iters`; the others were made for a recipe."""
    seconds: float = 0.0
    confusion: list[list[float]] | None = None
    """Held-out counts, actual class by predicted class, when the classes are few."""

    @property
    def held_out(self) -> dict[str, float]:
        return self.training if self.validation is None else self.validation


@dataclass(frozen=True)
class RunState:
    """A run's state. Blobs are named, and live in the service's folder for the fit."""

    position: Position = field(default_factory=Position)
    checkpoint: str | None = None
    """All that training needs to carry on from `position`."""
    weights: str | None = None
    """The weights to store, should this run be kept."""
    kept: Evaluation | None = None
    """The scores of `weights`."""
    outcome: Outcome | None = None
    error: str | None = None
    kibibytes: float | None = None
    seconds: float = field(default=0.0, compare=False)
    """The seconds that its cohorts have spent on segments. A refit's time is planned from them."""


@dataclass(frozen=True)
class Job:
    """Train one run of a trial through one round."""

    key: int
    run: int
    config: Config
    split: int | None
    """The fold that is held out; None trains on every row."""
    created: int
    """The clock when the trial began."""
    max_iterations: int
    """The iterations that it gets if it is always promoted."""
    start: int
    stop: int
    state: RunState = field(default_factory=RunState)
    initial: str | None = None
    """A blob of weights to start from."""

    @property
    def outstanding(self) -> bool:
        return self.state.outcome is None and self.state.position.clock < self.stop


@dataclass(frozen=True)
class Update:
    key: int
    run: int
    state: RunState
    evaluations: tuple[Evaluation, ...] = ()
    """Those made since the previous update."""


@dataclass(frozen=True)
class Blend:
    """How some trials' predictions are best put together."""

    weights: tuple[float, ...]
    """One for each trial. They add up to 1."""
    temperature: float
    evaluation: Evaluation
    tied: bool = False
    """The rows cannot tell it from the best trial, so it wins even with a worse score."""
