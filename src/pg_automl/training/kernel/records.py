"""The kernel's arguments. An array for a part that the network lacks is empty."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

Flag = Annotated[bool, types.boolean]
Count = Annotated[int, types.int64]
Real = Annotated[float, types.float64]
Vector = Annotated[np.ndarray, types.float32[::1]]
Matrix = Annotated[np.ndarray, types.float32[:, ::1]]
Matrices = Annotated[np.ndarray, types.float32[:, :, ::1]]
Indices = Annotated[np.ndarray, types.int64[::1]]
IndexMatrix = Annotated[np.ndarray, types.int64[:, ::1]]
IndexMatrices = Annotated[np.ndarray, types.int64[:, :, ::1]]


class KernelWeights(NamedTuple):
    """A run's weights, or their gradient: all as one vector, and views of the embeddings'."""

    flat: Vector
    scale: Vector
    table: Matrix
    """(categories of all columns, size)."""
    frequency: Matrix
    """(numbers, waves), as is `phase`."""
    phase: Matrix
    mixture: Matrices
    """(numbers, size, waves)."""


class KernelNetwork(NamedTuple):
    weights: KernelWeights
    gradient: KernelWeights
    starts: IndexMatrix
    """For each layer, where its weight, its bias, and its norm's weight and bias are in `flat`."""
    activation: Count
    norm: Count
    statistics: Matrices
    """(hidden layers, 2, width): a batch norm's running means and variances."""
    dropout: Real
    sliding_dropout: Flag
    scale_rate: Real
    bin_columns: Indices
    bin_lines: Matrix
    category_offsets: Indices


class KernelLoss(NamedTuple):
    heads: IndexMatrix
    """For each target, the code of its loss and its number of outputs."""
    head_weights: Vector
    class_weights: Vector
    smoothing: Real
    edges: Vector
    """Those of a lifetime's head."""


class KernelAdam(NamedTuple):
    """With an empty `mean`, the kernel finds the gradient and leaves the weights alone."""

    mean: Vector
    square: Vector
    beta1: Real
    beta2: Real
    eps: Real
    weight_decay: Real
    decoupled: Flag
    average: Vector
    """The moving average of the weights."""


class KernelBatches(NamedTuple):
    """Batches of one size. Each array has the step first, and then the row."""

    numbers: Matrices
    categories: IndexMatrices
    targets: Matrices
    weights: Matrix
    noise: Matrices
    """(steps, hidden layers, draws): dropout's uniform draws."""


class KernelScratch(NamedTuple):
    """The values of one step, for batches of one size. Most have the row last."""

    inputs: Matrix
    input_slopes: Matrix
    cosines: Matrices
    sines: Matrices
    scaled: Matrix
    """The first layer's weights, times the inputs' scales."""
    part: Vector
    """Room for some columns of the first layer's weights."""
    hidden: Matrices
    gates: Matrices
    """Each hidden value's derivative in its activation's input."""
    standardised: Matrices
    inverse_spreads: Matrix
    slopes: Matrices
    """Two, which the hidden layers take in turn."""
    outputs: Matrix
    by_row: Matrix
    """Two numbers for each row."""
