"""Which columns of a source play which role, and how each travels to the service."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from pg_automl.common.errors import Corrupt
from pg_automl.common.families import FAMILIES, families_that_need
from pg_automl.common.kinds import JSON_TYPES
from pg_automl.common.related import Related
from pg_automl.common.time_steps import Step

Form = Literal["number", "integer", "boolean", "time", "text", "array", "document"]
"""What a column's SQL type holds. A document has a type that some column kind has registered."""
Part = Literal["rows", "validation", "readings"]
"""The table that a chunk came from."""
Encoding = Literal["numbers", "pairs", "integers", "json", "documents", "blobs", "arrays", "packed"]
"""numbers: a float4 or float8 array, with NaN for NULL.
pairs: a float8 array of rows by 2: a numeric, and what its first 15 digits leave of it.
integers: an int4, int8 or timestamp array, with the least value for NULL.
json: a JSON array of strings and nulls; or of scalars, where a text feature has another type now.
documents: a JSON array of any values.
blobs: each row's length, as `int4send` gives it, and its bytes. NULL is empty.
arrays: each row's float4 or float8 array, one after another.
packed: rows of a packed table, as little-endian float32 or int16; the `Column` has their shape.

An array is as a little-endian server stores it, less its length word; or as `array_send` gives it.
"""

CATEGORY_CHARACTERS = 256
"""A category is told from another by this many characters."""
TEXT_CHARACTERS = 5000
"""Free text is read up to this many."""
BLANKS = ("", "-", "--", "?", "#n/a", "n/a", "n.a.", "na", "nan", "nat", "none", "null", "\\n")
"""What people type, in any case, in place of a number or a date that they do not have."""
PICTURE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff")
"""How PNG and JPEG files start."""
DATE_TYPES = ("date", "timestamp", "timestamptz")
DURATION_TYPES = ("time", "timetz", "interval")
_KEY_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|uuid|guid|key)$)|[a-z]I[dD]$"
    r"|(?i:^(?:account|client|customer|device|employee|machine|member|participant|patient|person"
    r"|student|subject|user)[\W_]?(?:id|no|number|code|name)?$)"
)
"""Such as `customer_id`, `customerId`, `customer_no` and `customer`; but not `paid`."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Form
    type: str = ""
    """As SQL spells it."""
    shape: tuple[int, ...] = ()
    """Of one row, in a packed table."""
    labels: tuple[str | None, ...] = ()
    """The classes of a one-hot column of a packed table. None is NULL, or padding."""
    base: str = ""
    """The catalog's name for its type, under any domain or array. Empty if it is not known."""
    parts: tuple[Column, ...] = ()
    """Of a key of several columns, which travels as one text: a JSON array of their texts."""
    foreign_key: bool = False
    """The catalog says that its values name rows of another table."""

    @property
    def names(self) -> list[str]:
        """Return the names of the table's columns that it stands for."""
        return [part.name for part in self.parts or (self,)]

    @property
    def is_string(self) -> bool:
        return self.kind == "text" and self.base in ("text", "varchar", "bpchar", "citext", "")

    @property
    def is_key(self) -> bool:
        """Return whether its declaration or its name says that its values identify things."""
        named = _KEY_NAME.search(self.name) is not None
        return self.kind in ("integer", "number", "text") and (
            self.foreign_key or self.base == "uuid" or named
        )

    @property
    def is_json(self) -> bool:
        return self.kind == "document" and self.base in JSON_TYPES

    @property
    def time_type(self) -> str | None:
        """Return its base type, if that is one of `DATE_TYPES` and `DURATION_TYPES`."""
        return self.base if self.base in DATE_TYPES + DURATION_TYPES else None


@dataclass(frozen=True)
class Zone:
    """A time zone, as its offsets from UTC since 1970. All are in seconds."""

    name: str
    changes: tuple[int, ...] = ()
    offsets: tuple[int, ...] = (0,)
    """Before the first change, and after each."""

    def __post_init__(self) -> None:
        if len(self.offsets) != len(self.changes) + 1:
            raise Corrupt("a time zone has impossible offsets")

    def offset_at(self, seconds: float) -> int:
        return self.offsets[bisect.bisect(self.changes, seconds)]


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
    zone: Zone | None = None
    """Of the session that planned the fit, if a feature could hold instants."""
    series: Column | None = None
    time: Column | None = None
    keys: tuple[Column, ...] = ()
    """Columns that are no features, but may show which rows are about one customer or the like."""
    ungrouped: bool = False
    """The caller has said that such rows need not stay on one side of the hold-out."""
    related: Related | None = None
    """Those of the features that are computed from other tables."""
    event: Column | None = None
    """Where it is false, the target is only a lower bound."""

    @property
    def packed(self) -> bool:
        return self.divisor is not None

    def slots(self) -> dict[str, Column]:
        roles = {"id": self.id, "group": self.group, "weight": self.weight}
        roles |= {"series": self.series, "time": self.time, "event": self.event}
        return {
            **{f"feature {index}": column for index, column in enumerate(self.features)},
            **{f"target {index}": column for index, column in enumerate(self.targets)},
            **{role: column for role, column in roles.items() if column},
            **{f"key {index}": column for index, column in enumerate(self.keys)},
        }


@dataclass(frozen=True)
class Preparation:
    """How packed rows become training data."""

    task: str | None = None
    family: str | None = None
    """One, several with commas, or auto. It decides what an array is, where that is in doubt."""
    validation_split: float | None = None
    window_size: int | None = None
    window_step: int | None = None
    objective: str | None = None
    """The error by which a log scale is chosen for a skewed target; None for no log scale."""
    pretrained: str | None = None
    """The names of backbones, with commas."""
    pretrained_digests: tuple[str, ...] = ()
    """With `pretrained_rows`: what the service found and had time for, kept for resuming."""
    pretrained_rows: int | None = None
    fine_tuned: dict[str, str] = field(default_factory=dict)
    """By a backbone's name, the blob of the weights that take the place of its own."""
    horizon: int | None = None
    time_step: Step | None = None
    missing_steps: str | None = None
    holidays: str | None = None
    monotone: dict[str, int] | None = None
    """By feature: 1 if the prediction may never fall as it rises, and -1 if it may never rise."""
    shaped: bool = False
    """The caller has said what to search, so a search there must be."""
    target_kind: Literal["class", "number"] | None = None
    """How the targets are read, unless their values decide. The task sets this and the next."""
    embeds: bool = False
    """Each row's signal is cut into windows, which need no target."""
    outcome_gap: int = 0
    """The time that a target takes to be known. It lies between learnt and held-out rows."""

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, (self.family or "").split(","))))

    @property
    def wants_signal(self) -> bool:
        readers = set(families_that_need("signal"))
        return self.embeds or not readers.isdisjoint(self.families)

    @property
    def wants_vectors(self) -> bool:
        readers = {
            name
            for name, able in FAMILIES.items()
            if able.reads_tables and "signal" not in able.reads
        }
        return bool(self.families) and readers.issuperset(self.families)


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False
    left_out: bool = False
    """It tells of rows or columns that are not used. A fit stores it, so it quotes no value."""


def distinct_names(names: Iterable[str]) -> list[str]:
    """A name that is already taken gains an underscore, so list the user's names before ours."""
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)
