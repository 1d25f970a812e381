"""What a sampler is told about the trials so far."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.metrics import direction
from pg_automl.search.ledger import Ledger
from pg_automl.search.trial import Trial


@dataclass(frozen=True)
class Observation:
    config: Config
    rank: float | None
    """Its place among the trials, between 0 (the best) and 1; None while it awaits a score."""


def observations(ledger: Ledger) -> list[Observation]:
    """Return an observation for each searched trial, in order of key.

    Places are told rather than scores: one wild loss would flatten all other differences, and a
    trial that diverged or failed has no score, but does have a place, which is last.

    A pruned trial is placed by the score at which it was pruned. More training mostly helps, so
    survivors lead; but to rank by training first would put on top whatever Hyperband's last
    bracket happened to draw, since that bracket prunes nothing.
    """
    trials = ledger.of_kind("trial")
    sign = direction(ledger.plan.objective)

    def badness(trial: Trial) -> tuple[float, float]:
        score = ledger.score(trial)
        final = trial.final()
        if score is None or final is None:
            return math.inf, math.inf
        return sign * score, final.held_out["loss"]  # a count, such as accuracy, often ties

    judged = sorted((t for t in trials if not t.open or t.final()), key=badness)
    ranks: dict[int, float] = {}
    for _, group in itertools.groupby(judged, badness):
        tied = [trial.key for trial in group]
        ranks |= dict.fromkeys(tied, (len(ranks) + len(tied) / 2) / len(judged))
    return [Observation(trial.config, ranks.get(trial.key)) for trial in trials]
