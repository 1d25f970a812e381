"""A feed-forward network's steps. Importing this compiles it, or loads it from Numba's cache."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import types

from pg_automl.training.kernel import passes
from pg_automl.training.kernel.compiling import compiled, entry_point, record_type, source_digest
from pg_automl.training.kernel.losses import replace_by_slopes
from pg_automl.training.kernel.records import (
    KernelAdam,
    KernelBatches,
    KernelLoss,
    KernelNetwork,
    KernelScratch,
)


@compiled
def _adam_step(
    adam: KernelAdam, weights: np.ndarray, gradient: np.ndarray, lr: float, count: int
) -> None:
    """Take the optimizer's step number `count`, of which the first is 1."""
    coupled = np.float32(0 if adam.decoupled else adam.weight_decay)
    shrinking = np.float32(1 - lr * adam.weight_decay if adam.decoupled else 1)
    mean_share = np.float32(1 - adam.beta1)
    square_share = np.float32(1 - adam.beta2)
    beta2 = np.float32(adam.beta2)
    length = np.float32(lr / (1 - math.pow(adam.beta1, count)))
    correction = np.float32(1 / math.sqrt(1 - math.pow(adam.beta2, count)))
    eps = np.float32(adam.eps)
    means = adam.mean
    squares = adam.square
    for index in range(len(weights)):
        weight = weights[index]
        slope = gradient[index] + coupled * weight
        mean = means[index] + mean_share * (slope - means[index])
        square = beta2 * squares[index] + square_share * slope * slope
        means[index] = mean
        squares[index] = square
        weights[index] = shrinking * weight - length * mean / (np.sqrt(square) * correction + eps)


@compiled
def _move_towards(average: np.ndarray, weights: np.ndarray, share: np.float32) -> None:
    for index in range(len(average)):
        average[index] += share * (weights[index] - average[index])


def _load(digest: str) -> Any:
    def take_steps(
        network: KernelNetwork,
        loss: KernelLoss,
        adam: KernelAdam,
        batches: KernelBatches,
        scratch: KernelScratch,
        rates: np.ndarray,
        shares: np.ndarray,
        taken: int,
    ) -> None:
        """Train on each batch in turn.

        A step has its learning rate in `rates`, and its share of the moving average in `shares`.
        The optimizer has already `taken` so many.
        """
        _ = digest
        weights = network.weights.flat
        for step in range(len(batches.numbers)):
            codes = batches.categories[step]
            passes.embed(network, batches.numbers[step], codes, scratch)
            passes.forwards(network, batches.noise[step], scratch)
            replace_by_slopes(
                loss, scratch.outputs, batches.targets[step], batches.weights[step], scratch.by_row
            )
            passes.backwards(network, codes, scratch)
            if len(adam.mean):
                _adam_step(adam, weights, network.gradient.flat, rates[step], taken + step + 1)
            if len(adam.average):
                _move_towards(adam.average, weights, np.float32(shares[step]))

    records = KernelNetwork, KernelLoss, KernelAdam, KernelBatches, KernelScratch
    reals = types.float64[::1]
    return entry_point(take_steps, *map(record_type, records), reals, reals, types.int64)


take_steps = _load(source_digest())
