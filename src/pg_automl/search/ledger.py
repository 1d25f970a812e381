"""What a search has planned, tried and promoted. Its tables hold exactly this."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pg_automl.common.serial import stored_as
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.metrics import direction
from pg_automl.search.jobs import Evaluation, Job, Position, RunState, Update
from pg_automl.search.plan import Plan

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
    created: int = field(metadata=stored_as("born"))
    """The clock when it began."""
    max_iterations: int = field(metadata=stored_as("horizon"))
    sweep: int = 0
    s: int | None = None
    i: int | None = None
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

    @property
    def open(self) -> bool:
        return self.status in ("pending", "running")

    @property
    def clock(self) -> int:
        return max((run.state.position.clock for run in self.runs), default=self.created)

    @property
    def waiting(self) -> bool:
        """Some run has yet to finish the round."""
        states = (run.state for run in self.runs)
        return self.open and any(not s.outcome and s.position.clock < self.until for s in states)

    def final(self) -> Evaluation | None:
        """The scores of the weights to store, averaged over the runs."""
        if self.status in ("diverged", "failed"):
            return None
        if self.kind != "trial":
            return self.borrowed if self.status == "completed" else None
        kept = [run.state.kept for run in self.runs if run.state.kept]
        return mean_evaluation(kept) if kept and len(kept) == len(self.runs) else None

    def jobs(self, start: int) -> list[Job]:
        return [
            Job(self.key, index, self.config, run.split, self.created, self.max_iterations, start,
                self.until, run.state, self.initial)
            for index, run in enumerate(self.runs)
        ]  # fmt: skip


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


class Ledger:
    def __init__(self, plan: Plan, trials: Iterable[Trial] = ()) -> None:
        self.plan = plan
        self.trials = {trial.key: trial for trial in sorted(trials, key=lambda t: t.key)}
        self.changed: set[int] = set()
        """Keys of the trials that differ from their stored rows."""

    @property
    def next_key(self) -> int:
        return max(self.trials, default=0) + 1

    def of_kind(self, kind: TrialKind) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.kind == kind]

    def add(self, trial: Trial) -> None:
        if trial.kind != "ensemble":
            trial.initial = trial.initial or self.plan.starting.get(str(trial.config.model_id))
            folds = self.plan.search.get("folds", 1)
            splits = [None] if trial.kind == "refit" else list(range(folds))
            start = RunState(Position(trial.created))
            replicas = range(self.plan.search.get("replicas", 1))
            trial.runs = [Run(split, start) for _ in replicas for split in splits]
        self.trials[trial.key] = trial
        self.changed.add(trial.key)

    def send(self, trial: Trial, until: int, i: int | None) -> None:
        if trial.open and trial.until < until:
            trial.status, trial.until, trial.i = "running", until, i
            self.changed.add(trial.key)

    def record(self, update: Update) -> None:
        trial = self.trials[update.key]
        trial.runs[update.run].state = update.state
        trial.runs[update.run].history += update.evaluations
        self.changed.add(trial.key)
        if not trial.waiting:
            self.settle(trial)

    def settle(self, trial: Trial) -> None:
        """Close a trial that one of its runs has ruined, or whose runs have all stopped."""
        for state in (run.state for run in trial.runs):
            if state.outcome == "diverged" or state.outcome == "failed":
                trial.error = state.error
                self.close(trial, state.outcome)
                return
        if trial.runs and all(run.state.outcome for run in trial.runs):
            self.close(trial, "completed")

    def close(self, trial: Trial, status: Status) -> None:
        trial.status = status
        self.changed.add(trial.key)

    def abandon(self) -> None:
        """End a search that will not be resumed. Trials that never got a score leave no trace."""
        for trial in [trial for trial in self.trials.values() if trial.open]:
            self.settle(trial)
            if trial.open and trial.final():
                self.close(trial, "pruned")
            elif trial.open:
                del self.trials[trial.key]
                self.changed.add(trial.key)

    def score(self, trial: Trial) -> float | None:
        final = trial.final()
        return final.held_out.get(self.plan.objective) if final else None

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Best first; ties go to the lower key, and trials with no score come last."""
        sign = direction(self.plan.objective)

        def rank(trial: Trial) -> tuple[float, int]:
            score = self.score(trial)
            return math.inf if score is None else sign * score, trial.key

        return sorted(trials, key=rank)

    def leaders(self, count: int | None = None) -> list[Trial]:
        """The best of the searched trials that have a score."""
        scored = (trial for trial in self.of_kind("trial") if self.score(trial) is not None)
        return self.ranked(scored)[:count]

    def finalists(self) -> list[Trial]:
        """The leaders that the winner is made of."""
        leaders = self.leaders(self.plan.search.get("ensemble", 1))
        factor = self.plan.search.get("ensemble_within")
        losses = [final.held_out["loss"] for trial in leaders if (final := trial.final())]
        pairs = zip(leaders, losses, strict=True)
        return [
            t for t, loss in pairs if t is leaders[0] or not factor or loss <= factor * losses[0]
        ]

    def winner(self) -> Trial | None:
        """The best trial, or the refit or ensemble that was made of the best."""
        leaders = self.finalists()
        if not leaders:
            return None
        made = [t for t in self.trials.values() if t.kind != "trial" and t.status == "completed"]
        for lineage in (leaders, leaders[:1]):
            keys = [trial.key for trial in lineage]
            for trial in reversed(made):
                if self.origins(trial) == keys:
                    return trial
        return leaders[0]

    def origins(self, trial: Trial) -> list[int]:
        """The searched trials that `trial` was made of."""
        if trial.kind == "trial":
            return [trial.key]
        return [key for parent in trial.parents for key in self.origins(self.trials[parent])]

    def members(self, trial: Trial) -> list[tuple[Trial, Run]]:
        """The runs whose weights make up `trial`'s stored model."""
        if trial.kind == "ensemble":
            return [pair for key in trial.parents for pair in self.members(self.trials[key])]
        return [(trial, run) for run in trial.runs]

    def kept(self) -> list[Trial]:
        """The trials whose models belong in the model table, the winner first."""
        winner = self.winner()
        others = [trial for trial in self.leaders() if trial is not winner]
        return [winner, *others][: self.plan.keep_models] if winner else []

    def needed_blobs(self) -> set[str]:
        """What the search may yet carry on from or store; the rest can be deleted."""
        count = self.plan.keep_models
        count = count and max(count, self.plan.search.get("ensemble", 1))
        # An open trial's score can still fall, which would let a closed one back in.
        closed = [trial for trial in self.leaders() if not trial.open][:count]
        made = [trial for trial in self.trials.values() if trial.kind != "trial"]
        alive = [trial for trial in self.trials.values() if trial.open]
        names = [run.state.weights for t in closed + made + alive for _, run in self.members(t)]
        names += [run.state.checkpoint for trial in alive for run in trial.runs]
        names += [trial.initial for trial in alive]
        names += self.plan.starting.values()
        return {name for name in names if name}
