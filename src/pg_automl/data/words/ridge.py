"""Ridge regressions of the targets on a text's terms, cross-fitted so that no score leaks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pg_automl.data.values.outcomes import CrossFitting

_PENALTY = 2.0
"""Rows of terms have unit length, so one penalty suits all texts. Choosing it gained nothing."""
_STEPS = 10
"""Of conjugate gradients. More no longer change how well the scores predict."""
_MOST_COLUMNS = 256
"""Solved at once. Each takes a few vectors as long as the rows and the terms."""


@dataclass(frozen=True)
class Ridges:
    """Several regressions, each learnt from its own rows. Their scores are centred on those."""

    weights: np.ndarray
    """(regressions, terms, targets)."""
    offsets: np.ndarray
    """(regressions, targets)."""

    def scores(self, terms: sparse.csr_array, chosen: np.ndarray) -> np.ndarray:
        """Score each row with the regression that is `chosen` for it."""
        scores: np.ndarray = self.offsets[chosen]
        for regression in np.unique(chosen):
            rows = np.flatnonzero(chosen == regression)
            scores[rows] += terms[rows] @ self.weights[regression]
        return scores


def fit_ridges(
    terms: sparse.csr_array,
    targets: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    fitting: CrossFitting,
    check: Callable[[], None],
) -> Ridges:
    """Fit each regression of `fitting` to the rows of its own `cells`."""
    width = targets.shape[1]
    count = len(fitting.learns_from)
    solutions = np.zeros((count, terms.shape[1], width), np.float32)
    offsets = np.zeros((count, width), np.float32)
    step = max(_MOST_COLUMNS // max(width, 1), 1)
    for start in range(0, count if width and len(targets) else 0, step):
        own = slice(start, start + step)
        shares = fitting.learns_from[own][:, cells].T * (weights / weights.mean())[:, None]
        tiled = np.tile(targets, shares.shape[1])
        solution, offset = _solve(terms, shares.repeat(width, 1), tiled, check)
        solutions[own] = solution.reshape(len(solution), shares.shape[1], width).swapaxes(0, 1)
        offsets[own] = offset.reshape(-1, width)
    return Ridges(solutions, offsets)


def _solve(
    terms: sparse.csr_array, shares: np.ndarray, targets: np.ndarray, check: Callable[[], None]
) -> tuple[np.ndarray, np.ndarray]:
    """Solve a weighted ridge regression for each column of `targets`, by conjugate gradients.

    They share each pass over the terms, which is twice as quick as scikit-learn's `Ridge`.
    """
    shares = shares.astype(np.float32)
    means = terms.T @ shares / np.maximum(shares.sum(0), 1e-20)

    def forward(vectors: np.ndarray) -> np.ndarray:
        return np.asarray(terms @ vectors - (means * vectors).sum(0))

    def backward(values: np.ndarray) -> np.ndarray:
        values = values * shares
        return np.asarray(terms.T @ values - means * values.sum(0))

    residual = backward(targets.astype(np.float32))
    direction = residual
    solution = np.zeros_like(residual)
    for _ in range(_STEPS):
        check()
        image = backward(forward(direction)) + _PENALTY * direction
        size = np.square(residual).sum(0) + 1e-20
        step = size / ((direction * image).sum(0) + 1e-20)
        solution += step * direction
        residual = residual - step * image
        direction = residual + np.square(residual).sum(0) / size * direction
    return solution, -(means * solution).sum(0)
