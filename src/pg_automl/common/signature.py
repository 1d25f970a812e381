"""What a backend must know of a model to ask it about one row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pg_automl.common.errors import InvalidParameter, shown, suggest
from pg_automl.common.layout import Column
from pg_automl.common.related import Related

SIGNAL = "signal"
"""The name under which any model's whole signal may be given."""


@dataclass(frozen=True)
class Feature:
    column: Column
    """As it was in training."""
    kind: str
    """One of `common.kinds.KINDS`, or "json"."""
    size: int = 1
    """The numbers that the column holds."""

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def type(self) -> str:
        return self.column.type


@dataclass(frozen=True)
class Signature:
    task: str
    features: tuple[Feature, ...]
    """With one of kind signal for each column that holds channels."""
    outputs: tuple[str, ...]
    """A name for each number that the model gives: a class, a target or a target's element."""
    labels: tuple[str | None, ...] = ()
    """The classes, where the model has one target and that is a class."""
    related: Related | None = None
    """Those of the features that the backend computes from other tables."""


def place_of_class(name: str, classes: Sequence[str]) -> int:
    if name not in classes:
        raise InvalidParameter(f"the model has no class {shown(name)}", suggest(name, classes))
    return classes.index(name)
