"""Activations and dropout. Each leaves its derivative in `gates`, for the backward pass."""

from __future__ import annotations

import numpy as np

from pg_automl.training.kernel.compiling import compiled
from pg_automl.training.kernel.coverage import ACTIVATIONS
from pg_automl.training.kernel.elementary import ONE, TWO, ZERO, exp, normal_distribution

_RELU, _LEAKY_RELU, _ELU, _SIGMOID, _TANH, _SILU, _GELU = range(len(ACTIVATIONS))
_LEAK = np.float32(0.01)
"""The default of torch's LeakyReLU."""


@compiled
def activate(activation: int, values: np.ndarray, gates: np.ndarray) -> None:
    """Apply an activation to a vector, in place."""
    if activation in (_RELU, _LEAKY_RELU):
        leak = ZERO if activation == _RELU else _LEAK
        for index in range(len(values)):
            gate = ONE if values[index] > 0 else leak
            values[index] *= gate
            gates[index] = gate
    elif activation == _ELU:
        for index in range(len(values)):
            x = values[index]
            grown = exp(x)
            values[index] = x if x > 0 else grown - ONE
            gates[index] = ONE if x > 0 else grown
    elif activation == _SIGMOID:
        for index in range(len(values)):
            y = ONE / (ONE + exp(-values[index]))
            values[index] = y
            gates[index] = y * (ONE - y)
    elif activation == _TANH:
        for index in range(len(values)):
            y = ONE - TWO / (ONE + exp(TWO * values[index]))
            values[index] = y
            gates[index] = ONE - y * y
    elif activation == _SILU:
        for index in range(len(values)):
            x = values[index]
            sigmoid = ONE / (ONE + exp(-x))
            values[index] = x * sigmoid
            gates[index] = sigmoid * (ONE + x * (ONE - sigmoid))
    elif activation == _GELU:
        for index in range(len(values)):
            x = values[index]
            below, density = normal_distribution(x)
            values[index] = x * below
            gates[index] = below + x * density


@compiled
def drop(
    rate: np.float32, sliding: bool, draws: np.ndarray, values: np.ndarray, gates: np.ndarray
) -> None:
    """Apply dropout in place, as `MlpNetwork.kept` would with the same draws."""
    units, rows = values.shape
    gain = ONE / (ONE - rate)
    for unit in range(units):
        own = draws[unit if sliding else unit * rows :]
        for row in range(rows):
            factor = gain if own[row] >= rate else ZERO
            values[unit, row] *= factor
            gates[unit, row] *= factor
