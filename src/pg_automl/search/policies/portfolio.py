"""Before a default search explores, it trains its portfolio in full, a round at a time."""

from __future__ import annotations

from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import PORTFOLIO_ITERATIONS
from pg_automl.search.policies.steps import AddTrial, Close, Round, Step
from pg_automl.search.trial import Trial


def next_step(ledger: Ledger) -> Step | None:
    """Return None once it is all trained. Its trials have the first keys, and no bracket."""
    configs = [config for group in ledger.plan.portfolio for config in group]
    first = ledger.plan.first_key
    added = ledger.next_key - first
    if added < len(configs):
        return AddTrial(Trial(ledger.next_key, configs[added], 0, PORTFOLIO_ITERATIONS))
    for index, group in enumerate(ledger.plan.portfolio):
        trials = [t for t in ledger.of_kind("trial") if first <= t.key < first + len(group)]
        first += len(group)
        entrants: list[tuple[Trial, int | None]] = [(trial, None) for trial in trials]
        step = Round(entrants, 0, PORTFOLIO_ITERATIONS, index, reported=True)
        if step.outstanding:
            return step
        finished = [trial for trial in trials if trial.open]
        if finished:
            return Close(finished, "completed")
    return None
