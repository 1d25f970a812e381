"""`max_seconds`, shared out between the search, the refit, and making and storing the model."""

from __future__ import annotations

import math
import time

from pg_automl.search.ledger import Ledger

_ENDING_SHARE, _LONGEST_ENDING = 0.08, 20.0
"""Kept for halting the segments, weighing the ensemble and storing the models."""
_FIXED_ENDING, _ENDING_PER_PACKING, _LARGEST_EXTRA_SHARE = 1.0, 0.9, 0.15
"""More is kept for that where the rows took long to pack, since they take long to score too."""
_LEAST_TRAINING_SHARE = 0.15
"""Training gets this much however long packing took, so that every call makes progress."""
_LARGEST_REFIT_SHARE = 0.4
_REFIT_SLOWDOWN = 1.5
"""A refit has more rows than a searched run, and fewer runs to share a cohort with."""
_FORWARD_SLOWDOWN = 2.5
"""In its place where folds follow the time, and their runs see half of the rows on average."""


class Budget:
    def __init__(self, seconds: float | None = None, started: float = 0.0) -> None:
        """`started` is when the call began, by `time.monotonic`."""
        self._training_began, self._deadline = time.monotonic(), math.inf
        if seconds is not None:
            extra = _FIXED_ENDING + _ENDING_PER_PACKING * (self._training_began - started)
            ending = min(_ENDING_SHARE * seconds, _LONGEST_ENDING)
            ending += min(extra, _LARGEST_EXTRA_SHARE * seconds)
            earliest = self._training_began + _LEAST_TRAINING_SHARE * seconds
            self._deadline = max(started + seconds - ending, earliest)

    def left(self) -> float:
        """Seconds of training, of any kind."""
        return self._deadline - time.monotonic()

    def for_refit(self, ledger: Ledger) -> float:
        """The seconds to keep for refitting the finalists, going by the search's pace so far."""
        if not ledger.plan.search.get("refit") or self._deadline == math.inf:
            return 0.0
        done = sum(trial.iterations * len(trial.runs) for trial in ledger.of_kind("trial"))
        refitted = (t for t in ledger.finalists() if t.config.family not in ledger.plan.bagged)
        wanted = sum(trial.iterations for trial in refitted)
        wanted *= ledger.plan.search.get("replicas", 1)
        pace = (time.monotonic() - self._training_began) / max(done, 1)
        most = _LARGEST_REFIT_SHARE * (self._deadline - self._training_began)
        slowdown = _FORWARD_SLOWDOWN if ledger.plan.forward else _REFIT_SLOWDOWN
        return float(min(slowdown * pace * wanted, most))
