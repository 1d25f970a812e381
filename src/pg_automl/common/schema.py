"""The shape of the data as a network sees it, after encoding."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Head:
    """One target, and the `width` outputs that predict it.

    class: the target is one column holding the index of a class.
    number: the target is `width` columns of numbers.
    array: `width` columns given as they are, such as soft labels; the loss says what they mean.
    lifetime: a time and whether its event was seen, which `models/lifetimes.py` predicts.
    """

    name: str
    kind: Literal["class", "number", "array", "lifetime"]
    width: int = 1
    edges: tuple[float, ...] = ()
    """Of a lifetime: the ascending scores that part its events into ranges."""

    @property
    def target_columns(self) -> int:
        return 1 if self.kind == "class" else self.width


@dataclass(frozen=True)
class SignalShape:
    """Channels, and the lengths of the training signals (or of their windows)."""

    channels: int
    shortest: int
    median: int
    longest: int


@dataclass(frozen=True)
class DetectionShape:
    """What a search of detectors reads."""

    channels: int
    groups: int
    """The series that have a normal of their own, and one for any other."""
    windows: tuple[int, ...]
    """The lengths to try, ascending."""
    planted: bool
    """The faults that rank the detectors are made up, and may be unlike the real ones."""


@dataclass(frozen=True)
class Schema:
    rows: int
    """Training rows (windows, for an embedding)."""
    heads: tuple[Head, ...] = ()
    numbers: int = 0
    """Columns of `Batch.numbers`: scalars, vectors' elements and missing-value flags."""
    categories: tuple[int, ...] = ()
    """Distinct codes in each column of `Batch.categories`, counting 0 for "unknown"."""
    signal: SignalShape | None = None
    image: tuple[int, ...] | None = None
    """Channels, height, width."""
    tensors: tuple[tuple[int, ...], ...] = ()
    """Shapes of `Batch.tensors`. Only unscaled, packed data has them."""
    embeds: bool = False
    """A member describes a window of the signal, and does not predict the heads."""
    monotone: tuple[int, ...] = field(default=(), kw_only=True)
    """Empty, or for each of the numbers: 1 or -1 if a prediction may only rise or only fall with
    it, and else 0. Of two classes, the prediction is the second's probability."""
    horizon: int = 0
    """The steps that are forecast. If there are any, a `Batch` has a `history`."""
    detection: DetectionShape | None = None
    """If it is there, a `Batch` has `readings`."""
    first_summary: int = 0
    """Where the summaries of a forecast's window start, in `Batch.numbers`."""
    forecast_loss: str = "mse"
    """What the members of a forecast are scored by, and minimise where they can."""
    nonnegative: bool = False
    """What is forecast is never negative."""
    pretrained_forecasts: bool = False
    """The rows of a forecast come with those of a pretrained forecaster."""
    extrapolates: bool = False
    """The rows are of machines that mostly still run, and will fail later than any seen so far."""

    @property
    def classifies(self) -> bool:
        """Whether a member predicts classes."""
        return not self.embeds and any(head.kind == "class" for head in self.heads[:1])

    @property
    def has_lifetimes(self) -> bool:
        """Whether a member predicts the time until an event. That is then its only target."""
        return any(head.kind == "lifetime" for head in self.heads)

    @property
    def outputs(self) -> int:
        return sum(head.width for head in self.heads)

    @property
    def row_values(self) -> int:
        """The most numbers that one row brings to a network."""
        arrays = [self.image or (0,), *self.tensors]
        readings = self.signal.longest * self.signal.channels if self.signal else 0
        return self.numbers + sum(map(math.prod, arrays)) + readings
