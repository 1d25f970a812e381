"""What a search has planned, tried and promoted. Its tables hold exactly this."""

from __future__ import annotations

import math
from collections.abc import Iterable

from pg_automl.hyperparameters.metrics import direction
from pg_automl.search.jobs import Position, RunState, Update
from pg_automl.search.plan import Plan
from pg_automl.search.trial import Run, Status, Trial, TrialKind


class Ledger:
    def __init__(self, plan: Plan, trials: Iterable[Trial] = ()) -> None:
        self.plan = plan
        self.trials = {trial.key: trial for trial in sorted(trials, key=lambda t: t.key)}
        self.changed: set[int] = set()
        """Keys of the trials that differ from their stored rows."""

    @property
    def next_key(self) -> int:
        return max(self.trials, default=self.plan.first_key - 1) + 1

    def of_kind(self, kind: TrialKind) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.kind == kind]

    def add(self, trial: Trial) -> None:
        if trial.kind != "ensemble":
            trial.initial = trial.initial or self.plan.starting.get(str(trial.config.model_id))
            folds = self.plan.search.get("folds", 1)
            splits = [None] if trial.kind == "refit" else list(range(folds))
            start = RunState(Position(trial.created))
            replicas = range(self.plan.search.get("replicas", 1))
            trial.runs = [Run(split, start) for _ in replicas for split in splits]
        self.trials[trial.key] = trial
        self.changed.add(trial.key)

    def send(self, trial: Trial, until: int, i: int | None) -> None:
        """Have an open trial train until the clock reads `until`, as Hyperband's round `i`."""
        if trial.open and trial.until < until:
            trial.status = "running"
            trial.until = until
            trial.i = i
            self.changed.add(trial.key)

    def record(self, update: Update) -> None:
        trial = self.trials[update.key]
        trial.runs[update.run].state = update.state
        trial.runs[update.run].history += update.evaluations
        self.changed.add(trial.key)
        if not trial.waiting:
            self.settle(trial)

    def settle(self, trial: Trial) -> None:
        """Close a trial that one of its runs has ruined, or whose runs have all stopped."""
        for state in (run.state for run in trial.runs):
            if state.outcome == "diverged" or state.outcome == "failed":
                trial.error = state.error
                self.close(trial, state.outcome)
                return
        if trial.runs and all(run.state.outcome for run in trial.runs):
            self.close(trial, "completed")

    def close(self, trial: Trial, status: Status) -> None:
        trial.status = status
        self.changed.add(trial.key)
        if trial.kind == "refit":  # it takes its parent's place in the ensembles
            self.changed.update(ensemble.key for ensemble in self.of_kind("ensemble"))

    def remove(self, trial: Trial) -> None:
        del self.trials[trial.key]
        self.changed.add(trial.key)

    def reopen(self) -> bool:
        """Carry on after a stop as if there had been none. True if that changed anything."""
        unwanted = [
            trial
            for trial in self.trials.values()
            if trial.provisional or (trial.kind == "ensemble" and trial.open)
        ]
        for trial in unwanted:
            self.remove(trial)
        return bool(unwanted)

    def abandon(self) -> None:
        """End a search that will not be resumed. Trials that never got a score leave no trace."""
        for trial in [trial for trial in self.trials.values() if trial.open]:
            self.settle(trial)
            if trial.open and trial.final():
                self.close(trial, "pruned")
            elif trial.open:
                self.remove(trial)

    def score(self, trial: Trial) -> float | None:
        final = trial.final()
        return final.held_out.get(self.plan.objective) if final else None

    def ranked(self, trials: Iterable[Trial]) -> list[Trial]:
        """Sort the best first. Ties go to the lower key, and trials with no score come last."""
        return sorted(trials, key=lambda trial: (self._badness(trial), trial.key))

    def _badness(self, trial: Trial) -> float:
        score = self.score(trial)
        return math.inf if score is None else direction(self.plan.objective) * score

    def leaders(self, count: int | None = None) -> list[Trial]:
        """Return the best of the searched trials that have a score."""
        scored = (trial for trial in self.of_kind("trial") if self.score(trial) is not None)
        return self.ranked(scored)[:count]

    def finalists(self) -> list[Trial]:
        """Return the leaders that an ensemble may be made of, best first."""
        finalists = self._may_be_finalists(self.leaders())
        factor = self.plan.search.get("ensemble_within")
        if not finalists or not factor:
            return finalists
        losses = [final.held_out["loss"] for final in map(Trial.final, finalists) if final]
        worst = losses[0] + (factor - 1) * abs(losses[0])
        return [trial for trial, loss in zip(finalists, losses, strict=True) if loss <= worst]

    def _may_be_finalists(self, leaders: list[Trial]) -> list[Trial]:
        """Take each family's best before any family's second, since unlike models average best."""
        families: dict[str | None, list[int]] = {}
        for trial in leaders:
            families.setdefault(trial.config.family, []).append(trial.key)
        places = {key: place for keys in families.values() for place, key in enumerate(keys)}
        by_place = sorted(leaders, key=lambda trial: places[trial.key])
        return self.ranked(by_place[: self.plan.search.get("ensemble", 1)])

    def ensemble(self) -> Trial | None:
        """Return the ensemble that was chosen from the present finalists."""
        keys = [trial.key for trial in self.finalists()]
        made = (trial for trial in reversed(self.of_kind("ensemble")) if trial.final())
        return next((t for t in made if list(t.finalists or self.origins(t)) == keys), None)

    def winner(self) -> Trial | None:
        """Return the ensemble if it adds something; or else the best trial, or its refit."""
        best = next(iter(self.leaders(1)), None)
        ensemble = self.ensemble()
        if best and ensemble and (len(ensemble.parents) > 1 or ensemble.temperature != 1):
            as_good = ensemble.tied or self._badness(ensemble) <= self._badness(best)
            return ensemble if as_good else self._or_refit(best)
        return best and self._or_refit(best)

    def origins(self, trial: Trial) -> list[int]:
        """Return the keys of the searched trials that `trial` was made of."""
        if trial.kind == "trial":
            return [trial.key]
        return [key for parent in trial.parents for key in self.origins(self.trials[parent])]

    def parts(self, trial: Trial) -> list[tuple[Trial, float]]:
        """Return the trials whose runs make up `trial`'s stored model, each with its share."""
        if trial.kind != "ensemble":
            return [(trial, 1.0)]
        parents = [self._or_refit(self.trials[key]) for key in trial.parents]
        return list(zip(parents, trial.weights or [1 / len(parents)] * len(parents), strict=True))

    def missed_refits(self) -> list[Trial]:
        """Return the parts of the winner that the plan would have had trained again on all rows."""
        winner = self.winner()
        if not winner or not self.plan.search.get("refit"):
            return []
        parts = (part for part, _ in self.parts(winner) if part.kind == "trial")
        return [part for part in parts if part.config.family not in self.plan.bagged]

    def shares(self) -> dict[int, float]:
        """Return each trial's share of the winner, by key."""
        winner = self.winner()
        return {part.key: share for part, share in self.parts(winner)} if winner else {}

    def members(self, trial: Trial) -> list[tuple[Trial, Run]]:
        return [(part, run) for part, _ in self.parts(trial) for run in part.runs]

    def _or_refit(self, trial: Trial) -> Trial:
        """Return the trial's refit; or the trial, if that failed or had no time."""
        refits = (t for t in self.of_kind("refit") if t.parents == (trial.key,) and t.final())
        return next(refits, trial)

    def kept(self) -> list[Trial]:
        """Return the trials whose models belong in the model table, the winner first."""
        winner = self.winner()
        others = [trial for trial in self.leaders() if trial is not winner]
        return [winner, *others][: self.plan.keep_models] if winner else []

    def needed_blobs(self) -> set[str]:
        """Name the blobs that the search may yet carry on from or store."""
        # An open trial's score can still fall, which would let a closed one back in.
        closed = [trial for trial in self.leaders() if not trial.open]
        closed = closed[: self.plan.keep_models] + self._may_be_finalists(closed)
        made = [trial for trial in self.trials.values() if trial.kind != "trial"]
        alive = [trial for trial in self.trials.values() if trial.open]
        names = [run.state.weights for t in closed + made + alive for _, run in self.members(t)]
        names += [run.state.checkpoint for trial in alive for run in trial.runs]
        names += [trial.initial for trial in alive]
        names += [*self.plan.starting.values(), *self.plan.preparation.fine_tuned.values()]
        return {name for name in names if name}
