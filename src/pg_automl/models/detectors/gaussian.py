"""The covariance of standardised rows, and what it says of the values that a row lacks."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from pg_automl.models.detectors.detector import FURTHEST_LEARNT
from pg_automl.models.states import require_stored, stored_array

_SHRINKAGE = 0.02
"""Added to each variance, so that channels that copy each other leave the covariance invertible."""


def shrunk_covariance(offsets: np.ndarray) -> np.ndarray:
    """Return the covariance of rows whose mean is zero, each pair over the rows that have both."""
    known = (~np.isnan(offsets)).astype(np.float64)
    values = np.nan_to_num(offsets).clip(-FURTHEST_LEARNT, FURTHEST_LEARNT)
    variances, axes = np.linalg.eigh(values.T @ values / (known.T @ known).clip(1))
    covariance: np.ndarray = (axes * (variances.clip(0) + _SHRINKAGE)) @ axes.T
    return covariance


def stored_covariance(state: Mapping[str, Tensor], width: int) -> np.ndarray:
    """Return the "covariance" of a state, if `shrunk_covariance` could have given it."""
    covariance = stored_array(state, "covariance", (width, width))
    require_stored(np.linalg.eigvalsh(covariance)[0] > _SHRINKAGE / 2, "covariance")
    return covariance


def completed(offsets: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Replace what is missing by its expected value, given the rest of its row."""
    missing = np.isnan(offsets)
    rows = np.where(missing, 0, offsets)
    partial = np.flatnonzero(missing.any(axis=1))
    if not len(partial):
        return rows
    bits = np.packbits(missing[partial], axis=1)
    which = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_inverse=True)[1]
    gradients = rows @ precision
    for alike in np.split(partial[which.argsort()], np.bincount(which).cumsum()[:-1]):
        unknown = np.flatnonzero(missing[alike[0]])
        cells = np.ix_(alike, unknown)
        rows[cells] = -np.linalg.solve(precision[np.ix_(unknown, unknown)], gradients[cells].T).T
    return rows
