"""A run that trains by gradient steps, and what a recipe may do to those steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from pg_automl.data.dataset import Dataset
from pg_automl.models.family import Network
from pg_automl.models.registry import family_named
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.optimizers import make_optimizer
from pg_automl.training.phases import epoch_steps
from pg_automl.training.run import ActiveRun, Recipe


class GradientRun(ActiveRun):
    weights: Tensor
    """All trainable weights as one vector, whose memory the network's parameters share."""
    gradient: Tensor

    def __init__(self, plan: Plan, job: Job, dataset: Dataset) -> None:
        super().__init__(plan, job, dataset)
        assert isinstance(self.member, Network), "only a network has gradients"
        self.network = self.member
        family = family_named(plan.architecture(job.config).family)
        given = {k: v for k, v in self.settings["optimizer"].items() if v is not None}
        defaults = dict(family.optimizer_defaults(given["name"]))
        self.settings["optimizer"] = defaults | given
        self.epoch_steps = epoch_steps(dataset.manifest, job.split, self.settings)
        self.max_steps = job.max_iterations * self.settings["epochs"] * self.epoch_steps
        self.loss_scale: Tensor | None = None

    def attach(self, weights: Tensor, gradient: Tensor) -> None:
        """Take the rows of the cohort's buffers that now hold this run's weights."""
        self.weights = weights
        self.gradient = gradient
        weights.grad = gradient
        self.shapes = [p.shape for p in self.network.parameters() if p.requires_grad]
        self._reset_optimizer()

    def adopt(self, recipes: Mapping[str, type[Recipe]]) -> None:
        super().adopt(recipes)
        self._rates = self._hooks("rate")
        self._after_step = self._hooks("after_step")
        self.on_gradient = self._hooks("on_gradient")
        self._penalties = self._hooks("penalties")

    def rate(self) -> float:
        """Return the factor on the learning rate of the coming step."""
        rate = 1.0
        for factor in self._rates:
            rate *= factor()
        return rate

    def stepped(self) -> None:
        self.steps += 1
        for hook in self._after_step:
            hook()

    def flat_weights(self) -> Tensor:
        return self.weights

    def penalties(self) -> dict[str, Tensor]:
        return {name: term for hook in self._penalties for name, term in hook().items()}

    def restart(self, weights: dict[str, Tensor]) -> None:
        """Carry on from earlier weights, with a fresh optimizer."""
        self.network.load_state_dict(weights)
        self._reset_optimizer()
        for recipe in self.recipes.values():
            recipe.on_restart()

    def _reset_optimizer(self) -> None:
        spec = self.settings["optimizer"]
        self.optimizer = make_optimizer(
            spec, self.weights, self.shapes, lambda: sum(self.penalties().values())
        )

    def _hooks(self, name: str) -> list[Callable[[], Any]]:
        default = getattr(StepRecipe, name)
        own = (r for r in self.recipes.values() if getattr(type(r), name, default) is not default)
        return [getattr(recipe, name) for recipe in own]


class StepRecipe(Recipe):
    """Override only the hooks that are needed: a step calls no others. None may wait for the
    device."""

    run: GradientRun

    def rate(self) -> float:
        """Return a factor on the learning rate of the coming step."""
        return 1.0

    def on_gradient(self) -> None:
        """`run.gradient` is ready, and may be changed."""

    def penalties(self) -> dict[str, Tensor]:
        """Return the terms whose slope `on_gradient` adds, by their names in evaluations."""
        return {}

    def after_step(self) -> None: ...
