"""The method of Teunter, Syntetos and Babai (2011), for series that are mostly zero.

It smooths the chance of a sale at every step, and the size of a sale at every sale. Unlike
Croston's, its forecast fades when an item stops selling.
"""

from __future__ import annotations

import numpy as np

SMOOTHING = 0.1
"""Of both the chance and the size. It is the value that Croston advised."""


def tsb(values: np.ndarray, smoothing: float = SMOOTHING) -> np.ndarray:
    """Return each window's mean for any step ahead. It is NaN only for an empty window."""
    known = ~np.isnan(values)
    sold = known & (values != 0)
    chance = _smoothed(sold.astype(float), known, smoothing)
    return np.where(known.any(1), chance * _smoothed(values, sold, smoothing), np.nan)


def _smoothed(values: np.ndarray, counted: np.ndarray, smoothing: float) -> np.ndarray:
    """Smooth the `counted` values of each row, starting from their mean."""
    counts = counted.sum(1)
    later = counts[:, None] - counted.cumsum(1)
    decay = (1 - smoothing) ** np.arange(values.shape[1] + 1)
    terms = np.where(counted, values, 0)
    start = terms.sum(1) / np.maximum(counts, 1)
    return smoothing * (terms * decay[later]).sum(1) + decay[counts] * start
