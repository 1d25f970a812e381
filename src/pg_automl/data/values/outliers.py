"""Telling an absurd value, such as 999999 typed for "unknown", from the end of a long tail.

Distance alone cannot: prices and counts have real values hundreds of spreads out. But a tail thins
out by degrees, while an absurd value lies beyond a wide gap with nothing in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

_FEATURE_GAP = 100
_MOST_ABSURD = 0.05
"""A larger share of the values is part of the data, wherever it lies."""
_TAIL = 32
_LEAST_TAIL = 8
_VAST_GAP = 1e5
"""What it takes where the evidence is thin."""
_TAIL_SPACINGS = 8
"""A power law leaves a gap of so many of its usual spacings once in e^8 tables."""
_ROOM = 1e3
_SKETCH_VALUES = 1 << 19
_SKETCH_ROWS = 16, 4096


def reach(distances: np.ndarray, gap: float, most: int) -> float:
    """The greatest of `distances` from the median that is not absurd.

    Absurd ones are at least `gap` times as far as the rest, and there are at most `most` of them.
    """
    distances = distances[distances > 0]
    if len(distances) > most + _TAIL + 1:
        distances = np.partition(distances, -most - _TAIL - 1)[-most - _TAIL - 1 :]
    far = np.sort(distances)[::-1]
    logs = np.log(far)
    gaps = (logs[:-1] - logs[1:])[:most]
    for last in np.flatnonzero(gaps > np.log(gap))[::-1]:
        tail = logs[last + 1 : last + 1 + _TAIL]
        # Hill's estimate, which is the mean spacing of the largest values' logarithms.
        natural = _TAIL_SPACINGS * (tail - tail[-1]).mean()
        if len(tail) < _LEAST_TAIL:
            natural = np.log(_VAST_GAP)
        # The more values differ beyond the gap, the likelier they are events of another kind.
        distinct = len(np.unique(far[: last + 1]))
        if gaps[last] > max(natural, np.log(gap * distinct**1.5)):
            return float(far[last + 1])
    return float(far[0]) if len(far) else 0.0


def most_absurd(count: int) -> int:
    return max(int(count * _MOST_ABSURD), min(count // 10, 3), 1)


class Sketch(NamedTuple):
    """A bounded summary of some columns. Both arrays are (values, columns)."""

    sample: np.ndarray
    extremes: np.ndarray
    """The furthest values, which the sample may lack."""


def sketch(blocks: Iterable[np.ndarray], columns: int) -> Sketch:
    """Of each of a bounded number of runs of rows, the first row and the extremes."""
    runs = int(np.clip(_SKETCH_VALUES // columns, *_SKETCH_ROWS)) // 2 * 2
    sample, least, greatest = np.full((3, runs, columns), np.nan)
    seen, span = 0, 1
    for block in _joined(blocks):
        while seen + len(block) > runs * span:
            span, rest = 2 * span, np.full((runs // 2, columns), np.nan)
            sample = np.vstack([sample[::2], rest])
            least = np.vstack([np.fmin(least[::2], least[1::2]), rest])
            greatest = np.vstack([np.fmax(greatest[::2], greatest[1::2]), rest])
        starts = np.arange(-(seen % span), len(block), span)
        at = slice(seen // span, seen // span + len(starts))
        sample[at][starts >= 0] = block[starts[starts >= 0]]
        least[at] = np.fmin(least[at], np.fmin.reduceat(block, np.maximum(starts, 0)))
        greatest[at] = np.fmax(greatest[at], np.fmax.reduceat(block, np.maximum(starts, 0)))
        seen += len(block)
    used = max(-(-seen // span), 1)
    extremes = np.vstack([least[:used], greatest[:used]]) if span > 1 else least[:0]
    return Sketch(sample[:used], extremes)


def limits(features: Sketch, rows: int) -> np.ndarray:
    """Three rows: each column's median, and the least and greatest value that is not absurd.

    The values came from `rows` rows of a table. The limits leave ample room for new ones.
    """
    sample, extremes = features
    ordered, known = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    median = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, np.arange(len(known))])
    with np.errstate(over="ignore"):
        distances = np.nan_to_num(np.abs(np.vstack([sample, extremes]) - median))
        distances.sort(axis=0)
        furthest, varied = distances[-1].copy(), np.count_nonzero(distances, axis=0)
        room = np.where(varied < _TAIL, _VAST_GAP, _ROOM)
        gaps = (distances[1:] > _FEATURE_GAP * distances[:-1]) & (distances[:-1] > 0)
        for index in np.flatnonzero(gaps.any(axis=0)):
            column, most = distances[:, index], most_absurd(min(known[index], rows))
            # A spike in many signals is what they are told apart by, unless it is beyond reason.
            vast = reach(column, _VAST_GAP, most + len(extremes) // 2)
            usual = reach(column[column <= vast], _FEATURE_GAP, most)
            if usual < furthest[index]:
                room[index] = min(room[index], column[column > usual][0] / usual / 2)
                furthest[index] = usual
        # A column that never varied has only its neighbours to go by.
        radius = room * np.where(furthest > 0, furthest, furthest.max() or np.inf)
        return np.nan_to_num([median, median - radius, median + radius])  # JSON has no infinity


def _joined(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Large pieces, which are quicker to summarise, with NaN for infinities."""
    held: list[np.ndarray] = []
    size = 0
    for block in blocks:
        held.append(block)
        if (size := size + block.size) >= _SKETCH_VALUES:
            yield _finite(np.vstack(held))
            held, size = [], 0
    if size:
        yield _finite(np.vstack(held))


def _finite(values: np.ndarray) -> np.ndarray:
    values[np.isinf(values)] = np.nan
    return values
