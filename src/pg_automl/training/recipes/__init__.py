"""Recipes: small additions to the training loop, each with its state in the checkpoint."""

from pg_automl.training.recipes.base import Recipe
from pg_automl.training.recipes.precision import LossScaling
from pg_automl.training.recipes.schedule import Schedule

RECIPES: dict[str, type[Recipe]] = {"loss_scaling": LossScaling, "schedule": Schedule}
"""In the order in which their hooks run, under the names that checkpoints use."""
