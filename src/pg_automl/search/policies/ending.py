"""How every search ends: weigh the finalists into an ensemble, and refit those that count."""

from __future__ import annotations

from pg_automl.search.ledger import Ledger
from pg_automl.search.policies.steps import AddTrial, Close, Round, Step, Weigh
from pg_automl.search.trial import Trial


def next_step(ledger: Ledger, refit: bool) -> Step | None:
    finalists = ledger.finalists()
    if len(finalists) > 1 and ledger.ensemble() is None:
        return Weigh(finalists)
    winner = ledger.winner()
    if not refit or not winner:
        return None
    chosen = [ledger.trials[key] for key in ledger.origins(winner)]
    chosen = [trial for trial in chosen if trial.config.family not in ledger.plan.bagged]
    keys = {trial.key for trial in chosen}
    overtaken = [t for t in ledger.of_kind("refit") if t.open and t.parents[0] not in keys]
    if overtaken:
        return Close(overtaken, "pruned")  # by the sweeps that were added after a stop
    return _refit(ledger, chosen) if chosen else None


def _scored_iterations(trial: Trial) -> int:
    final = trial.final()
    assert final
    return max(final.clock - trial.created, 1)


def _refit(ledger: Ledger, chosen: list[Trial]) -> Step | None:
    """Train each again for as long as gave it its score, so that all end on one clock."""
    refits = {trial.parents[0]: trial for trial in ledger.of_kind("refit")}
    lengths = {trial.key: _scored_iterations(trial) for trial in chosen}
    start = max(trial.until for trial in ledger.of_kind("trial"))
    stop = start + max(lengths.values())
    parent = next((trial for trial in chosen if trial.key not in refits), None)
    if parent:
        length = lengths[parent.key]
        refit = Trial(ledger.next_key, parent.config, stop - length, length, parent.sweep)
        refit.kind = "refit"
        refit.parents = (parent.key,)
        refit.initial = parent.initial
        refit.borrowed = parent.final()
        return AddTrial(refit)
    waiting = [trial for trial in refits.values() if trial.open]
    if not waiting:
        return None
    stop = waiting[0].created + waiting[0].max_iterations
    together = [t for t in refits.values() if t.created + t.max_iterations == stop]
    step = Round([(trial, None) for trial in together], start, stop)
    return step if step.outstanding else Close([t for t in together if t.open], "completed")
