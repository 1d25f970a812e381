"""Train the trials that the caller added, all for the same number of iterations."""

from __future__ import annotations

from pg_automl.common.limits import MAX_ITERATIONS
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.search.ledger import Ledger
from pg_automl.search.policies.base import Policy, SearchSize
from pg_automl.search.policies.steps import Close, Round, Step


class Fixed(Policy):
    parameters = {"num_iterations": Parameter(int, 1, low=1, high=MAX_ITERATIONS)}

    def explore(self, ledger: Ledger) -> Step | None:
        trials = ledger.of_kind("trial")
        step = Round([(trial, None) for trial in trials], 0, self.search["num_iterations"])
        if step.outstanding:
            return step
        finished = [trial for trial in trials if trial.open]
        return Close(finished, "completed") if finished else None

    def size(self) -> SearchSize:
        return SearchSize(1, None)
