"""Train every trial equally long, in batches, so that a sampler can learn from each batch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from pg_automl.common.limits import MAX_ITERATIONS, MAX_TRIALS, check_limit
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies.base import SHARED_PARAMETERS, Policy, SearchSize
from pg_automl.search.policies.steps import Close, Propose, Round, Step

_LONGEST_WARM_UP = 10
"""Random trials before a sampler is asked. It is Optuna's default too."""
_MOST_FOR_GP = 1_000
"""Fitting a Gaussian process takes time that grows as the cube of the trials."""


class Hyperopt(Policy):
    parameters = {
        "num_configs": Parameter(int, 20, low=1),
        "num_iterations": Parameter(int, 5, low=1, high=MAX_ITERATIONS),
        "algorithm": Parameter(str, "tpe", ("tpe", "rand", "gp")),
        **SHARED_PARAMETERS,
    }

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._count = plan.space.distinct(self.search["num_configs"])
        self._batch = plan.parallelism
        self._random = self._count
        if self.search["algorithm"] != "rand":
            # However many segments there are, the sampler hears results several times.
            quarter = max(self._count // 4, 2)
            self._batch = min(plan.parallelism, quarter)
            warm_up = math.ceil(min(quarter, _LONGEST_WARM_UP) / self._batch) * self._batch
            self._random = min(warm_up, self._count)

    @classmethod
    def resolve(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        search = super().resolve(given)
        runs = search["num_configs"] * search["replicas"] * search["folds"]
        check_limit("the number of trials", runs, MAX_TRIALS, "Lower num_configs.")
        if search["algorithm"] == "gp":
            what = "num_configs for gp"
            check_limit(what, search["num_configs"], _MOST_FOR_GP, "Use algorithm=tpe.")
        return search

    def size(self) -> SearchSize:
        batches = math.ceil(self._count / self._batch)
        return SearchSize(batches, self._count * self.search["num_iterations"])

    def explore(self, ledger: Ledger) -> Step | None:
        """Every trial starts at clock 0, so all see the same batches of rows."""
        trials = ledger.of_kind("trial")
        length = self.search["num_iterations"]
        if not trials:
            return Propose(self._random, "random", 0, length)
        first_open = next((place for place, trial in enumerate(trials) if trial.open), None)
        if first_open is None:
            count = min(self._batch, self._count - len(trials))
            return Propose(count, self.search["algorithm"], 0, length) if count > 0 else None
        index = first_open // self._batch
        batch = trials[index * self._batch : (index + 1) * self._batch]
        step = Round([(trial, None) for trial in batch], 0, length, index, reported=True)
        return step if step.outstanding else Close([t for t in batch if t.open], "completed")
