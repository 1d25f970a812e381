"""One point of a search space."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from pg_automl.core.keys import COMPILE, FIT
from pg_automl.core.literals import write_assignments
from pg_automl.core.parameters import with_defaults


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

    def settings(self) -> dict[str, Any]:
        """Every compile and fit key, checked."""
        compile_keys = with_defaults("compile parameter", self.compile, COMPILE)
        return compile_keys | with_defaults("fit parameter", self.fit, FIT)

    def identity(self) -> str:
        return json.dumps([self.model_id, self.model, self.compile, self.fit], sort_keys=True)

    def flat(self) -> dict[str, Any]:
        """One level of names and values, for queries."""
        optimizer = dict(self.compile.get("optimizer", {}))
        named = {"optimizer": optimizer.pop("name")} if optimizer else {}
        return {**self.model, **self.compile, **named, **optimizer, **self.fit}

    def compile_params(self) -> str:
        rest = dict(self.compile)
        arguments = dict(rest.pop("optimizer", COMPILE["optimizer"].default))
        optimizer = f"{arguments.pop('name')}({write_assignments(arguments)})"
        return write_assignments({"optimizer": optimizer, **rest})

    def fit_params(self) -> str:
        return write_assignments(self.fit)
