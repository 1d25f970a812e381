"""The steps that a policy may ask for, and the ending that all searches share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from pg_automl.common.seeds import derive
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.parameters import Parameter, Registry, with_defaults
from pg_automl.search.ledger import Ledger, Status, Trial
from pg_automl.search.plan import Plan
from pg_automl.search.policies.observations import Observation, observations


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
    """AddTrial a trial whose configuration is already known."""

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

    def outranked(self, ledger: Ledger) -> list[Trial]:
        """Trials that can no longer be promoted, whatever the unfinished ones do."""
        found = []
        for s, places in self.promotions.items():
            done = (t for t, _ in self.entrants if t.s == s and t.open and not t.waiting)
            found += ledger.ranked(done)[places:]
        return found

    @property
    def outstanding(self) -> bool:
        return any(t.open and (t.until < self.stop or t.waiting) for t, _ in self.entrants)


@dataclass(frozen=True)
class Close:
    trials: list[Trial]
    status: Status


@dataclass(frozen=True)
class ScoreEnsemble:
    """Score the average of an ensemble's searched trials on the held-out rows."""

    trial: Trial


Step = Propose | AddTrial | Round | Close | ScoreEnsemble


class SearchSize(NamedTuple):
    """The size of a search, for progress; None where it runs until stopped."""

    rounds: int | None
    iterations: int | None


SHARED_PARAMETERS: Registry = {
    "replicas": Parameter(int, 1, low=1, high=100),
    "folds": Parameter(int, 1, low=1, high=100),
    "refit": Parameter(bool, False),
    "ensemble": Parameter(int, 1, low=1, high=100),
    "ensemble_within": Parameter(float, low=1),
}


class Policy(ABC):
    parameters: ClassVar[Registry]
    budget_keys: ClassVar[tuple[str, ...]] = ()
    """A caller who sets none of these leaves the shape of the search to the family."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.search = self.resolve(plan.search)

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter, checked against the others and the limits."""
        return with_defaults("automl_params key", given, cls.parameters)

    @abstractmethod
    def explore(self, ledger: Ledger) -> Step | None:
        """The next step of the search proper, or None when all its trials are closed."""

    @abstractmethod
    def size(self) -> SearchSize: ...

    def next(self, ledger: Ledger) -> Step | None:
        return self.explore(ledger) or self._conclude(ledger)

    def room(self, ledger: Ledger, wanted: int) -> int:
        """How many of `wanted` new configurations the space still has."""
        tried = len(ledger.of_kind("trial"))
        return max(self.plan.space.distinct(tried + wanted) - tried, 0)

    def _conclude(self, ledger: Ledger) -> Step | None:
        """Refit the leaders on all rows and join them into an ensemble, where the plan says so."""
        leaders = members = ledger.finalists()
        keys = {trial.key for trial in leaders}
        unfinished = (trial for trial in ledger.trials.values() if trial.open)
        if overtaken := [t for t in unfinished if not keys.issuperset(ledger.origins(t))]:
            return Close(overtaken, "pruned")  # by the sweeps that were added after a stop
        if self.search.get("refit"):
            refits = {trial.parents[0]: trial for trial in ledger.of_kind("refit")}
            if step := self._refit(ledger, leaders, refits):
                return step
            # A leader whose refit went wrong stands in for it.
            members = [refits[t.key] if refits[t.key].final() else t for t in leaders]
        if len(members) < 2:
            return None
        parents = tuple(trial.key for trial in members)
        for ensemble in ledger.of_kind("ensemble"):
            if ensemble.parents == parents:
                return ScoreEnsemble(ensemble) if ensemble.open else None
        best = members[0]
        return AddTrial(
            Trial(ledger.next_key, best.config, 0, 0, best.sweep, kind="ensemble", parents=parents)
        )

    def _refit(self, ledger: Ledger, leaders: list[Trial], refits: dict[int, Trial]) -> Step | None:
        """Each trains as long as gave its parent its score, and all end on one clock."""
        finals = {trial.key: final for trial in leaders if (final := trial.final())}
        lengths = {t.key: max(finals[t.key].clock - t.created, 1) for t in leaders}
        start = max((trial.until for trial in ledger.of_kind("trial")), default=0)
        stop = start + max(lengths.values(), default=0)
        for parent in (trial for trial in leaders if trial.key not in refits):
            length = lengths[parent.key]
            refit = Trial(ledger.next_key, parent.config, stop - length, length, parent.sweep)
            refit.kind, refit.parents = "refit", (parent.key,)
            refit.initial, refit.borrowed = parent.initial, finals[parent.key]
            return AddTrial(refit)
        waiting = [trial for trial in refits.values() if trial.open]
        if not waiting:
            return None
        stop = waiting[0].created + waiting[0].max_iterations
        together = [(t, None) for t in refits.values() if t.created + t.max_iterations == stop]
        step = Round(list(together), start, stop, self.size().rounds or 0)
        return step if step.outstanding else Close([t for t, _ in together if t.open], "completed")
