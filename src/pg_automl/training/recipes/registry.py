"""The recipes by name."""

from pg_automl.training.gradient_run import StepRecipe
from pg_automl.training.recipes.averaging import Averaging
from pg_automl.training.recipes.gradient import Clipping, LossScaling, Penalties
from pg_automl.training.recipes.schedule import Schedule
from pg_automl.training.recipes.watching import (
    BestWeights,
    Convergence,
    EarlyStopping,
    Plateau,
    RecentWeights,
)
from pg_automl.training.run import Recipe

RECIPES: dict[str, type[Recipe]] = {
    "loss_scaling": LossScaling,
    "penalties": Penalties,
    "clipping": Clipping,
    "schedule": Schedule,
    "plateau": Plateau,
    "averaging": Averaging,
    "best_weights": BestWeights,
    "recent_weights": RecentWeights,
    "early_stopping": EarlyStopping,
    "convergence": Convergence,
}
"""In the order in which their hooks run, under the names that checkpoints use."""

EVALUATION_RECIPES = {n: kind for n, kind in RECIPES.items() if not issubclass(kind, StepRecipe)}
"""Those that need no gradient."""
