"""Asynchronous successive halving (Li and others, 2020): a trial goes on as soon as it is among
the best that have reached its rung, so no segment waits for a round's slowest trial."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.limits import MAX_ITERATIONS, MAX_TRIALS, check_limit
from pg_automl.hyperparameters.metrics import direction
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import PORTFOLIO_ITERATIONS, Plan
from pg_automl.search.policies import portfolio
from pg_automl.search.policies.base import SHARED_PARAMETERS, Policy, SearchSize
from pg_automl.search.policies.steps import Close, Overlap, Propose, Round, Step
from pg_automl.search.trial import Trial, mean_evaluation

_TRIALS_PER_SEGMENT = 8
"""Under way at once: enough to make cohorts of, and to have work waiting when one ends."""


class Asha(Policy):
    """Each sweep has rungs of its own, and starts as soon as the one before has drawn its last."""

    parameters = {
        "R": Parameter(int, 27, low=1, high=MAX_ITERATIONS),
        "eta": Parameter(int, 3, low=2),
        "num_configs": Parameter(int, low=1),
        "sweeps": Parameter(int, 1, low=0),
        "sampler": Parameter(str, "random", ("random", "tpe")),
        **SHARED_PARAMETERS,
    }
    budget_keys = ("R", "eta", "num_configs")

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._eta = self.search["eta"]
        self._count = self.search["num_configs"]
        self._stops = _stops(self.search["R"], self._eta)
        self._portfolio_size = sum(map(len, plan.portfolio))

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        search = super().resolve(given)
        if search["eta"] > search["R"]:
            raise InvalidParameter(f"R must be at least eta, which is {search['eta']}")
        halvings = len(_stops(search["R"], search["eta"])) - 1
        search["num_configs"] = search["num_configs"] or 3 * search["eta"] ** halvings
        runs = search["num_configs"] * search["replicas"] * search["folds"]
        check_limit("the number of trials", runs, MAX_TRIALS, "Lower R or num_configs.")
        return search

    def size(self) -> SearchSize:
        """Estimate the work. Early promotions that later prove wrong add to it."""
        sweeps = self.search["sweeps"]
        if not sweeps:
            return SearchSize(None, None)
        count = self.plan.space.distinct(self._count)
        lengths = itertools.pairwise([0, *self._stops])
        work = sum(max(count // self._eta**i, 1) * (b - a) for i, (a, b) in enumerate(lengths))
        return SearchSize(None, PORTFOLIO_ITERATIONS * self._portfolio_size + sweeps * work)

    def explore(self, ledger: Ledger) -> Step | None:
        step = portfolio.next_step(ledger)
        if step:
            return step
        first_key = self.plan.first_key + self._portfolio_size
        trials = [trial for trial in ledger.of_kind("trial") if trial.key >= first_key]
        sweep, wanted = self._to_draw(ledger, trials)
        due = [(t, t.i or 0) for t in trials if t.open and (t.waiting or not t.until)]
        for number in sorted({trial.sweep for trial in trials if trial.open}):
            own = [trial for trial in trials if trial.sweep == number]
            found = self._promotions(own, growing=number == sweep and wanted > 0)
            if isinstance(found, Close):
                return found
            due += found
        free = _TRIALS_PER_SEGMENT * self.plan.parallelism - len(due)
        if wanted and free >= min(wanted, _TRIALS_PER_SEGMENT):
            return Propose(min(wanted, free), self.search["sampler"], 0, self._stops[-1], sweep)
        rungs: dict[int, list[tuple[Trial, int | None]]] = defaultdict(list)
        for trial, i in due:
            rungs[i].append((trial, i))
        starts = [0, *self._stops]
        rounds = [Round(entrants, starts[i], starts[i + 1]) for i, entrants in rungs.items()]
        return Overlap(rounds) if rounds else None

    def _to_draw(self, ledger: Ledger, trials: list[Trial]) -> tuple[int, int]:
        """Return the sweep that takes new trials, and how many more it takes."""
        sweep = max((trial.sweep for trial in trials), default=0)
        wanted = self._count - sum(trial.sweep == sweep for trial in trials)
        if wanted <= 0:
            # After a sweep in which all have failed, so would the next.
            if 0 < self.search["sweeps"] <= sweep + 1 or not ledger.leaders(1):
                return sweep, 0
            sweep = sweep + 1
            wanted = self._count
        return sweep, self.room(ledger, wanted)

    def _promotions(self, trials: list[Trial], growing: bool) -> list[tuple[Trial, int]] | Close:
        """Return the trials that may go on, with their next rungs; or first close others."""
        resting = [trial for trial in trials if trial.open and trial.until and not trial.waiting]
        done = [trial for trial in resting if trial.until == self._stops[-1]]
        if done:
            return Close(done, "completed")
        found: list[tuple[Trial, int]] = []
        for i, stop in enumerate(self._stops[:-1]):
            ranked = self._ranked(trials, stop)
            growing = growing or any(t.open and t.until < stop + t.waiting for t in trials)
            places = len(ranked) // self._eta if growing else max(len(ranked) // self._eta, 1)
            hopeful = max(self._count // self._eta, 1) if growing else places
            keys = {trial.key for trial in resting if trial.until == stop}
            alive = {trial.key for trial in ranked[:hopeful]}
            lost = [trial for trial in resting if trial.key in keys - alive]
            if lost:
                return Close(lost, "pruned")
            found += [(trial, i + 1) for trial in ranked[:places] if trial.key in keys]
        return found

    def _ranked(self, trials: list[Trial], clock: int) -> list[Trial]:
        """Rank the trials whose runs have all reached `clock`, by their scores there."""
        objective = self.plan.objective
        scored = []
        for trial in (trial for trial in trials if trial.until >= clock):
            if trial.until == clock and trial.waiting:
                continue
            reached = ([e for e in run.history if e.clock <= clock][-1:] for run in trial.runs)
            last = [e for found in reached for e in found]
            if last and trial.final():
                score = mean_evaluation(last).held_out.get(objective)
                scored.append(
                    (score is None, direction(objective) * (score or 0), trial.key, trial)
                )
        return [entry[-1] for entry in sorted(scored, key=lambda entry: entry[:3])]


def _stops(longest: int, eta: int) -> list[int]:
    """Return the iterations that a trial has had at the end of each rung."""
    stops = [longest]
    while stops[0] >= eta:
        stops.insert(0, stops[0] // eta)
    return stops
