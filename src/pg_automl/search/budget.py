"""`max_seconds`, shared out between the search, the refit, and making and storing the model."""

from __future__ import annotations

import math
import time

from pg_automl.search.ledger import Ledger

_ENDING_SHARE = 0.08
"""This share of `max_seconds` is kept for halting, weighing and storing the models."""
_LONGEST_ENDING = 20.0
"""That share is cut to so many seconds."""
_FIXED_ENDING = 1.0
"""So many seconds more are kept for the ending, within `_LARGEST_EXTRA_SHARE`."""
_ENDING_PER_PACKING = 0.9
"""So many more are kept for each second that passed before training, within that share too."""
_LARGEST_EXTRA_SHARE = 0.15
"""Rows that took long to pack take long to score, so up to this share more is kept for them."""
_LEAST_TRAINING_SHARE = 0.15
"""Training gets this much however long packing took, so that every call makes progress."""
_LARGEST_REFIT_SHARE = 0.5
"""A refit gets at most this share of training, since it repeats only part of the search."""
_REFIT_SLOWDOWN = 1.5
"""A refit has a quarter more rows than a run with the usual hold-out. The rest is a margin."""
_OVERRUN_SHARE = 0.5
"""A refit may overrun by this share of `max_seconds`: being late beats losing the last rows."""
_LEAST_OVERRUN = 5.0
"""Seconds. Under a tiny budget, starting the refit alone would take the whole share."""


class Budget:
    def __init__(self, seconds: float | None = None, started: float = 0.0) -> None:
        """`started` is when the call began, by `time.monotonic`."""
        self._training_began = time.monotonic()
        self._deadline = math.inf
        self.overrun = 0.0
        """The seconds by which a refit may be late, where the machine was slower than planned."""
        if seconds is not None:
            extra = _FIXED_ENDING + _ENDING_PER_PACKING * (self._training_began - started)
            ending = min(_ENDING_SHARE * seconds, _LONGEST_ENDING)
            ending += min(extra, _LARGEST_EXTRA_SHARE * seconds)
            earliest = self._training_began + _LEAST_TRAINING_SHARE * seconds
            self._deadline = max(started + seconds - ending, earliest)
            self.overrun = max(_OVERRUN_SHARE * seconds, _LEAST_OVERRUN)

    def left(self) -> float:
        """Return the seconds that are left for training of any kind."""
        return self._deadline - time.monotonic()

    def for_refit(self, ledger: Ledger) -> float:
        """Return the seconds to keep for the refit, going by what the trials' runs have taken.

        A trial that is still training counts too, since it is scored when the search is halted.
        """
        plan = ledger.plan
        if not plan.search.get("refit") or self._deadline == math.inf:
            return 0.0
        finalists = {trial.key for trial in ledger.finalists()}
        costs = [
            max(run.state.seconds for run in trial.runs)
            for trial in ledger.of_kind("trial")
            if (trial.open or trial.key in finalists) and trial.config.family not in plan.bagged
        ]
        costs = sorted(costs, reverse=True)[: plan.search.get("ensemble", 1)]
        shared_out = sum(costs) * plan.search.get("replicas", 1) / plan.parallelism
        most = _LARGEST_REFIT_SHARE * (self._deadline - self._training_began)
        return float(min(_REFIT_SLOWDOWN * max([shared_out, *costs]), most))
