"""Telling outliers from the end of a long tail, and placing a column's edges.

Distance alone cannot tell them apart: prices and counts have values hundreds of spreads out. But a
tail thins out by degrees, while an outlier lies beyond a wide gap with nothing in it. An outlier
may well be real, so it is never made NULL. It is kept out of the scaling, and pulled in to an edge.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

FEATURE_ROOM = 10.0
"""A feature's edges lie this many times as far from its median as its furthest training value.
That lets a trend go on, yet one wild value cannot swamp the other features of its row."""
READING_ROOM = 1000.0
"""The same for a reading. A meter counts far past its training range, and must not look stuck."""
_OUTLIER_ROOM = 2.0
"""The same where training had outliers: apart from all other values, but with little leverage."""

_FEATURE_GAP = 100
"""A feature's outliers lie at least this many times as far from the median as the rest."""
_VAST_GAP = 1e5
"""The gap that it takes where too few values are left to show how the tail thins out."""
_OUTLIER_SHARE = 0.05
"""A larger share of the values is part of the distribution, wherever it lies."""
_TAIL = 32
"""The values before a gap from which the tail's usual spacing is estimated."""
_LEAST_TAIL = 8
"""With fewer, that estimate is noise."""
_TAIL_SPACINGS = 8
"""A power law leaves a gap of so many of its usual spacings once in e^8 tables."""
_SKETCH_VALUES = 1 << 19
"""Bounds each array of a sketch to 4 MB."""
_SKETCH_ROWS = (16, 4096)
"""Enough for a median however wide the rows are, and no more than one needs."""


def furthest_inlier(distances: np.ndarray, gap: float, most: int) -> float:
    """Return the greatest of `distances` from the median that is no outlier.

    Outliers are at least `gap` times as far as the rest, and there are at most `most` of them.
    """
    distances = distances[distances > 0]
    needed = most + _TAIL + 1
    if len(distances) > needed:
        distances = np.partition(distances, -needed)[-needed:]
    descending = np.sort(distances)[::-1]
    logs = np.log(descending)
    log_gaps = (logs[:-1] - logs[1:])[:most]
    for last in np.flatnonzero(log_gaps > np.log(gap))[::-1]:
        tail = logs[last + 1 : last + 1 + _TAIL]
        if len(tail) < _LEAST_TAIL:
            natural = np.log(_VAST_GAP)
        else:
            # Hill's estimate, which is the mean spacing of the largest values' logarithms.
            natural = _TAIL_SPACINGS * (tail - tail[-1]).mean()
        # The more values differ beyond the gap, the likelier they are a tail of their own.
        distinct = len(np.unique(descending[: last + 1]))
        if log_gaps[last] > max(natural, np.log(gap * distinct**1.5)):
            return float(descending[last + 1])
    return float(descending[0]) if len(descending) else 0.0


def most_outliers(count: int) -> int:
    """Return how many of `count` values can be outliers. A small table may have up to three."""
    return max(int(count * _OUTLIER_SHARE), min(count // 10, 3), 1)


class Sketch(NamedTuple):
    """A bounded summary of some columns. Both arrays are (values, columns)."""

    sample: np.ndarray
    extremes: np.ndarray
    """The furthest values, which the sample may lack."""


class Edges(NamedTuple):
    """Each column's median, and the least and the greatest value that a model is given."""

    median: np.ndarray
    low: np.ndarray
    high: np.ndarray


def sketch(blocks: Iterable[np.ndarray], columns: int) -> Sketch:
    """Cut the rows into a bounded number of runs, and keep each run's first row and extremes."""
    runs = int(np.clip(_SKETCH_VALUES // columns, *_SKETCH_ROWS)) // 2 * 2
    sample, least, greatest = np.full((3, runs, columns), np.nan)
    seen = 0
    run_length = 1
    for block in _joined(blocks):
        while seen + len(block) > runs * run_length:
            run_length *= 2
            unused = np.full((runs // 2, columns), np.nan)
            sample = np.vstack([sample[::2], unused])
            least = np.vstack([np.fmin(least[::2], least[1::2]), unused])
            greatest = np.vstack([np.fmax(greatest[::2], greatest[1::2]), unused])
        starts = np.arange(-(seen % run_length), len(block), run_length)
        touched = slice(seen // run_length, seen // run_length + len(starts))
        sample[touched][starts >= 0] = block[starts[starts >= 0]]
        starts = np.maximum(starts, 0)
        least[touched] = np.fmin(least[touched], np.fmin.reduceat(block, starts))
        greatest[touched] = np.fmax(greatest[touched], np.fmax.reduceat(block, starts))
        seen += len(block)
    used = max(-(-seen // run_length), 1)
    extremes = np.vstack([least[:used], greatest[:used]]) if run_length > 1 else least[:0]
    return Sketch(sample[:used], extremes)


def find_edges(summary: Sketch, rows: int, room: float) -> Edges:
    """Place the edges of columns whose values came from `rows` rows of a table."""
    values = np.vstack(summary)
    rooms = np.where(np.isinf(values).any(axis=0), _OUTLIER_ROOM, room)
    values = np.where(np.isinf(values), np.nan, values)
    ordered = np.sort(values[: len(summary.sample)], axis=0)
    known = np.count_nonzero(~np.isnan(ordered), axis=0)
    median = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, np.arange(len(known))])
    with np.errstate(over="ignore"):
        distances = np.sort(np.nan_to_num(np.abs(values - median)), axis=0)
        furthest = distances[-1].copy()
        gaps = (distances[1:] > _FEATURE_GAP * distances[:-1]) & (distances[:-1] > 0)
        for index in np.flatnonzero(gaps.any(axis=0)):
            column = distances[:, index]
            most = most_outliers(min(known[index], rows))
            # A spike in many signals is what they are told apart by, unless its gap is vast.
            spike = furthest_inlier(column, _VAST_GAP, most + len(summary.extremes) // 2)
            inlier = furthest_inlier(column[column <= spike], _FEATURE_GAP, most)
            if inlier < furthest[index]:
                rooms[index] = _OUTLIER_ROOM
                furthest[index] = inlier
        # A column that never varied has only its neighbours to go by.
        radius = rooms * np.where(furthest > 0, furthest, furthest.max() or 1.0)
        # JSON has no infinity.
        return Edges(median, np.nan_to_num(median - radius), np.nan_to_num(median + radius))


def _joined(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Join small blocks into large ones, which are quicker to summarise."""
    held: list[np.ndarray] = []
    size = 0
    for block in blocks:
        held.append(block)
        size += block.size
        if size >= _SKETCH_VALUES:
            yield np.vstack(held)
            held = []
            size = 0
    if size:
        yield np.vstack(held)
