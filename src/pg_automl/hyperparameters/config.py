"""One point of a search space."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.hyperparameters.keys import COMPILE, FIT
from pg_automl.hyperparameters.literals import write_assignments
from pg_automl.hyperparameters.metrics import spelt
from pg_automl.hyperparameters.parameters import with_defaults


@dataclass(frozen=True)
class Architecture:
    """A family, with the parameters that a search starts from."""

    family: str
    model_id: int | None = None
    params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Config:
    """Only the keys that the space names, in its order; `settings` adds the defaults."""

    model_id: int | None = None
    model: dict[str, Any] = field(default_factory=dict)
    compile: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    family: str | None = None
    """None where `model_id` says it."""

    def settings(self) -> dict[str, Any]:
        """Every compile and fit key, checked."""
        compile_keys = with_defaults("compile parameter", self.compile, COMPILE)
        fit = with_defaults("fit parameter", self.fit, FIT)
        if fit["initial_epoch"] >= fit["epochs"]:
            raise InvalidParameter(
                f"initial_epoch must be below epochs, {fit['epochs']}, not {fit['initial_epoch']}"
            )
        # As in Keras, `epochs` says where the count ends.
        return compile_keys | fit | {"epochs": fit["epochs"] - fit["initial_epoch"]}

    def identity(self) -> str:
        return json.dumps(vars(self), sort_keys=True)

    def flat(self) -> dict[str, Any]:
        """Return one level of names and values, for queries.

        Of two keys with one name, the later grid's keeps it, and the other is like `model.l2`.
        """
        optimizer = dict(self.compile.get("optimizer", {}))
        named = {"optimizer": optimizer.pop("name")} if optimizer else {}
        grids = {"model": self.model, "compile": self.compile | named | optimizer, "fit": self.fit}
        last = {key: grid for grid, values in grids.items() for key in values}
        return {
            key if last[key] == grid else f"{grid}.{key}": value
            for grid, values in grids.items()
            for key, value in values.items()
        }

    def compile_params(self) -> str:
        rest = {key: spelt(value) for key, value in self.compile.items()}
        if self.family and "optimizer" not in rest:  # it does not learn by gradient descent
            return write_assignments(rest)
        arguments = dict(rest.pop("optimizer", COMPILE["optimizer"].default))
        optimizer = f"{arguments.pop('name')}({write_assignments(arguments)})"
        return write_assignments({"optimizer": optimizer, **rest})

    def fit_params(self) -> str:
        return write_assignments(self.fit)
