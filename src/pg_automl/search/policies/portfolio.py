"""Before a default search explores, it trains its portfolio in full, a round at a time."""

from __future__ import annotations

from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import PORTFOLIO_ITERATIONS
from pg_automl.search.policies.steps import AddTrial, Close, Round, Step
from pg_automl.search.trial import Trial


def next_step(ledger: Ledger) -> Step | None:
    """None once all of it has been trained. Its trials have the first keys, and no bracket."""
    configs = [config for group in ledger.plan.portfolio for config in group]
    if ledger.next_key <= len(configs):
        return AddTrial(
            Trial(ledger.next_key, configs[ledger.next_key - 1], 0, PORTFOLIO_ITERATIONS)
        )
    first = 1
    for index, group in enumerate(ledger.plan.portfolio):
        trials = [t for t in ledger.of_kind("trial") if first <= t.key < first + len(group)]
        first += len(group)
        entrants: list[tuple[Trial, int | None]] = [(trial, None) for trial in trials]
        step = Round(entrants, 0, PORTFOLIO_ITERATIONS, index, name="portfolio round")
        if step.outstanding:
            return step
        if finished := [trial for trial in trials if trial.open]:
            return Close(finished, "completed")
    return None
