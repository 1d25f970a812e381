"""A trial and its runs: one row of the ledger."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from typing import Literal

from pg_automl.hyperparameters.config import Config
from pg_automl.search.jobs import Evaluation, Job, RunState

Status = Literal["pending", "running", "completed", "pruned", "diverged", "failed"]
TrialKind = Literal["trial", "refit", "ensemble"]


@dataclass
class Run:
    """One training of a trial's configuration: a replica, on one fold."""

    split: int | None
    state: RunState
    history: list[Evaluation] = field(default_factory=list)


@dataclass
class Trial:
    key: int
    config: Config
    created: int
    """The clock when it began."""
    max_iterations: int
    sweep: int = 0
    s: int | None = None
    """Its Hyperband bracket."""
    i: int | None = None
    """The round of that bracket that it was last sent to."""
    kind: TrialKind = "trial"
    parents: tuple[int, ...] = ()
    initial: str | None = None
    """A blob of weights to start from."""
    status: Status = "pending"
    error: str | None = None
    until: int = 0
    """The clock at the end of the last round that it was sent to."""
    runs: list[Run] = field(default_factory=list)
    borrowed: Evaluation | None = None
    """The scores of a trial that has no held-out runs of its own: a refit or an ensemble."""
    weights: tuple[float, ...] = ()
    """The weights of an ensemble's parents. Without them, all count alike."""
    temperature: float = 1.0
    """An ensemble's class probabilities are raised to the power of 1 over this."""
    finalists: tuple[int, ...] = ()
    """The trials that an ensemble's parents were chosen from."""
    provisional: bool = False
    """It is an ensemble or a refit made when a durable search was stopped. Resuming removes it."""
    tied: bool = False
    """The rows cannot tell this ensemble from the best trial, so it wins whatever its score."""

    @property
    def open(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def clock(self) -> int:
        return max((run.state.position.clock for run in self.runs), default=self.created)

    @property
    def iterations(self) -> int:
        return self.clock - self.created

    @property
    def waiting(self) -> bool:
        """Return whether some run has yet to finish the round."""
        states = (run.state for run in self.runs)
        return self.open and any(not s.outcome and s.position.clock < self.until for s in states)

    def final(self) -> Evaluation | None:
        """Return the scores of the weights to store, averaged over the runs."""
        if self.status in ("diverged", "failed"):
            return None
        if self.kind != "trial":
            return self.borrowed if self.status == "completed" else None
        kept = [run.state.kept for run in self.runs if run.state.kept]
        return mean_evaluation(kept) if kept and len(kept) == len(self.runs) else None

    def jobs(self, start: int) -> list[Job]:
        return [
            Job(
                self.key,
                index,
                self.config,
                run.split,
                self.created,
                self.max_iterations,
                start,
                self.until,
                run.state,
                self.initial,
            )
            for index, run in enumerate(self.runs)
        ]


def mean_evaluation(evaluations: list[Evaluation]) -> Evaluation:
    if len(evaluations) == 1:
        return evaluations[0]

    def mean(sides: list[dict[str, float]]) -> dict[str, float]:
        names = dict.fromkeys(name for side in sides for name in side)
        return {name: statistics.fmean(s[name] for s in sides if name in s) for name in names}

    last = max(evaluations, key=lambda evaluation: evaluation.epoch)
    validation = [e.validation for e in evaluations if e.validation is not None]
    matrices = [e.confusion for e in evaluations if e.confusion]
    confusion = [
        [sum(cells) for cells in zip(*rows, strict=True)] for rows in zip(*matrices, strict=True)
    ]
    return Evaluation(
        last.clock,
        last.epoch,
        mean([e.training for e in evaluations]),
        mean(validation) if validation else None,
        any(e.listed for e in evaluations),
        max(e.seconds for e in evaluations),
        confusion or None,
    )
