"""One run inside a cohort: its network, optimizer, recipes and checkpoint."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset
from pg_automl.hyperparameters.keys import monitored
from pg_automl.hyperparameters.metrics import metric_named
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Evaluation, Job, Outcome
from pg_automl.search.plan import Plan
from pg_automl.training.building import build
from pg_automl.training.metrics import Sums
from pg_automl.training.optimizers import make_optimizer
from pg_automl.training.phases import epoch_steps
from pg_automl.training.recipes import RECIPES, Recipe
from pg_automl.training.recipes.freezing import freeze


class Member:
    weights: Tensor
    """All trainable weights as one vector, whose memory the network's parameters share."""
    gradient: Tensor

    def __init__(self, plan: Plan, job: Job, dataset: Dataset) -> None:
        self.plan, self.job, self.settings = plan, job, job.config.settings()
        torch.default_generator.manual_seed(derive(plan.seed, "weights", job.key, job.run))
        self.network = build(plan.architecture(job.config), dataset.schema).to(dataset.device)
        family = family_named(plan.architecture(job.config).family)
        given = {k: v for k, v in self.settings["optimizer"].items() if v is not None}
        self.settings["optimizer"] = {**family.optimizer_defaults(given["name"]), **given}
        if self.settings["freeze"]:
            freeze(self.network, self.settings["freeze"])
        self.steps = 0
        self.epoch_steps = epoch_steps(dataset.manifest, job.split, self.settings)
        self.max_steps = job.max_iterations * self.settings["epochs"] * self.epoch_steps
        listed = (*(self.settings["metrics"] or ()), *(self.settings["weighted_metrics"] or ()))
        self.metrics = [plan.objective, *map(metric_named, listed)]
        if self.settings["monitor"]:
            self.metrics.append(monitored(self.settings["monitor"])[1])
        self.loss_scale: Tensor | None = None
        self.sums: dict[str, Sums] = {"training": {}, "validation": {}}
        """Of an evaluation under way."""
        self.evaluations: list[Evaluation] = []
        self.kept: tuple[Evaluation, dict[str, Tensor]] | None = None
        self.recent: list[dict[str, Tensor]] = []
        """Earlier weights, to be stored beside those kept."""
        self.outcome: Outcome | None = None
        self.error: str | None = None

    def attach(self, weights: Tensor, gradient: Tensor) -> None:
        """Take the rows of the cohort's buffers that now hold this member's weights."""
        self.weights, self.gradient = weights, gradient
        weights.grad = gradient
        self.shapes = [p.shape for p in self.network.parameters() if p.requires_grad]
        self._reset_optimizer()
        self.recipes = {n: kind(self) for n, kind in RECIPES.items() if kind.applies(self.settings)}
        self._rates, self._after_step = self._hooks("rate"), self._hooks("after_step")
        self.on_gradient = self._hooks("on_gradient")
        self._penalties = self._hooks("penalties")

    def restart(self, weights: dict[str, Tensor]) -> None:
        """Carry on from earlier weights, with a fresh optimizer."""
        self.network.load_state_dict(weights)
        self._reset_optimizer()
        for recipe in self.recipes.values():
            recipe.on_restart()

    def penalties(self) -> dict[str, Tensor]:
        return {name: term for hook in self._penalties for name, term in hook().items()}

    @property
    def epoch(self) -> float:
        return self.steps / max(self.epoch_steps, 1)

    def step(self, closure: Callable[[], Tensor]) -> None:
        rate = 1.0
        for factor in self._rates:
            rate *= factor()
        self.optimizer.step(rate, closure)
        self.steps += 1
        for hook in self._after_step:
            hook()

    @contextlib.contextmanager
    def scored_weights(self) -> Iterator[None]:
        """For as long as this lasts, the network has the weights that are scored and stored."""
        for recipe in self.recipes.values():
            recipe.enter_scoring()
        yield
        for recipe in reversed(self.recipes.values()):
            recipe.leave_scoring()

    def record(self, evaluation: Evaluation, interim: bool) -> None:
        """Take in an evaluation. An interim one only offers weights, and steers nothing."""
        losses = evaluation.training["loss"], evaluation.held_out["loss"]
        if not all(math.isfinite(loss) and loss < torch.finfo().max for loss in losses):
            if not interim:
                self.diverge("the loss")
            return
        if self._penalties:
            with self.scored_weights():
                evaluation.training.update({k: v.item() for k, v in self.penalties().items()})
        if all(recipe.keeps(evaluation) for recipe in self.recipes.values()):
            self.kept = evaluation, self.snapshot()
        if not interim:
            for recipe in self.recipes.values():
                recipe.on_evaluation(evaluation)
            # A run that stops early still ends its listed scores with its last.
            self.evaluations.append(
                replace(evaluation, listed=True) if self.outcome else evaluation
            )

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of the weights as they are scored."""
        with self.scored_weights():
            return {name: value.clone() for name, value in self.network.state_dict().items()}

    def diverge(self, what: str) -> None:
        if not any(recipe.recovers() for recipe in self.recipes.values()):
            self.end("diverged", f"diverged: {what} became NaN or infinite by step {self.steps}")

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        self.outcome, self.error = outcome, error

    def checkpoint(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state(),
            "recipes": {name: recipe.state for name, recipe in self.recipes.items()},
            "steps": self.steps,
            "sums": self.sums,
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        self.network.load_state_dict(checkpoint["network"])
        self.optimizer.load(checkpoint["optimizer"])
        for name, recipe in self.recipes.items():
            recipe.load(checkpoint["recipes"][name])
        self.steps, self.sums = int(checkpoint["steps"]), checkpoint["sums"]

    def _reset_optimizer(self) -> None:
        spec = self.settings["optimizer"]
        self.optimizer = make_optimizer(
            spec, self.weights, self.shapes, lambda: sum(self.penalties().values())
        )

    def _hooks(self, name: str) -> list[Callable[[], Any]]:
        own = (
            r for r in self.recipes.values() if getattr(type(r), name) is not getattr(Recipe, name)
        )
        return [getattr(recipe, name) for recipe in own]
