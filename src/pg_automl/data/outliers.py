"""Telling an absurd value, such as 999999 typed for "unknown", from the end of a long tail.

Distance alone cannot: prices and counts have real values hundreds of spreads out. But a tail thins
out by degrees, while an absurd value lies beyond a wide gap with nothing in it.
"""

from __future__ import annotations

import numpy as np

_MOST_ABSURD = 0.05
"""A larger share of the values is part of the data, wherever it lies."""
_TAIL = 32
_LEAST_TAIL = 8
_GAP_AFTER_FEW = 1e5
_TAIL_SPACINGS = 8
"""A power law leaves a gap of so many of its usual spacings once in e^8 tables."""
_LIMIT = 1e3


def reach(distances: np.ndarray, gap: float, most: int | None = None) -> float:
    """The greatest of `distances` from the median that is not absurd.

    Absurd ones are at least `gap` times as far as the rest, and there are at most `most` of them.
    """
    most = most_absurd(len(distances)) if most is None else most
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
            natural = np.log(_GAP_AFTER_FEW)
        # The more values differ beyond the gap, the likelier they are events of another kind.
        distinct = len(np.unique(far[: last + 1]))
        if gaps[last] > max(natural, np.log(gap * distinct**1.5)):
            return float(far[last + 1])
    return float(far[0]) if len(far) else 0.0


def most_absurd(count: int) -> int:
    return max(int(count * _MOST_ABSURD), min(count // 10, 3), 1)


def limits(
    sample: np.ndarray, extremes: np.ndarray, gap: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's median, and the least and greatest value that is not absurd.

    Both arrays are (values, columns). `extremes` holds the furthest values that `sample` may lack.
    The limits leave room for whatever new rows could plausibly hold.
    """
    ordered, known = np.sort(sample, axis=0), np.count_nonzero(~np.isnan(sample), axis=0)
    median = np.nan_to_num(ordered[np.maximum(known - 1, 0) // 2, np.arange(len(known))])
    with np.errstate(over="ignore"):
        distances = np.nan_to_num(np.abs(np.vstack([sample, extremes]) - median))
        distances.sort(axis=0)
        furthest, varied = distances[-1].copy(), np.count_nonzero(distances, axis=0)
        room = np.where(varied < _TAIL, _GAP_AFTER_FEW, _LIMIT)
        gapped = ((distances[1:] > gap * distances[:-1]) & (distances[:-1] > 0)).any(axis=0)
        for index in np.flatnonzero(gapped):
            column = distances[:, index]
            far = np.abs(extremes[:, index] - median[index]) > furthest[index] / gap
            usual = reach(column, gap, most_absurd(int(known[index])) + int(far.sum()))
            if usual < furthest[index]:
                room[index] = min(room[index], column[column > usual][0] / usual / 2)
                furthest[index] = usual
        # A column that never varied has only its neighbours to go by.
        radius = room * np.where(furthest > 0, furthest, furthest.max() or np.inf)
        largest = np.finfo(np.float64).max  # JSON has no infinity
        return median, np.maximum(median - radius, -largest), np.minimum(median + radius, largest)
