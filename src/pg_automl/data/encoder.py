"""What is learnt from the training rows to turn any row into a network's inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from pg_automl.common.schema import Head, Schema, SignalShape, Task

SCALARS = ("number", "boolean", "time")


@dataclass(frozen=True)
class Input:
    name: str
    kind: Literal["number", "boolean", "time", "category", "vector", "image", "signal"]
    shape: tuple[int, ...] = ()
    """Of a vector or an image as its column holds it; of a signal, its channels."""
    center: tuple[float, ...] = ()
    """With `scale`: one for a scalar, one per element of a vector, one per channel of an image.
    A vector's elements may all share one."""
    scale: tuple[float, ...] = ()
    flagged: bool = False
    """Some training row lacks it, so the network is told when it is missing."""
    categories: tuple[str, ...] = ()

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
class Target:
    name: str
    kind: Literal["class", "number", "array"]
    type: str = ""
    """The column's SQL type."""
    labels: tuple[str | None, ...] = ()
    shape: tuple[int, ...] = ()
    """Of an array column."""
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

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
class Signal:
    channels: tuple[str, ...]
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    shape: SignalShape | None = None
    window_size: int | None = None
    window_step: int | None = None


@dataclass(frozen=True)
class Encoder:
    task: Task
    inputs: tuple[Input, ...]
    targets: tuple[Target, ...]
    signal: Signal | None = None
    rows: int = 0
    tensors: bool = False
    """The inputs are vectors that keep their shapes, as `Batch.tensors`: what Keras models take."""

    def of_kind(self, *kinds: str) -> list[Input]:
        return [item for item in self.inputs if item.kind in kinds]

    @property
    def schema(self) -> Schema:
        numeric = [] if self.tensors else self.of_kind(*SCALARS, "vector")
        images = self.of_kind("image")
        return Schema(
            self.task,
            self.rows,
            tuple(target.head for target in self.targets),
            sum(item.size + item.flagged for item in numeric),
            tuple(len(item.categories) + 1 for item in self.of_kind("category")),
            self.signal.shape if self.signal else None,
            images[0].image_shape if images else None,
            tuple(item.shape for item in self.inputs) if self.tensors else (),
        )
