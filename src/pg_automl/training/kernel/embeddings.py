"""The first layer's inputs, and the gradients of what makes them.

As in `MlpNetwork`, they are the periodic embeddings, the numbers, the bins and the categories.
"""

from __future__ import annotations

import math

import numpy as np

from pg_automl.training.kernel.compiling import compiled
from pg_automl.training.kernel.elementary import (
    ONE,
    ZERO,
    add_multiple,
    fill,
    inner,
    multiply,
    sine_and_cosine,
    total,
)
from pg_automl.training.kernel.records import KernelWeights

_TAU = np.float32(math.tau)


@compiled
def transpose(numbers: np.ndarray, inputs: np.ndarray) -> None:
    rows, columns = numbers.shape
    for column in range(columns):
        for row in range(rows):
            inputs[column, row] = numbers[row, column]


@compiled
def embed_bins(
    columns: np.ndarray, lines: np.ndarray, numbers: np.ndarray, inputs: np.ndarray
) -> None:
    for index in range(len(columns)):
        values = numbers[columns[index]]
        start = lines[0, index]
        slope = lines[1, index]
        mean = lines[2, index]
        for row in range(len(values)):
            inputs[index, row] = min(max((values[row] - start) * slope, ZERO), ONE) - mean


@compiled
def embed_categories(
    table: np.ndarray, offsets: np.ndarray, codes: np.ndarray, inputs: np.ndarray
) -> None:
    size = table.shape[1]
    for column in range(len(offsets)):
        for row in range(len(codes)):
            category = offsets[column] + codes[row, column]
            for element in range(size):
                inputs[column * size + element, row] = table[category, element]


@compiled
def embed_categories_backwards(
    gradient: np.ndarray, offsets: np.ndarray, codes: np.ndarray, slopes: np.ndarray
) -> None:
    size = gradient.shape[1]
    fill(gradient.reshape(gradient.size), ZERO)
    for column in range(len(offsets)):
        for row in range(len(codes)):
            category = offsets[column] + codes[row, column]
            for element in range(size):
                gradient[category, element] += slopes[column * size + element, row]


@compiled
def embed_periodic(
    weights: KernelWeights,
    numbers: np.ndarray,
    sines: np.ndarray,
    cosines: np.ndarray,
    inputs: np.ndarray,
) -> None:
    columns, size, waves = weights.mixture.shape
    for column in range(columns):
        for wave in range(waves):
            frequency = weights.frequency[column, wave]
            phase = weights.phase[column, wave]
            for row in range(numbers.shape[1]):
                sine, cosine = sine_and_cosine(frequency * numbers[column, row] + phase)
                sines[column, wave, row] = sine
                cosines[column, wave, row] = cosine
        for element in range(size):
            mixed = inputs[column * size + element]
            fill(mixed, ZERO)
            for wave in range(waves):
                add_multiple(mixed, weights.mixture[column, element, wave], cosines[column, wave])


@compiled
def embed_periodic_backwards(
    mixture: np.ndarray,
    gradient: KernelWeights,
    numbers: np.ndarray,
    sines: np.ndarray,
    cosines: np.ndarray,
    slopes: np.ndarray,
    turns: np.ndarray,
) -> None:
    """Find the gradient of the periodic embeddings. `turns` is scratch, for an angle's slopes."""
    columns, size, waves = mixture.shape
    for column in range(columns):
        for wave in range(waves):
            fill(turns, ZERO)
            for element in range(size):
                own = slopes[column * size + element]
                gradient.mixture[column, element, wave] = inner(own, cosines[column, wave])
                add_multiple(turns, -_TAU * mixture[column, element, wave], own)
            multiply(turns, sines[column, wave])
            gradient.phase[column, wave] = total(turns)
            gradient.frequency[column, wave] = inner(turns, numbers[column])


@compiled
def scale_columns(
    weight: np.ndarray, rate: np.float32, scale: np.ndarray, scaled: np.ndarray
) -> None:
    """Scale the first layer's weights in place of its inputs, whose slopes are then not needed."""
    units, inputs = weight.shape
    for unit in range(units):
        for index in range(inputs):
            scaled[unit, index] = weight[unit, index] * (rate * scale[index])


@compiled
def scale_columns_backwards(
    weight: np.ndarray,
    rate: np.float32,
    scale: np.ndarray,
    weight_gradient: np.ndarray,
    scale_gradient: np.ndarray,
) -> None:
    """Turn the gradient of the scaled weights into those of the weights and the scales."""
    units, inputs = weight.shape
    fill(scale_gradient, ZERO)
    for unit in range(units):
        for index in range(inputs):
            slope = rate * weight_gradient[unit, index]
            scale_gradient[index] += slope * weight[unit, index]
            weight_gradient[unit, index] = slope * scale[index]
