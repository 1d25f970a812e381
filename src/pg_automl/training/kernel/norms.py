"""Layer and batch normalisation, forwards and backwards."""

from __future__ import annotations

import numpy as np

from pg_automl.training.kernel.compiling import compiled
from pg_automl.training.kernel.coverage import NORMS
from pg_automl.training.kernel.elementary import ONE, ZERO, add_multiple, fill, inner, total

NO_NORM, LAYER_NORM, BATCH_NORM = range(len(NORMS))
_EPS = np.float32(1e-5)
"""The default of both of torch's norms."""
_MOMENTUM = np.float32(0.1)
"""The default of torch's batch norm."""


@compiled
def standardise_rows(
    values: np.ndarray, standardised: np.ndarray, inverse_spreads: np.ndarray, means: np.ndarray
) -> None:
    """Standardise each row over its units, for a layer norm. `means` is scratch."""
    units, rows = values.shape
    share = ONE / np.float32(units)
    fill(means, ZERO)
    fill(inverse_spreads[:rows], _EPS)
    for unit in range(units):
        add_multiple(means, share, values[unit])
    for unit in range(units):
        for row in range(rows):
            deviation = values[unit, row] - means[row]
            standardised[unit, row] = deviation
            inverse_spreads[row] += share * deviation * deviation
    for row in range(rows):
        inverse_spreads[row] = ONE / np.sqrt(inverse_spreads[row])
    for unit in range(units):
        for row in range(rows):
            standardised[unit, row] *= inverse_spreads[row]


@compiled
def standardise_rows_backwards(
    slopes: np.ndarray, standardised: np.ndarray, inverse_spreads: np.ndarray, means: np.ndarray
) -> None:
    """Carry the slopes back through `standardise_rows`. `means` is scratch for two vectors."""
    units, rows = slopes.shape
    share = ONE / np.float32(units)
    fill(means[0], ZERO)
    fill(means[1], ZERO)
    for unit in range(units):
        for row in range(rows):
            means[0, row] += share * slopes[unit, row]
            means[1, row] += share * slopes[unit, row] * standardised[unit, row]
    for unit in range(units):
        for row in range(rows):
            explained = means[0, row] + means[1, row] * standardised[unit, row]
            slopes[unit, row] = (slopes[unit, row] - explained) * inverse_spreads[row]


@compiled
def standardise_units(
    values: np.ndarray, standardised: np.ndarray, inverse_spreads: np.ndarray, running: np.ndarray
) -> None:
    """Standardise each unit over the rows, for a batch norm.

    As in `RowNorm`, a batch of one row uses the running statistics, and leaves them as they are.
    """
    units, rows = values.shape
    for unit in range(units):
        own = standardised[unit]
        mean = total(values[unit]) / np.float32(rows) if rows > 1 else running[0, unit]
        for row in range(rows):
            own[row] = values[unit, row] - mean
        variance = running[1, unit]
        if rows > 1:
            squares = inner(own, own)
            variance = squares / np.float32(rows)
            running[0, unit] += _MOMENTUM * (mean - running[0, unit])
            running[1, unit] += _MOMENTUM * (squares / np.float32(rows - 1) - running[1, unit])
        inverse_spread = ONE / np.sqrt(variance + _EPS)
        inverse_spreads[unit] = inverse_spread
        for row in range(rows):
            own[row] *= inverse_spread


@compiled
def standardise_units_backwards(
    slopes: np.ndarray, standardised: np.ndarray, inverse_spreads: np.ndarray
) -> None:
    units, rows = slopes.shape
    share = ONE / np.float32(rows) if rows > 1 else ZERO
    for unit in range(units):
        mean = share * total(slopes[unit])
        along = share * inner(slopes[unit], standardised[unit])
        inverse_spread = inverse_spreads[unit]
        for row in range(rows):
            explained = mean + along * standardised[unit, row]
            slopes[unit, row] = (slopes[unit, row] - explained) * inverse_spread


@compiled
def rescale(
    standardised: np.ndarray, weight: np.ndarray, bias: np.ndarray, values: np.ndarray
) -> None:
    units, rows = values.shape
    for unit in range(units):
        factor = weight[unit]
        offset = bias[unit]
        for row in range(rows):
            values[unit, row] = factor * standardised[unit, row] + offset


@compiled
def rescale_backwards(
    slopes: np.ndarray,
    standardised: np.ndarray,
    weight: np.ndarray,
    weight_gradient: np.ndarray,
    bias_gradient: np.ndarray,
) -> None:
    units, rows = slopes.shape
    for unit in range(units):
        weight_gradient[unit] = inner(slopes[unit], standardised[unit])
        bias_gradient[unit] = total(slopes[unit])
        factor = weight[unit]
        for row in range(rows):
            slopes[unit, row] *= factor
