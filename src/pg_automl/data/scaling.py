"""The one place that learns how to scale numbers: scalars, vectors, images, signals and targets.

Callers pass only the rows that count, with NaN for what is missing. Absurd values are set aside
first, and the statistics are taken in float64. With `legacy` they are those of release 0.1.0, which
set nothing aside: a search that it planned must find the same encoding when it resumes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from pg_automl.data import outliers

Blocks = Callable[[], Iterable[np.ndarray]]
"""Gives the same (rows, columns) pieces at each call, so that they need not fit in memory."""

_FEATURE_GAP = 100
_SKETCH_VALUES = 1 << 19
_SKETCH_ROWS = 16, 4096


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
    """Some value was NaN."""
    absurd: tuple[float, ...] = ()
    """The furthest of the values that were set aside, if any was."""


def scalar_scaling(values: np.ndarray, legacy: bool) -> Scaling:
    """By the median and the interquartile range. Some value must be known."""
    known = values[~np.isnan(values)]
    incomplete = len(known) < len(values)
    low = high = absurd = np.empty(0)
    if not legacy:
        _, low, high = outliers.limits(known[:, None], np.empty((0, 1)), _FEATURE_GAP)
        usual = (known >= low) & (known <= high)
        known, absurd = known[usual], _furthest(known[~usual])
    first, median, third = np.quantile(known, [0.25, 0.5, 0.75]).tolist()
    with np.errstate(over="ignore"):
        spread = third - first or float(known.std() if legacy else moments(known)[1])
    constant = bool(known.min() == known.max())
    scale = spread if 0 < spread < math.inf and not constant else 1.0
    return Scaling((median,), (scale,), *_tuples(low, high), constant, incomplete, *_tuples(absurd))


def vector_scaling(blocks: Blocks, size: int, legacy: bool) -> Scaling:
    """Each element by its mean and standard deviation."""
    sums = _Sums(size, None if legacy else channel_limits(blocks(), size))
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: by_element)
    # An element that is rarely set, such as a pixel at the edge, must not be blown up.
    span = sums.greatest - sums.least
    scale = np.where(span > 0, np.maximum(scale, span / 8), 0)
    return sums.scaling(sums.origin + center, scale, slice(None))


def image_scaling(
    blocks: Blocks, size: int, channels: int, channels_first: bool, legacy: bool
) -> Scaling:
    """Each channel by its mean and standard deviation. A row of a block is a flat image."""
    form, axis = ((channels, -1), 1) if channels_first else ((-1, channels), 0)
    channel_of = np.arange(size) // (size // channels) if axis else np.arange(size) % channels
    limits = None
    if not legacy:
        images = (block.reshape(len(block), *form) for block in blocks() if len(block))
        pixels = (np.moveaxis(image, 2 - axis, 2).reshape(-1, channels) for image in images)
        limits = channel_limits(pixels, channels)[:, channel_of]
    sums = _Sums(size, limits)
    for block in blocks():
        sums.add(block)
    center, scale = sums.moments(lambda by_element: by_element.reshape(form).sum(axis))
    firsts = np.unique(channel_of, return_index=True)[1]
    return sums.scaling(sums.origin[firsts] + center, scale, firsts)


def signal_scaling(lengths: np.ndarray, means: np.ndarray, spreads: np.ndarray) -> Scaling:
    """Each channel by its mean and standard deviation, from those of each signal.

    They must have been taken within `channel_limits`.
    """
    share = lengths / lengths.sum()
    center = share @ means
    variance = share @ (spreads**2 + (means - center) ** 2)
    return Scaling(*_tuples(center, np.where(variance > 0, np.sqrt(variance), 1.0)))


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, even where the squares would overflow."""
    unit = np.ldexp(0.5, np.frexp(np.nanmax(np.abs(values), axis=0))[1])  # divides exactly
    return np.nanmean(values / unit, axis=0) * unit, np.nanstd(values / unit, axis=0) * unit


def channel_limits(blocks: Iterable[np.ndarray], channels: int) -> np.ndarray:
    """Three rows: a typical value of each column, and the limits of what is not absurd.

    Of each of a bounded number of groups of rows, it keeps the first row and the extremes.
    """
    groups = int(np.clip(_SKETCH_VALUES // channels, *_SKETCH_ROWS)) // 2 * 2
    sample, least, greatest = np.full((3, groups, channels), np.nan)
    seen, span = 0, 1  # group g holds the rows from g * span
    for block in filter(len, blocks):
        while seen + len(block) > groups * span:
            span, rest = 2 * span, np.full((groups // 2, channels), np.nan)
            sample = np.vstack([sample[::2], rest])
            least = np.vstack([np.fmin.reduceat(least, np.arange(0, groups, 2)), rest])
            greatest = np.vstack([np.fmax.reduceat(greatest, np.arange(0, groups, 2)), rest])
        starts = np.arange(-(seen % span), len(block), span)
        at = slice(seen // span, seen // span + len(starts))
        sample[at][starts >= 0] = block[starts[starts >= 0]]
        least[at] = np.fmin(least[at], np.fmin.reduceat(block, np.maximum(starts, 0)))
        greatest[at] = np.fmax(greatest[at], np.fmax.reduceat(block, np.maximum(starts, 0)))
        seen += len(block)
    used = max(-(-seen // span), 1)
    extremes = np.vstack([least[:used], greatest[:used]]) if span > 1 else least[:0]
    sample, extremes = (np.where(np.isinf(a), np.nan, a) for a in (sample[:used], extremes))
    return np.array(outliers.limits(sample, extremes, _FEATURE_GAP))


class _Sums:
    """By column, about an origin near the data: sums about zero would cancel its digits."""

    def __init__(self, size: int, limits: np.ndarray | None) -> None:
        self._limits = limits
        self.origin = np.zeros(size) if limits is None else limits[0]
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
        numbers = _tuples(center, scale, low, high)
        return Scaling(*numbers, constant, self._incomplete, *_tuples(self._absurd))


def _furthest(values: np.ndarray) -> np.ndarray:
    return values[np.argsort(np.abs(values))[-1:]]


def _tuples(*arrays: np.ndarray) -> list[tuple[float, ...]]:
    return [tuple(array.tolist()) for array in arrays]
