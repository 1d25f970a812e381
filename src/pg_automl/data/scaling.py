"""The one place that learns how to scale numbers: scalars, vectors, images, signals and targets.

Callers pass only the rows that count, with NaN for what is missing. Absurd values are set aside
first, and the statistics are taken in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pg_automl.data.decoding import as_float32
from pg_automl.data.values.outliers import Sketch, limits, sketch

Blocks = Callable[[], Iterable[np.ndarray]]
"""Gives the same (rows, columns) pieces at each call, so that they need not fit in memory."""

_SEVERAL = 3
_LARGE_OFFSET = 4096
"""In spreads. Beyond it, float32 keeps fewer than four digits of what varies."""


@dataclass(frozen=True)
class Scaling:
    """Each tuple has one number for a scalar, and else one for each element or channel."""

    center: tuple[float, ...]
    scale: tuple[float, ...]
    low: tuple[float, ...] = ()
    """With `high`: a value outside them is absurd, and counts as missing. Empty for no limits."""
    high: tuple[float, ...] = ()
    constant: bool = False
    incomplete: bool = False
    """Some value was NaN; or several were absurd, which may be how the table says "none"."""
    absurd: tuple[float, ...] = ()
    """The furthest of the values that were set aside, if any was."""


def scalar_scaling(values: np.ndarray) -> Scaling:
    """By the median and the interquartile range. Some value must be known."""
    known = values[~np.isnan(values)]
    incomplete = len(known) < len(values)
    _, low, high = limits(Sketch(known[:, None], np.empty((0, 1))), len(known))
    usual = (known >= low) & (known <= high)
    incomplete |= bool((~usual).sum() >= _SEVERAL)
    absurd = _furthest(known[~usual])
    known = known[usual]
    first, median, third = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
    with np.errstate(over="ignore"):
        spread = third - first or float(moments(known)[1])
    constant = bool(known.min() == known.max())
    scale = spread if 0 < spread < math.inf and not constant else 1.0
    return Scaling(
        (median,), (scale,), _floats(low), _floats(high), constant, incomplete, _floats(absurd)
    )


def vector_scaling(blocks: Blocks, size: int, bounded: bool = True) -> Scaling:
    """Each element by its mean and standard deviation."""
    found = sketch(blocks(), size) if bounded else None
    sums = _Sums(size, limits(found, len(found.sample)) if found else None)
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: by_element)
    # An element that is rarely set, such as a pixel at the edge, must not be blown up.
    span = sums.greatest - sums.least
    scale = np.where(span > 0, np.maximum(scale, span / 8), 0)
    return sums.scaling(sums.origin + center, scale, slice(None))


def image_scaling(
    blocks: Blocks, size: int, channels: int, channels_first: bool, bounded: bool = True
) -> Scaling:
    """Each channel by its mean and standard deviation. A row of a block is a flat image."""
    form, axis = ((channels, -1), 1) if channels_first else ((-1, channels), 0)
    channel_of = np.arange(size) // (size // channels) if axis else np.arange(size) % channels
    counts = []

    def pixels() -> Iterable[np.ndarray]:
        for block in filter(len, blocks()):
            counts.append(len(block))
            yield np.moveaxis(block.reshape(len(block), *form), 2 - axis, 2).reshape(-1, channels)

    found = sketch(pixels(), channels) if bounded else None
    sums = _Sums(size, limits(found, sum(counts))[:, channel_of] if found else None)
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: by_element.reshape(form).sum(axis))
    firsts = np.unique(channel_of, return_index=True)[1]
    return sums.scaling(sums.origin[firsts] + center, scale, firsts)


def signal_range(
    readings: Iterable[np.ndarray], channels: int, signals: int
) -> list[tuple[float, ...]]:
    """The `origin`, `low` and `high` of a `SignalInput`, which come before its scaling."""
    found = sketch(readings, channels)
    median, low, high = limits(found, signals)
    distances = np.abs(found.sample - median)
    spreads = [np.median(d[d > 0]) if (d > 0).any() else np.inf for d in distances.T]
    offset = np.abs(median) / _LARGE_OFFSET > spreads
    # Readings that float32 holds exactly lose nothing, and an exported model can take that type.
    rounded = (np.abs(as_float32(found.sample) - found.sample) > 0).any(axis=0)
    origin = np.where(offset, median, 0.0) if (offset & rounded).any() else np.empty(0)
    return [_floats(origin), _floats(low), _floats(high)]


def signal_scaling(lengths: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> Scaling:
    """Each channel by its mean and standard deviation, from those of each signal."""
    share = lengths / lengths.sum()
    center = share @ means
    variance = share @ (spreads**2 + (means - center) ** 2)
    return Scaling(_floats(center), _floats(np.where(variance > 0, np.sqrt(variance), 1.0)))


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, even where the squares would overflow."""
    unit = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(values), axis=0))[1])  # divides exactly
    return np.nanmean(values / unit, axis=0) * unit, np.nanstd(values / unit, axis=0) * unit


class _Sums:
    """By column, about an origin near the data: sums about zero would cancel its digits."""

    def __init__(self, size: int, bounds: np.ndarray | None) -> None:
        self._limits = bounds
        self.origin = np.zeros(size) if bounds is None else bounds[0]
        self._count, self._total, self._squares = np.zeros((3, size))
        self.least, self.greatest = np.full(size, np.inf), np.full(size, -np.inf)
        self._incomplete, self._absurd = False, np.empty(0)

    def add(self, block: np.ndarray) -> None:
        block = block.astype(np.float64)
        missing = np.isnan(block)
        self._incomplete |= bool(missing.any())
        if self._limits is not None:
            absurd = (block < self._limits[1]) | (block > self._limits[2])
            if absurd.any():
                self._absurd = _furthest(np.append(self._absurd, block[absurd]))
                block[absurd] = np.nan
                missing |= absurd
        self.least = np.fmin(self.least, np.fmin.reduce(block, axis=0, initial=np.inf))
        self.greatest = np.fmax(self.greatest, np.fmax.reduce(block, axis=0, initial=-np.inf))
        block -= self.origin
        block[missing] = 0
        self._count += len(block) - missing.sum(axis=0)
        self._total += block.sum(axis=0)
        self._squares += np.einsum("ij,ij->j", block, block)

    def moments(self, pooled: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        count = np.maximum(pooled(self._count), 1)
        mean = pooled(self._total) / count
        return mean, np.sqrt(np.maximum(pooled(self._squares) / count - mean**2, 0))

    def scaling(self, center: np.ndarray, scale: np.ndarray, kept: slice | np.ndarray) -> Scaling:
        scale = np.where(scale > 0, scale, scale.max() or 1.0)
        low, high = np.empty((2, 0)) if self._limits is None else self._limits[1:, kept]
        constant = not (self.greatest > self.least).any()
        return Scaling(
            _floats(center), _floats(scale), _floats(low), _floats(high),
            constant, self._incomplete, _floats(self._absurd),
        )  # fmt: skip


def _furthest(values: np.ndarray) -> np.ndarray:
    return values[np.argsort(np.abs(values))[-1:]]


def _floats(array: np.ndarray) -> tuple[float, ...]:
    return tuple(array.tolist())
