"""What is learnt from the training rows to turn any row into a network's inputs."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pg_automl.common.errors import Corrupt, shown
from pg_automl.common.kinds import KINDS, Field
from pg_automl.common.layout import Column, Layout, Zone
from pg_automl.common.schema import DetectionShape, Head, Schema, SignalShape
from pg_automl.common.time_steps import Stream

Cycle = Literal["day", "week", "month", "year"]
FURTHEST_SPREADS = 1e12
"""The edge of a number that has no nearer one. Its square is still finite in float32."""
_MOST_KNOTS = 1000
"""This bounds the work that a forged model can ask for."""


@dataclass(frozen=True)
class Gap:
    """The time from another date to this one, and its scaling."""

    since: int
    """The other's place among the inputs of the kind "time"."""
    center: float
    scale: float
    edge: float = FURTHEST_SPREADS
    """A gap is pulled in to within this many of `scale` from `center`."""


@dataclass(frozen=True)
class Input:
    """What has been learnt of one feature: a column, or a key of a JSON column."""

    name: str
    """The name of its column. The keys of a JSON column are inputs with the same name."""
    kind: str
    """One of `KINDS`."""
    shape: tuple[int, ...] = ()
    """The shape of a vector or an image as its column holds it; for a signal, its channels."""
    center: tuple[float, ...] = ()
    """With `scale`: one for a scalar, one per element of a vector, one per channel of an image.
    A vector's elements may all share one."""
    scale: tuple[float, ...] = ()
    flagged: bool = False
    """Some training row lacks it, so the network is told when it is missing."""
    categories: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    """With `high`, as many as `scale`: the edges, to which a further value is pulled in."""
    high: tuple[float, ...] = ()
    wide: bool = False
    """An array that would lose its digits in float32, unless it is centred first."""
    missing: float | None = None
    """The share of rows like the training rows where it is missing or unknown."""
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Whatever else its kind has learnt, as JSON."""
    path: tuple[str, ...] | None = None
    """The keys that lead to it, in a JSON column."""
    cycles: tuple[Cycle, ...] = ()
    """Only a time has these and the next three. `data.values.calendar` computes them."""
    gaps: tuple[Gap, ...] = ()
    zone: Zone | None = None
    """The zone in which an instant is read."""
    trend: bool = True
    """Its seconds are themselves given to the model."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise Corrupt(f"a feature cannot be of the kind {shown(self.kind)}")
        limited = len(self.low) == len(self.high) in (0, len(self.scale))
        if not limited or len(self.center) != len(self.scale):
            raise Corrupt(f"feature {shown(self.name)} has an impossible scaling")

    @property
    def label(self) -> str:
        return label_of(self.name, self.path or ())

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value that a model is given, for each of `scale`."""
        return _edges(np.array(self.center), self.scale, self.low, self.high)

    @property
    def derived(self) -> int:
        """The numbers that a model gets beside its own."""
        return self.flagged + 3 * len(self.cycles) + len(self.gaps)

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


def label_of(name: str, path: tuple[str, ...]) -> str:
    """What messages call a column, or a key of it."""
    return ".".join((name, *path))


@dataclass(frozen=True)
class LogScale:
    """A skewed target is learnt as asinh(target / unit): a logarithm that also takes zero."""

    unit: float
    greatest: float
    """The greatest training target."""
    correction: float = 1.0
    """Multiplies predictions, which would otherwise be medians where means are wanted."""

    def __post_init__(self) -> None:
        if not all(0 < value < math.inf for value in (self.unit, self.greatest, self.correction)):
            raise Corrupt("a target has an impossible log scale")


@dataclass(frozen=True)
class TimeScale:
    """Knots on the training rows' Kaplan-Meier curve, which `targets/time_scale.py` joins."""

    times: tuple[float, ...]
    scores: tuple[float, ...]
    """The log odds of an event by each time."""
    whole: bool = False
    """Every event's time was a whole number."""
    widening: float = 1.0
    """Multiplies a finished model's spreads, so that they suit rows that it has not seen."""

    def __post_init__(self) -> None:
        possible = (
            2 <= len(self.times) == len(self.scores) <= _MOST_KNOTS
            and (np.diff([0, *self.times, math.inf]) > 0).all()
            and (np.diff([-math.inf, *self.scores, math.inf]) > 0).all()
            and 0 < self.widening < math.inf
        )
        if not possible:
            raise Corrupt("a target has an impossible time scale")

    @property
    def middle_time(self) -> float:
        """A time by which about half of the training rows' events had happened."""
        return self.times[(len(self.times) - 1) // 2]


@dataclass(frozen=True)
class Target:
    """What has been learnt of one column that a model predicts."""

    name: str
    kind: Literal["class", "number", "array", "lifetime"]
    type: str = ""
    """The column's SQL type."""
    labels: tuple[str | None, ...] = ()
    shape: tuple[int, ...] = ()
    """The shape of an array column."""
    center: tuple[float, ...] = ()
    """With `scale`: taken after `log`, if there is one."""
    scale: tuple[float, ...] = ()
    log: LogScale | None = None
    nonnegative: bool = False
    """No training target was negative, so no prediction is."""
    decimal: str | None = None
    """The decimal mark, where the column held numbers as text."""
    balance: float = 1.0
    """Multiplies a finished model's predictions, so that they add up to the true total."""
    time_scale: TimeScale | None = None
    """Only a lifetime has one."""

    def __post_init__(self) -> None:
        if not 0 < self.balance < math.inf:
            raise Corrupt("a target has an impossible balance")

    @property
    def head(self) -> Head:
        if self.kind == "lifetime":
            return Head(self.name, self.kind, 2, self.time_scale.scores if self.time_scale else ())
        width = len(self.labels) if self.kind == "class" else math.prod(self.shape)
        return Head(self.name, self.kind, width)

    @property
    def parts(self) -> list[str]:
        """A name for each output: its class, or its element. A lifetime's spread has none."""
        if self.labels:
            return [str(label) for label in self.labels]
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{index + 1}]" for index in range(math.prod(self.shape))]


