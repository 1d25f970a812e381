"""A linear score of a row's terms for each target, which no row is given from its own target."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

_PENALTIES = 9.0, 3.0, 1.0, 0.3
_STEPS = 8
"""For each penalty, starting from the last one's solution."""
_SURE = 3.5
"""Chance gives a correlation of about 1.4 over the root of the rows."""


class Scores(NamedTuple):
    weights: np.ndarray
    """(terms, targets), learnt from all rows."""
    offsets: np.ndarray
    crossed: np.ndarray
    """(rows, targets), each row's from the other folds."""


def cross_fit(
    terms: sparse.csr_array,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    units: int,
    check: Callable[[], None],
    forward: bool = False,
) -> Scores:
    """Ridge regression of centred `targets`, from so many unrelated `units`.

    Scores that do no better than chance are zero. Folds agree on a chance pattern, since each is
    scored by the others, and a model that learnt its sign would be flattered. With `forward`,
    a fold is scored by earlier ones alone; but the first, which is never held out, by all the rest.
    """
    rows, width = targets.shape
    folds = np.unique(folds, return_inverse=True)[1]
    weights = (weights / weights.mean()).astype(np.float32)
    # A problem for each fold and target, and then for each target with no row held out.
    problems = np.arange(folds.max() + 2)
    later = forward & (problems > 0) & (folds[:, None] > problems)
    shares = ((folds[:, None] != problems) & ~later) * weights[:, None]
    each = shares.repeat(width, 1)
    # Centred on all the rows, a later word would stand in for the later targets' mean.
    centring = each if forward else weights[:, None]
    solver = _Solver(terms, centring, each, np.tile(targets, shares.shape[1]))
    mean = terms.T @ weights / rows
    best = Scores(np.zeros((terms.shape[1], width)), np.zeros(width), np.zeros((rows, width)))
    least = np.inf
    for penalty in _PENALTIES:
        solution = solver.solve(penalty, check)
        scores = terms @ solution - mean @ solution
        crossed = scores.reshape(rows, -1, width)[np.arange(rows), folds]
        if (error := weights @ np.square(crossed - targets).sum(1)) >= least:
            break
        least, final = error, solution[:, -width:]
        agreement = weights @ (crossed * targets).sum(1)
        sizes = (weights @ np.square(crossed).sum(1)) * (weights @ np.square(targets).sum(1))
        if agreement > _SURE * np.sqrt(sizes / (units * width)):
            best = Scores(final, -mean @ final, crossed)
    return best


class _Solver:
    """Conjugate gradients for many problems at once, which share each pass over the terms."""

    def __init__(
        self, terms: sparse.csr_array, centring: np.ndarray, shares: np.ndarray, targets: np.ndarray
    ) -> None:
        self._terms, self._shares = terms, shares
        self._means = terms.T @ centring / centring.sum(0)
        self._wanted = self._back(targets.astype(np.float32))
        self._solution = np.zeros_like(self._wanted)

    def _predict(self, solution: np.ndarray) -> np.ndarray:
        predictions: np.ndarray = self._terms @ solution - (self._means * solution).sum(0)
        return predictions

    def solve(self, penalty: float, check: Callable[[], None]) -> np.ndarray:
        def applied(vector: np.ndarray) -> np.ndarray:
            return self._back(self._predict(vector)) + penalty * vector

        direction = residual = self._wanted - applied(self._solution)
        for _ in range(_STEPS):
            check()
            image, size = applied(direction), np.square(residual).sum(0) + 1e-20
            step = size / ((direction * image).sum(0) + 1e-20)
            self._solution, residual = self._solution + step * direction, residual - step * image
            direction = residual + np.square(residual).sum(0) / size * direction
        return self._solution

    def _back(self, values: np.ndarray) -> np.ndarray:
        values = values * self._shares
        gradient: np.ndarray = self._terms.T @ values - self._means * values.sum(0)
        return gradient
