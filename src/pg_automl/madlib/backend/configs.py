"""MADlib's parameter strings and grids, as the engine's configurations and spaces."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.database.tables.functions import Functions
from pg_automl.hyperparameters import grids
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.grids import OPTIMIZER_LIST, Grids, parse_grid
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.literals import parse_assignments
from pg_automl.hyperparameters.parameters import checked
from pg_automl.hyperparameters.space import Space

_DEFAULT_GRIDS = Grids(compile={OPTIMIZER_LIST: [{"optimizer": "RMSprop"}]})
"""RMSprop is the default of Keras's `compile`."""


def parse_config(
    model_id: int | None, compile_params: str | None, fit_params: str | None, functions: Functions
) -> Config:
    """Parse and check one model's parameter strings, marking the names of custom functions."""
    compile_keys = functions.mark(parse_assignments("compile_params", compile_params))
    config = Config(
        model_id,
        {},
        checked("compile parameter", compile_keys, COMPILE),
        checked("fit parameter", parse_assignments("fit_params", fit_params), FIT),
    )
    config.settings()  # raises if the keys contradict each other
    return config


def require_loss_and_optimizer(config: Config) -> Config:
    for key in ("loss", "optimizer"):
        if config.compile.get(key) is None:
            raise InvalidParameter(
                f"compile_params must give the {key}",
                "For example: loss='categorical_crossentropy', optimizer='Adam(lr=0.01)'.",
            )
    return config


def parse_space(
    ids: Sequence[int], compile_grid: str | None, fit_grid: str | None, functions: Functions
) -> Space:
    """Return the space that the grids span for each model id. Only the optimizer has a default."""
    listed = functions.mark(parse_grid("compile_params_grid", compile_grid))
    choices = {
        key: _metric_choices(v) if key.lower() == "metrics" else v for key, v in listed.items()
    }
    arms = grids.arms(Grids({}, choices, parse_grid("fit_params_grid", fit_grid)), _DEFAULT_GRIDS)
    space = Space(tuple(replace(arm, model_id=model_id) for arm in arms for model_id in ids))
    if not any(space.choices("compile", "loss")):
        raise InvalidParameter(
            "compile_params_grid must give the loss",
            "For example: {'loss': ['categorical_crossentropy']}.",
        )
    return space


def _metric_choices(value: Any) -> Any:
    """Read a flat list of metrics as a choice among them, and not as one choice of them all."""
    if not isinstance(value, list):
        return value
    return [[choice] if isinstance(choice, str) else choice for choice in value]