@dataclass(frozen=True)
class SignalInput:
    """What has been learnt of a model's one signal."""

    channels: tuple[str, ...]
    center: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    shape: SignalShape | None = None
    window_size: int | None = None
    window_step: int | None = None
    origin: tuple[float, ...] = ()
    """Subtracted before readings are rounded to float32, and so from `center` too. Mostly empty."""
    low: tuple[float, ...] = ()
    """With `high`: the edges, to which a further reading is pulled in."""
    high: tuple[float, ...] = ()

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest reading of each channel that a model is given."""
        if self.low and not self.scale:  # a fit writes its signals before it knows their scale
            return np.array(self.low), np.array(self.high)
        center = np.add(self.center or (0.0,) * len(self.channels), self.origin or 0.0)
        return _edges(center, self.scale or (1.0,) * len(self.channels), self.low, self.high)


def _edges(
    center: np.ndarray, scale: tuple[float, ...], low: tuple[float, ...], high: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore"):
        reach = FURTHEST_SPREADS * np.array(scale)
        return np.maximum(center - reach, low or -np.inf), np.minimum(
            center + reach, high or np.inf
        )


@dataclass(frozen=True)
class Encoder:
    task: str
    """The name of the task that the model is for."""
    inputs: tuple[Input, ...]
    targets: tuple[Target, ...]
    signal: SignalInput | None = None
    rows: int = 0
    tensors: bool = False
    """The inputs are vectors that keep their shapes, as `Batch.tensors`: what Keras models take."""
    stream: Stream | None = None
    derived: bool = False
    """The inputs and the targets are those of rows that the task computes from the table."""
    monotone: dict[str, int] = dataclasses.field(default_factory=dict)
    """By an input's label: 1 or -1, as the prediction may only rise or only fall with it."""
    detection: DetectionShape | None = None

    def __post_init__(self) -> None:
        times = sum(item.kind == "time" for item in self.inputs)
        if any(
            (item.kind != "time" and (item.cycles or item.gaps))
            or any(not 0 <= gap.since < times for gap in item.gaps)
            for item in self.inputs
        ):
            raise Corrupt("a feature has an impossible cycle or gap")

    @property
    def embeds(self) -> bool:
        """Whether the model describes windows of its signal, and does not predict its targets."""
        return bool(self.signal and self.signal.window_size)

    @property
    def classifies(self) -> bool:
        return not self.embeds and any(target.kind == "class" for target in self.targets[:1])

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the inputs are made of."""
        return tuple(dict.fromkeys(item.name for item in self.inputs))

    def features_of(self, layout: Layout) -> tuple[Column, ...]:
        """Return those of the fit's `layout` that a model takes."""
        if self.derived:
            return layout.features
        used = set(self.columns)
        return tuple(column for column in layout.features if column.name in used)

    def in_field(self, *fields: Field) -> list[Input]:
        return [item for item in self.inputs if item.field in fields]

    def span(self, item: Input) -> slice:
        """Where its numbers are, in its field."""
        items = self.in_field(item.field)
        start = sum(other.size for other in items[: items.index(item)])
        return slice(start, start + item.size)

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
        schema = Schema(
            self.rows,
            tuple(target.head for target in self.targets),
            sum(item.size + item.derived for item in numeric),
            tuple(len(item.categories) + 1 for item in self.in_field("codes")),
            self.signal.shape if self.signal else None,
            images[0].image_shape if images else None,
            tuple(item.shape for item in self.inputs) if self.tensors else (),
            self.embeds,
            detection=self.detection,
        )
        if self.monotone:  # the scalars are the first of the numbers
            scalars = self.in_field("scalars")
            own = [self.monotone.get(item.label, 0) for item in scalars for _ in range(item.size)]
            schema = replace(schema, monotone=(*own, *[0] * (schema.numbers - len(own))))
        stream = self.stream
        if not (stream and stream.horizon):
            return replace(schema, extrapolates=bool(stream) and schema.has_lifetimes)
        return replace(
            schema,
            horizon=stream.horizon,
            first_summary=self.fields["scalars"][1],
            forecast_loss=stream.loss,
            nonnegative=stream.nonnegative,
            pretrained_forecasts=bool(stream.pretrained),
        )
