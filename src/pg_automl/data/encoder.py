"""What is learnt from the training rows to turn any row into a network's inputs."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

from pg_automl.common.errors import Corrupt, shown
from pg_automl.common.kinds import KINDS, Field
from pg_automl.common.schema import Head, Schema, SignalShape, Task


@dataclass(frozen=True)
class Input:
    name: str
    kind: str
    """One of `KINDS`."""
    shape: tuple[int, ...] = ()
    """Of a vector or an image as its column holds it; of a signal, its channels."""
    center: tuple[float, ...] = ()
    """With `scale`: one for a scalar, one per element of a vector, one per channel of an image.
    A vector's elements may all share one."""
    scale: tuple[float, ...] = ()
    flagged: bool = False
    """Some training row lacks it, so the network is told when it is missing."""
    categories: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    """With `high`, as many as `scale`: a value outside them is absurd, and counts as missing."""
    high: tuple[float, ...] = ()
    wide: bool = False
    """An array that would lose its digits in float32, unless it is centred first."""
    missing: float | None = None
    """The share of rows like the training rows where it is missing or unknown."""
    usual: tuple[float, ...] = ()
    """The range of a scalar in nearly all training rows."""
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Whatever else its kind has learnt, as JSON."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise Corrupt(f"a feature cannot be of the kind {shown(self.kind)}")
        limited = len(self.low) == len(self.high) in (0, len(self.scale))
        if not limited or len(self.center) != len(self.scale) or len(self.usual) not in (0, 2):
            raise Corrupt(f"feature {shown(self.name)} has an impossible scaling")

    @property
    def field(self) -> Field:
        return KINDS[self.kind].field

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels_first(self) -> bool:
        """An image is height, width, channels, unless only its first side is small enough."""
        return len(self.shape) == 3 and self.shape[0] <= 4 < self.shape[2]

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Channels, height, width."""
        if len(self.shape) == 2:
            return (1, *self.shape)
        return self.shape if self.channels_first else (self.shape[2], *self.shape[:2])


@dataclass(frozen=True)
class LogScale:
    """A skewed target is learnt as asinh(target / unit): a logarithm that also takes zero."""

    unit: float
    greatest: float
    """Of the training targets."""
    correction: float = 1.0
    """Multiplies predictions, which would otherwise be medians where means are wanted."""

    def __post_init__(self) -> None:
        if not all(0 < value < math.inf for value in (self.unit, self.greatest, self.correction)):
            raise Corrupt("a target has an impossible log scale")


@dataclass(frozen=True)
class Target:
    name: str
    kind: Literal["class", "number", "array"]
    type: str = ""
    """The column's SQL type."""
    labels: tuple[str | None, ...] = ()
    shape: tuple[int, ...] = ()
    """Of an array column."""
    center: tuple[float, ...] = ()
    """With `scale`: taken after `log`, if there is one."""
    scale: tuple[float, ...] = ()
    log: LogScale | None = None
    nonnegative: bool = False
    """No training target was negative, so no prediction is."""
    decimal: str | None = None
    """The decimal mark, where the column held numbers as text."""

    @property
    def head(self) -> Head:
        width = len(self.labels) if self.kind == "class" else math.prod(self.shape)
        return Head(self.name, self.kind, width)

    @property
    def parts(self) -> list[str]:
        """A name for each output: its class, or its element."""
        if self.labels:
            return [str(label) for label in self.labels]
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{index + 1}]" for index in range(math.prod(self.shape))]


@dataclass(frozen=True)
class SignalInput:
    channels: tuple[str, ...]
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    shape: SignalShape | None = None
    window_size: int | None = None
    window_step: int | None = None
    origin: tuple[float, ...] = ()
    """Subtracted before readings are rounded to float32, and so from `center` too. Mostly empty."""
    low: tuple[float, ...] = ()
    """With `high`: a reading outside them is absurd, and counts as missing."""
    high: tuple[float, ...] = ()

    @property
    def typical(self) -> list[float]:
        """Each channel's median, less `origin`: what stands in where all readings are absurd."""
        origin = self.origin or (0.0,) * len(self.low)
        return [a / 2 + b / 2 - at for a, b, at in zip(self.low, self.high, origin, strict=True)]


@dataclass(frozen=True)
class Encoder:
    task: Task
    inputs: tuple[Input, ...]
    targets: tuple[Target, ...]
    signal: SignalInput | None = None
    rows: int = 0
    tensors: bool = False
    """The inputs are vectors that keep their shapes, as `Batch.tensors`: what Keras models take."""

    def in_field(self, *fields: Field) -> list[Input]:
        return [item for item in self.inputs if item.field in fields]

    @property
    def fields(self) -> dict[Field, tuple[str, int]]:
        """The type and the width of each part of an encoded row, the signal aside."""
        types: dict[Field, str] = {"scalars": "float64", "codes": "int32"}
        for name in ("vectors", "image"):
            types[name] = "float64" if any(i.wide for i in self.in_field(name)) else "float32"
        return {name: (types[name], sum(i.size for i in self.in_field(name))) for name in types}

    @property
    def schema(self) -> Schema:
        numeric = [] if self.tensors else self.in_field("scalars", "vectors")
        images = self.in_field("image")
        return Schema(
            self.task,
            self.rows,
            tuple(target.head for target in self.targets),
            sum(item.size + item.flagged for item in numeric),
            tuple(len(item.categories) + 1 for item in self.in_field("codes")),
            self.signal.shape if self.signal else None,
            images[0].image_shape if images else None,
            tuple(item.shape for item in self.inputs) if self.tensors else (),
        )
