"""What every search method has: parameters, a size, and a next step."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from pg_automl.hyperparameters.parameters import Parameter, Registry, with_defaults
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies.steps import Step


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
        """Fill in every parameter, and check it against the others and the limits."""
        return with_defaults("automl_params key", given, cls.parameters)

    @abstractmethod
    def explore(self, ledger: Ledger) -> Step | None:
        """Return the next step of the search proper, or None when all its trials are closed."""

    @abstractmethod
    def size(self) -> SearchSize: ...

    def room(self, ledger: Ledger, wanted: int) -> int:
        """Return how many of `wanted` new configurations the space still has."""
        tried = len(ledger.of_kind("trial"))
        return max(self.plan.space.distinct(tried + wanted) - tried, 0)
