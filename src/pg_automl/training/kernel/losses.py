"""The slope of the loss in each output, as autograd finds it for `Criterion`."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.models.lifetimes import BEYOND, LOG_SPREADS
from pg_automl.training.kernel.compiling import compiled
from pg_automl.training.kernel.coverage import LOSSES
from pg_automl.training.kernel.elementary import ONE, TWO, ZERO, exp, fill
from pg_automl.training.kernel.records import KernelLoss

_CROSS_ENTROPY, _MSE, _MAE, _HUBER, _CENSORED = range(len(LOSSES))


@compiled
def replace_by_slopes(
    loss: KernelLoss,
    outputs: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    by_row: np.ndarray,
) -> None:
    rows = len(targets)
    start = 0
    column = 0
    for head in range(len(loss.heads)):
        kind = loss.heads[head, 0]
        width = loss.heads[head, 1]
        own = outputs[start : start + width]
        count = rows
        if kind == _CROSS_ENTROPY:
            _softmax(own, by_row[0], by_row[1])
            _class_slopes(own, targets, column, np.float32(loss.smoothing), loss.class_weights)
            column += 1
        elif kind == _CENSORED:
            _lifetime_slopes(own, targets, loss.edges)
        else:
            known = _distance_slopes(kind, own, targets, column)
            if len(outputs) > 1:
                count = max(known, 1)
            column += width
        factor = loss.head_weights[head] / np.float32(count)
        for output in range(width):
            for row in range(rows):
                own[output, row] *= factor * weights[row]
        start += width


@compiled
def _softmax(values: np.ndarray, largest: np.ndarray, totals: np.ndarray) -> None:
    classes, rows = values.shape
    fill(largest, np.float32(-np.inf))
    fill(totals, ZERO)
    for index in range(classes):
        for row in range(rows):
            largest[row] = max(largest[row], values[index, row])
    for index in range(classes):
        for row in range(rows):
            odds = exp(values[index, row] - largest[row])
            values[index, row] = odds
            totals[row] += odds
    for index in range(classes):
        for row in range(rows):
            values[index, row] /= totals[row]


@compiled
def _class_slopes(
    probabilities: np.ndarray,
    targets: np.ndarray,
    column: int,
    smoothing: np.float32,
    class_weights: np.ndarray,
) -> None:
    classes, rows = probabilities.shape
    uniform = smoothing / np.float32(classes)
    for row in range(rows):
        label = targets[row, column]
        if not 0 <= label < classes:
            raise IndexError("a training row has no class")
        probabilities[int(label), row] -= ONE - smoothing
        weight = class_weights[int(label)] if len(class_weights) else ONE
        for index in range(classes):
            probabilities[index, row] = (probabilities[index, row] - uniform) * weight


@compiled
def _lifetime_slopes(outputs: np.ndarray, targets: np.ndarray, edges: np.ndarray) -> None:
    """Replace locations and log spreads by their slopes, as `ScoreRanges` gives them."""
    least, greatest = LOG_SPREADS
    for row in range(outputs.shape[1]):
        low = min(max(targets[row, 0], -BEYOND / 2), BEYOND / 2)
        high = BEYOND
        if targets[row, 1] > 0:
            passed = 0
            for index in range(len(edges)):
                passed += edges[index] < low
            low = edges[passed - 1] if passed else -BEYOND
            high = edges[passed] if passed < len(edges) else BEYOND
        log_spread = outputs[1, row]
        spread = math.exp(min(max(log_spread, least), greatest))
        width = (high - low) / spread
        low = (low - outputs[0, row]) / spread
        high = (high - outputs[0, row]) / spread
        earlier = 1 / (1 + math.exp(-low))
        later = 1 / (1 + math.exp(high))
        outputs[0, row] = (later - earlier) / spread
        outputs[1, row] = ZERO
        if least <= log_spread <= greatest:
            outputs[1, row] = high * later - low * earlier + width / math.expm1(width)


@compiled
def _distance_slopes(kind: int, values: np.ndarray, targets: np.ndarray, column: int) -> int:
    """Replace predictions by their slopes, and return how many of the targets are known."""
    width, rows = values.shape
    known = 0
    for index in range(width):
        for row in range(rows):
            target = targets[row, column + index]
            if np.isnan(target):
                values[index, row] = ZERO
                continue
            known += 1
            error = values[index, row] - target
            if kind == _MSE:
                values[index, row] = TWO * error
            elif kind == _MAE or abs(error) > 1:
                values[index, row] = np.sign(error)
            else:
                values[index, row] = error
    return known
