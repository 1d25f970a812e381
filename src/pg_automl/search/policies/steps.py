"""What a policy may ask the driver to do next."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from pg_automl.common.seeds import derive
from pg_automl.hyperparameters.config import Config
from pg_automl.search.jobs import Blend
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies.observations import Observation, observations
from pg_automl.search.trial import Status, Trial


@dataclass(frozen=True)
class Propose:
    """Draw new configurations, and add each as a trial."""

    count: int
    sampler: str
    created: int
    max_iterations: int
    sweep: int = 0
    s: int | None = None

    def add(self, ledger: Ledger, ask: Callable[[list[Observation], int], list[Config]]) -> None:
        """Take this step. `ask` puts the observed and a seed to a sampler that learns."""
        tried = [trial.config for trial in ledger.of_kind("trial")]
        seed = derive(ledger.plan.seed, "configurations", len(tried))
        observed = [] if self.sampler == "random" else observations(ledger)
        if len({seen.rank for seen in observed} - {None}) > 1:
            configs = ask(observed, seed)
        else:  # nothing to learn from
            configs = ledger.plan.space.sample(self.count, seed, tried)
        for key, config in enumerate(configs, start=ledger.next_key):
            ledger.add(Trial(key, config, self.created, self.max_iterations, self.sweep, self.s))


@dataclass(frozen=True)
class AddTrial:
    """Add a trial whose configuration is already known."""

    trial: Trial


@dataclass(frozen=True)
class Round:
    """Train from clock `start` to `stop`, in one dispatch.

    It lists every trial that began the round, even one that has since ended, so that a resumed
    search cuts the same cohorts. Beside each is its `i`.
    """

    entrants: list[tuple[Trial, int | None]]
    start: int
    stop: int
    index: int = 0
    promotions: dict[int, int] = field(default_factory=dict)
    """How many trials of each bracket go on to another round."""
    reported: bool = False
    """A NOTICE tells of it."""

    def outranked(self, ledger: Ledger) -> list[Trial]:
        """Return the trials that can no longer be promoted, whatever the unfinished ones do."""
        found = []
        for s, places in self.promotions.items():
            done = (t for t, _ in self.entrants if t.s == s and t.open and not t.waiting)
            found += ledger.ranked(done)[places:]
        return found

    @property
    def outstanding(self) -> bool:
        return any(t.open and (t.until < self.stop or t.waiting) for t, _ in self.entrants)


@dataclass(frozen=True)
class Overlap:
    """Have these rounds under way side by side, until some trial ends its own."""

    rounds: list[Round]


@dataclass(frozen=True)
class Close:
    trials: list[Trial]
    status: Status


@dataclass(frozen=True)
class Weigh:
    """Choose each finalist's weight from its held-out predictions, and add their ensemble."""

    finalists: list[Trial]

    def add(self, ledger: Ledger, blend: Blend) -> Trial:
        """Take this step, given the service's answer."""
        ranked = sorted(zip(blend.weights, self.finalists, strict=True), key=lambda pair: -pair[0])
        weights, parents = zip(*(pair for pair in ranked if pair[0]), strict=True)
        ensemble = Trial(
            ledger.next_key,
            parents[0].config,
            created=0,
            max_iterations=0,
            sweep=parents[0].sweep,
            kind="ensemble",
            parents=tuple(trial.key for trial in parents),
            status="completed",
            borrowed=blend.evaluation,
            weights=weights,
            temperature=blend.temperature,
            finalists=tuple(trial.key for trial in self.finalists),
            tied=blend.tied,
        )
        ledger.add(ensemble)
        return ensemble


Step = Propose | AddTrial | Round | Overlap | Close | Weigh
