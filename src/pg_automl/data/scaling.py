"""The one place that learns how to scale numbers: scalars, vectors, images, signals and targets.

Callers pass only the rows that count, with NaN for what is missing. The statistics are taken in
float64, and leave out the values that lie beyond the column's edges.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.data.decoding import as_float32
from pg_automl.data.values.outliers import (
    FEATURE_ROOM,
    READING_ROOM,
    Edges,
    Sketch,
    find_edges,
    sketch,
)

Blocks = Callable[[], Iterable[np.ndarray]]
"""Gives the same (rows, columns) pieces at each call, so that they need not fit in memory."""

MOST_SPREADS = 8
"""A vector's element spans at most this many of its scale. One that is rarely set, such as a pixel
in a corner, has a tiny standard deviation, and would otherwise be blown up."""
_LARGE_OFFSET = 4096
"""In spreads. Beyond it, float32 keeps fewer than four digits of what varies."""


@dataclass(frozen=True)
class Scaling:
    """Each tuple has one number for a scalar, and else one for each element or channel."""

    center: tuple[float, ...]
    scale: tuple[float, ...]
    low: tuple[float, ...] = ()
    """With `high`: the edges, to which a value beyond them is pulled in. Empty for none."""
    high: tuple[float, ...] = ()
    constant: bool = False
    incomplete: bool = False
    """Some value was NaN."""
    outlier: float | None = None
    """The furthest of the finite values beyond the edges."""

    def warnings(self, name: str) -> list[Notice]:
        """Name any outlier, since only the user can tell whether it is an error of entry."""
        if self.outlier is None:
            return []
        text = (
            f'"{name}" has values as far out as {self.outlier:g}, which are pulled in to the rest'
        )
        return [Notice(text, warning=True)]


def scalar_scaling(values: np.ndarray, room: float = FEATURE_ROOM) -> Scaling:
    """Scale by the median and the interquartile range. Some value must be known."""
    known = values[~np.isnan(values)]
    edges = find_edges(Sketch(known[:, None], np.empty((0, 1))), len(known), room)
    inside = (known >= edges.low) & (known <= edges.high)
    inliers = known[inside] if inside.any() else edges.median
    first, median, third = np.quantile(inliers, [0.25, 0.5, 0.75]).tolist()
    with np.errstate(over="ignore"):
        spread = third - first or float(moments(inliers)[1])
    varies = inliers.min() < inliers.max()
    return Scaling(
        center=(median,),
        scale=(spread if varies and 0 < spread < math.inf else 1.0,),
        low=_floats(edges.low),
        high=_floats(edges.high),
        constant=bool(known.min() == known.max()),
        incomplete=len(known) < len(values),
        outlier=_furthest(known[~inside]),
    )


def vector_scaling(blocks: Blocks, size: int, clip: bool = True) -> Scaling:
    """Scale each element by its mean and standard deviation. Without `clip` it has no edges."""
    edges = None
    if clip:
        summary = sketch(blocks(), size)
        edges = find_edges(summary, len(summary.sample), FEATURE_ROOM)
    sums = _Sums(size, edges)
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: by_element)
    span = sums.greatest - sums.least
    scale = np.where(span > 0, np.maximum(scale, span / MOST_SPREADS), 0)
    return sums.scaling(sums.origin + center, scale, slice(None))


def image_scaling(
    blocks: Blocks, size: int, channels: int, channels_first: bool, clip: bool = True
) -> Scaling:
    """Scale each channel by its mean and standard deviation. A row of a block is a flat image."""
    if channels_first:
        channel_of = np.arange(size) // (size // channels)
    else:
        channel_of = np.arange(size) % channels
    image_counts = []

    def pixels() -> Iterable[np.ndarray]:
        for block in filter(len, blocks()):
            image_counts.append(len(block))
            if channels_first:
                block = block.reshape(len(block), channels, -1).swapaxes(1, 2)
            yield block.reshape(-1, channels)

    edges = None
    if clip:
        summary = sketch(pixels(), channels)
        by_channel = find_edges(summary, sum(image_counts), FEATURE_ROOM)
        edges = Edges(*(part[channel_of] for part in by_channel))
    sums = _Sums(size, edges)
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: np.bincount(channel_of, by_element))
    firsts = np.unique(channel_of, return_index=True)[1]
    return sums.scaling(sums.origin[firsts] + center, scale, firsts)


def signal_range(
    readings: Iterable[np.ndarray], channels: int, signals: int
) -> list[tuple[float, ...]]:
    """Return the `origin`, `low` and `high` of a `SignalInput`, which come before its scaling."""
    summary = sketch(readings, channels)
    median, low, high = find_edges(summary, signals, READING_ROOM)
    sample = np.where(np.isinf(summary.sample), np.nan, summary.sample)
    distances = np.abs(sample - median)
    spreads = [np.median(d[d > 0]) if (d > 0).any() else np.inf for d in distances.T]
    offset = np.abs(median) / _LARGE_OFFSET > spreads
    # Readings that float32 holds exactly lose nothing, and an exported model can take that type.
    rounded = (np.abs(as_float32(sample) - sample) > 0).any(axis=0)
    origin = np.where(offset, median, 0.0) if (offset & rounded).any() else np.empty(0)
    return [_floats(origin), _floats(low), _floats(high)]


def signal_scaling(lengths: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> Scaling:
    """Scale each channel by its mean and standard deviation, from those of each signal."""
    share = lengths / lengths.sum()
    center = share @ means
    variance = share @ (spreads**2 + (means - center) ** 2)
    return Scaling(_floats(center), _floats(np.where(variance > 0, np.sqrt(variance), 1.0)))


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation, even where the squares would overflow."""
    unit = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(values), axis=0))[1])  # divides exactly
    return np.nanmean(values / unit, axis=0) * unit, np.nanstd(values / unit, axis=0) * unit


