"""Telling a step whose readings stop short, such as today's at three in the morning."""

from __future__ import annotations

import numpy as np

EDGE_STEPS = 15
"""A series' last step, and the two weeks of days that it is compared with."""
_NEGLIGIBLE = 0.02
"""Of a step. It is less than a day of a month, and than an hour of a day."""
_WEEKEND = 0.1
"""Of a step. A month of working days may lack its last days, even if no earlier one did."""


def stops_short(margins: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Mask the series whose last step has a longer margin than their steps usually have.

    The arguments are (series, `EDGE_STEPS`), from the last step backwards: the share of the step
    that follows its last reading, and its number of readings. A series with no earlier step is
    compared with the others.
    """
    seen = counts[:, 1:] > 0
    earlier = seen.sum(axis=1)
    if not earlier.any():
        return np.zeros(len(margins), bool)
    longest = np.sort(np.where(seen, margins[:, 1:], 0), axis=1)
    usual = np.where(earlier > 1, longest[:, -2], longest[:, -1])  # one may have had an outage
    half_gaps = earlier / np.maximum(counts[:, 1:].sum(axis=1), 1) / 2
    variation = usual - np.where(seen, margins[:, 1:], 1).min(axis=1)
    limits = usual + np.maximum(half_gaps, (2 * variation).clip(_NEGLIGIBLE, _WEEKEND))
    limits[earlier == 0] = np.median(limits[earlier > 0])
    return (counts[:, 0] > 0) & (margins[:, 0] > limits)
