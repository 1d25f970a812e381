"""Hyperband, evaluated diagonally: the rounds that train equally long share one dispatch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from pg_automl.common.limits import MAX_TRIALS, check_limit
from pg_automl.hyperparameters.metrics import direction
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import PORTFOLIO_ITERATIONS, Plan
from pg_automl.search.policies import portfolio
from pg_automl.search.policies.base import SHARED_PARAMETERS, Policy, SearchSize
from pg_automl.search.policies.steps import Close, Propose, Round, Step
from pg_automl.search.schedule import Rung, diagonals, hyperband_schedule
from pg_automl.search.trial import Trial

_GAIN = 1e-3
"""The share by which a score must improve, for `patience`."""


class Hyperband(Policy):
    parameters = {
        "R": Parameter(int, 6),
        "eta": Parameter(int, 3),
        "skip_last": Parameter(int, 0),
        "sweeps": Parameter(int, 1, low=0),
        "patience": Parameter(int, low=0),
        "sampler": Parameter(str, "random", ("random", "tpe")),
        **SHARED_PARAMETERS,
    }
    budget_keys = ("R", "eta", "skip_last")

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.schedule = _schedule(self.search)
        self._diagonals = diagonals(self.schedule)
        self._length = sum(diagonal[0].r_i for diagonal in self._diagonals)
        self._portfolio_only = bool(plan.portfolio) and self.search["patience"] == 0

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        search = super().resolve(given)
        trials = sum(rung.n_i for rung in _schedule(search) if rung.i == 0)
        runs = trials * search["replicas"] * search["folds"]
        check_limit("the number of trials", runs, MAX_TRIALS, "Lower R, or repeat with sweeps.")
        return search

    def size(self) -> SearchSize:
        sweeps = self.search["sweeps"]
        work = sum(rung.n_i * rung.r_i for rung in self.schedule)
        first = self.plan.portfolio
        if self._portfolio_only:
            sweeps = 0
        elif not sweeps:
            return SearchSize(None, None)
        iterations = PORTFOLIO_ITERATIONS * sum(map(len, first)) + sweeps * work
        return SearchSize(len(first) + sweeps * len(self._diagonals), iterations)

    def explore(self, ledger: Ledger) -> Step | None:
        step = portfolio.next_step(ledger)
        if step or self._portfolio_only:
            return step
        trials = ledger.of_kind("trial")
        sweep = max((trial.sweep for trial in trials), default=0)
        step = self._in_sweep(ledger, sweep, [trial for trial in trials if trial.sweep == sweep])
        if step or 0 < self.search["sweeps"] <= sweep + 1:
            return step
        if not ledger.leaders(1):
            return None  # a whole sweep has failed, and so would the next
        patience = self.search["patience"]
        if patience is not None and sweep - _last_gain(ledger) >= patience:
            return None
        return self._in_sweep(ledger, sweep + 1, [])

    def _in_sweep(self, ledger: Ledger, sweep: int, trials: list[Trial]) -> Step | None:
        brackets: dict[int | None, list[Trial]] = defaultdict(list)
        for trial in trials:
            brackets[trial.s].append(trial)
        rounds: list[Round] = []
        start = sweep * self._length
        end = (sweep + 1) * self._length
        for d, diagonal in enumerate(self._diagonals):
            newest = diagonal[-1]
            index = len(self.plan.portfolio) + sweep * len(self._diagonals) + d
            rounds.append(Round([], start, start + newest.r_i, index, reported=True))
            start += newest.r_i

        def propose(diagonal: list[Rung], created: int) -> Step | None:
            s, _, wanted, _ = diagonal[-1]
            count = 0 if brackets[s] else self.room(ledger, wanted)
            sampler = self.search["sampler"]
            return Propose(count, sampler, created, end - created, sweep, s) if count else None

        # A sampler that learns waits for results; a random one lets the whole plan be seen.
        if self.search["sampler"] == "random":
            for diagonal, round_ in zip(self._diagonals, rounds, strict=True):
                step = propose(diagonal, round_.start)
                if step:
                    return step
        for diagonal, round_ in zip(self._diagonals, rounds, strict=True):
            step = propose(diagonal, round_.start)
            if step:
                return step
            for rung in diagonal:
                survivors = [t for t in brackets[rung.s] if t.open or t.until >= round_.stop]
                if len(survivors) > rung.n_i:
                    return Close(ledger.ranked(survivors)[rung.n_i :], "pruned")
                round_.entrants.extend((trial, rung.i) for trial in survivors)
                if diagonal is not self._diagonals[-1]:
                    round_.promotions[rung.s] = rung.n_i // self.search["eta"]
            if round_.outstanding:
                return round_
        finished = [trial for trial in trials if trial.open]
        return Close(finished, "completed") if finished else None


def _last_gain(ledger: Ledger) -> int:
    """Return the last sweep in which some family's best score got clearly better."""
    sign = direction(ledger.plan.objective)
    last = 0
    best: dict[str | None, float] = {}
    for trial in ledger.of_kind("trial"):
        family = trial.config.family
        score = ledger.score(trial)
        if score is not None and sign * score + _GAIN * abs(score) < best.get(family, math.inf):
            best[family] = sign * score
            last = trial.sweep
    return last


def _schedule(search: Mapping[str, Any]) -> list[Rung]:
    return hyperband_schedule(search["R"], search["eta"], search["skip_last"])
