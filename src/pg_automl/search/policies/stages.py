"""One model, trained in stages. Each attempt at a stage is a trial that starts from its parent's
weights; its `s` is the stage's place in the list."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.hyperparameters.stages import STAGE, THAW, option
from pg_automl.search.ledger import Ledger
from pg_automl.search.plan import Plan
from pg_automl.search.policies.base import Policy, SearchSize
from pg_automl.search.policies.fixed import Fixed
from pg_automl.search.policies.steps import AddTrial, Close, Round, Step
from pg_automl.search.trial import Trial

_TO_CONVERGENCE = {"patience": 5, "min_movement": 0.0, "restore_best": True}


class Stages(Policy):
    """The plan's space holds the one configuration. The caller adds `first`."""

    parameters = {**Fixed.parameters, "growth": Parameter(dict, {})}
    """The service fills in `growth`: for each change, the model key, its value and its step."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._base = next(plan.space.arms[0].configs())
        self.stages: list[dict[str, Any]] = self._base.fit["stages"]

    def first(self, initial: str | None) -> Trial:
        config = self.config(0, self._base.model)
        return Trial(1, config, 0, self._length(0), s=0, initial=initial)

    def size(self) -> SearchSize:
        return SearchSize(None, None)

    def explore(self, ledger: Ledger) -> Step | None:
        trials = ledger.of_kind("trial")
        last = trials[-1]
        assert last.s is not None
        step = Round(
            [(last, None)], last.created, last.created + last.max_iterations, len(trials) - 1
        )
        if step.outstanding:
            return step
        greedy = option(self.stages[last.s], "grow")
        if greedy and last.status != "pruned" and last.final() and not self._gains(ledger, last):
            return Close([last], "pruned")
        if last.open:
            return Close([last], "completed")
        accepted = self.accepted(ledger)
        attempts = sum(trial.s == last.s for trial in trials)
        again = greedy and last.status == "completed"
        place = last.s + (not again or attempts == option(self.stages[last.s], "max_growth"))
        if not accepted or place == len(self.stages):
            return None
        parent = accepted[-1]
        config = self.config(place, self.grown(place, parent.config.model))
        created = max([last.clock, *(evaluation.clock for evaluation in last.runs[0].history)])
        trial = Trial(ledger.next_key, config, created, self._length(place), s=place)
        return AddTrial(replace(trial, parents=(parent.key,), initial=parent.runs[0].state.weights))

    @staticmethod
    def accepted(ledger: Ledger) -> list[Trial]:
        """Return the attempts that the model came through. The last is the model."""
        return [trial for trial in ledger.of_kind("trial") if trial.status == "completed"]

    def config(self, place: int, model: dict[str, Any]) -> Config:
        """Freezing carries over from stage to stage; other keys hold for their own stage."""
        rules = list(self._base.fit.get("freeze") or ())
        for stage in self.stages[: place + 1]:
            rules += option(stage, "freeze") + [THAW + part for part in option(stage, "unfreeze")]
        own = {key: value for key, value in self.stages[place].items() if key not in STAGE}
        fit = _TO_CONVERGENCE | self._base.fit | _of(FIT, own) | {"freeze": rules, "stages": None}
        return replace(
            self._base, model=model, compile=self._base.compile | _of(COMPILE, own), fit=fit
        )

    def grown(self, place: int, model: dict[str, Any]) -> dict[str, Any]:
        """Return the model keys after one attempt at that stage."""
        change = option(self.stages[place], "grow")
        if not change:
            return model
        key, start, step = self.search["growth"][change]
        others = {name: value for name, value in model.items() if name.lower() != key}
        return others | {key: (model.get(key) or start) + step}

    def _length(self, place: int) -> int:
        return int(option(self.stages[place], "iterations") or self.search["num_iterations"])

    def _gains(self, ledger: Ledger, trial: Trial) -> bool:
        before = ledger.trials[trial.parents[0]].final()
        after = trial.final()
        assert before and after and trial.s is not None
        gain = before.held_out["loss"] - after.held_out["loss"]
        return bool(gain > option(self.stages[trial.s], "min_gain"))


def _of(keys: Mapping[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}
