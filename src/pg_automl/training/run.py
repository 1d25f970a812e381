"""One run as a learner holds it: its member, its evaluations and the weights to keep."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from pg_automl.common import serial
from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.hyperparameters.keys import monitored
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.models.building import build
from pg_automl.scoring.metrics import Sums
from pg_automl.search.jobs import Evaluation, Job, Outcome
from pg_automl.search.plan import Plan

HeldOut = dict[str, Any]
"""Some held-out rows: their "places", "predictions", "targets" and "weights" (or None)."""


@dataclass(frozen=True)
class Kept:
    """Weights, with their scores and predictions."""

    evaluation: Evaluation
    weights: dict[str, Tensor]
    held_out: HeldOut | None


class ActiveRun:
    def __init__(self, plan: Plan, job: Job, dataset: Dataset) -> None:
        self.plan = plan
        self.job = job
        self.settings = job.config.settings()
        torch.default_generator.manual_seed(derive(plan.seed, "weights", job.key, job.run))
        self.member = build(plan.architecture(job.config), dataset.schema)
        self.member.move_to(dataset.device)
        listed = (*(self.settings["metrics"] or ()), *(self.settings["weighted_metrics"] or ()))
        self.metrics = [plan.objective, *map(metric_named, listed)]
        if self.settings["monitor"]:
            self.metrics.append(monitored(self.settings["monitor"])[1])
        self.steps = 0
        self.epoch_steps = 1
        self.recipes: dict[str, Recipe] = {}
        self.clear_scores()
        self.final: tuple[Evaluation, HeldOut | None] | None = None
        """The scores of weights that will never change again."""
        self.evaluations: list[Evaluation] = []
        self.kept: Kept | None = None
        self.recent: list[dict[str, Tensor]] = []
        """Earlier weights, to be stored beside those kept."""
        self.outcome: Outcome | None = None
        self.error: str | None = None

    @property
    def epoch(self) -> float:
        return self.steps / max(self.epoch_steps, 1)

    def adopt(self, recipes: Mapping[str, type[Recipe]]) -> None:
        """Follow those of `recipes` that the settings ask for."""
        self.recipes = {n: kind(self) for n, kind in recipes.items() if kind.applies(self.settings)}

    def clear_scores(self) -> None:
        """Forget the evaluation that is under way."""
        self.sums: dict[str, Sums] = {"training": {}, "validation": {}}
        self.held_out: list[HeldOut] = []

    @contextlib.contextmanager
    def scored_weights(self) -> Iterator[None]:
        """For as long as this lasts, the member has the weights that are scored and stored."""
        for recipe in self.recipes.values():
            recipe.enter_scoring()
        yield
        for recipe in reversed(self.recipes.values()):
            recipe.leave_scoring()

    def snapshot(self) -> dict[str, Tensor]:
        """Return a copy of the weights as they are scored."""
        with self.scored_weights():
            return {name: value.clone() for name, value in self.member.state().items()}

    def flat_weights(self) -> Tensor:
        """Return all that learning changes, as one vector."""
        return torch.cat([value.flatten().float() for value in self.member.state().values()])

    def penalties(self) -> dict[str, Tensor]:
        """Return what training adds to the loss, by the names that evaluations give them."""
        return {}

    def record(self, evaluation: Evaluation, held_out: HeldOut | None, interim: bool) -> None:
        """Take in an evaluation. An interim one only offers weights, and steers nothing."""
        losses = evaluation.training["loss"], evaluation.held_out["loss"]
        if not all(math.isfinite(loss) and loss < torch.finfo().max for loss in losses):
            if not interim:
                self.diverge("the loss")
            return
        with self.scored_weights():
            evaluation.training.update({k: v.item() for k, v in self.penalties().items()})
        if all(recipe.keeps(evaluation) for recipe in self.recipes.values()):
            self.kept = Kept(evaluation, self.snapshot(), held_out)
        if not interim:
            for recipe in self.recipes.values():
                recipe.on_evaluation(evaluation)
            # A run that stops early still ends its listed scores with its last.
            self.evaluations.append(
                replace(evaluation, listed=True) if self.outcome else evaluation
            )

    def restart(self, weights: dict[str, Tensor]) -> None:
        """Go back to earlier weights. Without a gradient's noise, all would only happen again."""
        self.end("stopped")

    def diverge(self, what: str) -> None:
        if not any(recipe.recovers() for recipe in self.recipes.values()):
            self.end("diverged", f"diverged: {what} became NaN or infinite by step {self.steps}")

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        self.outcome = outcome
        self.error = error

    def checkpoint(self) -> dict[str, Any]:
        """Return all but what the learner adds."""
        return {
            "recipes": {name: recipe.state for name, recipe in self.recipes.items()},
            "steps": self.steps,
            "sums": self.sums,
            "held_out": self.held_out,
            "final": self.final and [serial.dump(self.final[0]), self.final[1]],
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        for name, recipe in self.recipes.items():
            recipe.load(checkpoint["recipes"][name])
        self.steps = int(checkpoint["steps"])
        self.sums = checkpoint["sums"]
        self.held_out = checkpoint.get("held_out", [])
        final = checkpoint.get("final")
        if final:
            self.final = serial.load(Evaluation, final[0]), final[1]


class Recipe:
    """A small addition to a run's training. These hooks work with any learner.

    All that must outlive a pause goes in `state`, as tensors and JSON values.
    """

    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.settings = run.settings
        self.state: dict[str, Any] = {}

    @staticmethod
    def applies(settings: Mapping[str, Any]) -> bool:
        raise NotImplementedError

    def load(self, state: dict[str, Any]) -> None:
        self.state = state

    def enter_scoring(self) -> None:
        """The weights are about to be scored or stored."""

    def leave_scoring(self) -> None: ...

    def on_evaluation(self, evaluation: Evaluation) -> None:
        """Take note of an evaluation. This may end the run, with `run.end`."""

    def keeps(self, evaluation: Evaluation) -> bool:
        """Whether the weights with these scores should replace those kept so far."""
        return True

    def recovers(self) -> bool:
        """The run has diverged. True if this has put it right."""
        return False

    def on_restart(self) -> None:
        """The run has gone back to earlier weights."""