class _Sums:
    """Sums by column, about an origin near the data: sums about zero would cancel its digits."""

    def __init__(self, size: int, edges: Edges | None) -> None:
        self._edges = edges
        self.origin = np.zeros(size) if edges is None else edges.median
        self.least = np.full(size, np.inf)
        self.greatest = np.full(size, -np.inf)
        self._count = np.zeros(size)
        self._total = np.zeros(size)
        self._squares = np.zeros(size)
        self._incomplete = False
        self._clipped = False
        self._outlier: float | None = None

    def add(self, block: np.ndarray) -> None:
        block = block.astype(np.float64)
        left_out = np.isnan(block)
        self._incomplete |= bool(left_out.any())
        if self._edges is not None:
            beyond = (block < self._edges.low) | (block > self._edges.high)
            if beyond.any():
                self._clipped = True
                earlier = [] if self._outlier is None else [self._outlier]
                self._outlier = _furthest(np.append(earlier, block[beyond]))
                block[beyond] = np.nan
                left_out |= beyond
        self.least = np.fmin(self.least, np.fmin.reduce(block, axis=0, initial=np.inf))
        self.greatest = np.fmax(self.greatest, np.fmax.reduce(block, axis=0, initial=-np.inf))
        block -= self.origin
        block[left_out] = 0
        self._count += len(block) - left_out.sum(axis=0)
        self._total += block.sum(axis=0)
        self._squares += np.einsum("ij,ij->j", block, block)

    def moments(self, pooled: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        count = np.maximum(pooled(self._count), 1)
        mean = pooled(self._total) / count
        return mean, np.sqrt(np.maximum(pooled(self._squares) / count - mean**2, 0))

    def scaling(self, center: np.ndarray, scale: np.ndarray, kept: slice | np.ndarray) -> Scaling:
        return Scaling(
            center=_floats(center),
            scale=_floats(np.where(scale > 0, scale, scale.max() or 1.0)),
            low=() if self._edges is None else _floats(self._edges.low[kept]),
            high=() if self._edges is None else _floats(self._edges.high[kept]),
            constant=not (self._clipped or (self.greatest > self.least).any()),
            incomplete=self._incomplete,
            outlier=self._outlier,
        )


def _furthest(values: np.ndarray) -> float | None:
    finite = values[np.isfinite(values)]
    return float(finite[np.abs(finite).argmax()]) if len(finite) else None


def _floats(array: np.ndarray) -> tuple[float, ...]:
    return tuple(array.tolist())
