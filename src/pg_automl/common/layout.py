"""Which columns of a source play which role, and how each travels to the service."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pg_automl.common.schema import Task

Kind = Literal["number", "integer", "boolean", "time", "text", "array"]
Part = Literal["rows", "validation", "readings"]
"""The table that a chunk came from."""
Encoding = Literal["numbers", "integers", "json", "arrays", "packed"]
"""numbers: a float4 or float8 array, with NaN for NULL.
integers: an int4, int8 or timestamp array, with the least value for NULL.
json: a JSON array of strings and nulls.
arrays: each row's float4 or float8 array, one after another.
packed: rows of a packed table, as little-endian float32 or int16; the `Column` has their shape.

An array is as a little-endian server stores it, less its length word; or as `array_send` gives it.
"""

CATEGORY_CHARACTERS = 256
"""A category is told from another by this many characters."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    type: str = ""
    """As SQL spells it."""
    shape: tuple[int, ...] = ()
    """Of one row, in a packed table."""
    labels: tuple[str | None, ...] = ()
    """The classes of a one-hot column of a packed table. None is NULL, or padding."""


@dataclass(frozen=True)
class Readings:
    """A table with one row per reading."""

    table: str
    key: Column
    order: Column
    channels: tuple[Column, ...]


@dataclass(frozen=True)
class Layout:
    """A chunk of rows has a buffer per column, named by `slots`."""

    features: tuple[Column, ...] = ()
    targets: tuple[Column, ...] = ()
    id: Column | None = None
    group: Column | None = None
    weight: Column | None = None
    readings: Readings | None = None
    chosen: bool = True
    """The caller named the features, so none is left out for being useless."""
    validation: bool = False
    """A validation table follows the rows."""
    divisor: float | None = None
    """Set for a packed table, whose features have been divided by it."""

    @property
    def packed(self) -> bool:
        return self.divisor is not None

    def slots(self) -> dict[str, Column]:
        roles = {"id": self.id, "group": self.group, "weight": self.weight}
        return {
            **{f"feature {index}": column for index, column in enumerate(self.features)},
            **{f"target {index}": column for index, column in enumerate(self.targets)},
            **{role: column for role, column in roles.items() if column},
        }


@dataclass(frozen=True)
class Preparation:
    """How packed rows become training data."""

    task: Task | None = None
    family: str | None = None
    """One, several with commas, or auto. It decides what an array is, where that is in doubt."""
    validation_split: float | None = None
    window_size: int | None = None
    window_step: int | None = None
    legacy: bool = False
    """Prepare as release 0.1.0 did, to resume a search that it planned. The service sets it."""

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, (self.family or "").split(","))))


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False
