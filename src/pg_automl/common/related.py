"""Features from related tables, as a model stores them.

They hold names, numbers and choices from fixed lists, and never SQL: any role can write a model,
and another will predict with it.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from pg_automl.common.errors import Corrupt

Clock = Literal["date", "timestamp", "timestamptz", "number"]
"""The type of a column that says when something happened."""
Reading = Literal[
    "integer", "real", "money", "interval", "boolean", "digits", "category", "key", Clock
]
"""How a column's values are read. `digits` are numbers in text. A category ignores case and outer
spaces, and a key does not."""
Aggregate = Literal[
    "value",
    "count",
    "sum",
    "mean",
    "min",
    "max",
    "spread",
    "distinct",
    "share",
    "missing",
    "since_first",
    "since_latest",
    "gap",
]
"""`value` is that of a parent, or of the latest row. `gap` is the mean time between rows."""

CLOCKS = ("date", "timestamp", "timestamptz", "number")
LABELS = ("category", "key")
"""The readings that give text. All others give a number."""
OF_ROWS = ("count", "since_first", "since_latest", "gap")
"""The aggregates that read no column."""
MOST_FEATURES = 1200
"""A query returns at most 1,664 columns, and the source has some of its own."""
_MOST_JOINS = 24
"""Of a path, with those that only fetch a time. No walk makes as many."""


@dataclass(frozen=True)
class Operand:
    column: str
    reading: Reading


@dataclass(frozen=True)
class Join:
    """A step to a table whose `columns` equal the `start_columns` of an earlier one."""

    schema: str
    table: str
    role: Literal["parent", "child", "clock"]
    """A parent has one row for each row before it, and a child any number. A clock is a parent
    that only lends its time to a child that has none."""
    start: int
    """The earlier table: 0 for the source, 1 for the first join's, and so on."""
    start_columns: tuple[str, ...]
    columns: tuple[str, ...]
    times: tuple[Operand, ...] = ()
    """A row is not read before the earliest of these."""

    def __post_init__(self) -> None:
        paired = 0 < len(self.columns) == len(self.start_columns)
        if not paired or any(time.reading not in CLOCKS for time in self.times):
            raise Corrupt("a related table has an impossible join or time")


@dataclass(frozen=True)
class JoinPath:
    """The way from an example to some rows: up to parents, down to children, and up again."""

    label: str
    joins: tuple[Join, ...]

    def __post_init__(self) -> None:
        ordered = all(0 <= join.start <= place for place, join in enumerate(self.joins))
        if not ordered or not 0 < len(self.joins) <= _MOST_JOINS or self.joins[0].role == "clock":
            raise Corrupt("a related table has an impossible path")

    @property
    def leading(self) -> tuple[Join, ...]:
        """The joins before the first child."""
        roles = [join.role for join in self.joins]
        return self.joins[: roles.index("child")] if "child" in roles else self.joins

    @property
    def has_many(self) -> bool:
        return len(self.leading) < len(self.joins)

    @property
    def is_timed(self) -> bool:
        return any(join.times for join in self.joins if join.role != "parent")

    @property
    def end(self) -> int:
        """The place of the table whose columns are read, counted as `Join.start` is."""
        return max(place for place, join in enumerate(self.joins, 1) if join.role != "clock")


@dataclass(frozen=True)
class RelatedFeature:
    name: str
    path: JoinPath
    aggregate: Aggregate
    operands: tuple[Operand, ...] = ()
    """A column of the path's end, or two whose product is taken. A time stands for its age."""
    window: float | None = None
    """Only rows younger than this count. It is in seconds, unless the time is a number."""
    latest: int | None = None
    """Only the rows of so many latest times count."""
    category: str | None = None
    """The value whose share is taken."""

    def __post_init__(self) -> None:
        timed = self.path.is_timed
        rules = (
            bool(self.operands) != (self.aggregate in OF_ROWS) and len(self.operands) <= 2,
            self.window is None or (timed and 0 < self.window < math.inf),
            self.latest is None or (timed and self.latest > 0),
            (self.category is not None) == (self.aggregate == "share"),
            self.path.has_many or self.aggregate == "value",
        )
        if not all(rules):
            raise Corrupt("a feature of a related table is impossible")

    @property
    def is_label(self) -> bool:
        return self.aggregate == "value" and self.operands[0].reading in LABELS


@dataclass(frozen=True)
class Related:
    """All that is needed to compute a model's features from related tables."""

    features: tuple[RelatedFeature, ...] = ()
    time: Operand | None = None
    """The source's column with the moment at which each example is predicted."""
    zone: str = "UTC"
    """The fit's time zone, in which times with a zone are compared with those without."""
    parents: tuple[Join, ...] = ()
    """The source's own foreign keys. They let a model of examples score the entities' table."""
    source: tuple[str, ...] = ()
    """The schema and the name of the table that the fit read."""

    def __post_init__(self) -> None:
        if len(self.features) > MOST_FEATURES or len(self.source) not in (0, 2):
            raise Corrupt("the features of related tables are impossible")
        times = [time for join in self.joins for time in join.times]
        if times and self.time is None:
            raise Corrupt("related tables have times, and their examples have none")

    @property
    def names(self) -> set[str]:
        return {feature.name for feature in self.features}

    @property
    def joins(self) -> list[Join]:
        return list(dict.fromkeys(join for each in self.features for join in each.path.joins))

    @property
    def keys(self) -> list[str]:
        """The source's columns that the joins start from."""
        first = [join for join in self.joins if join.start == 0]
        return list(dict.fromkeys(name for join in first for name in join.start_columns))

    def only(self, names: Collection[str]) -> Related:
        return replace(self, features=tuple(f for f in self.features if f.name in names))
