"""The training rows' targets, for a column kind that learns from them."""

from __future__ import annotations

import functools

import numpy as np

from pg_automl.data.encoder import Target

_MOST_OUTPUTS = 64
_FOLDS = 5
_SOFT_CLIP = 2.0


class Outcomes:
    """Each array has an entry for each training row, in the fit's canonical order."""

    def __init__(
        self,
        targets: tuple[Target, ...],
        rows: np.ndarray,
        values: np.ndarray,
        weights: np.ndarray | None,
        folds: np.ndarray,
        related: np.ndarray,
        forward: bool = False,
    ) -> None:
        """`related` gives each row a number, which those share that must stay together."""
        self._targets, self._values, self._folds, self._related = targets, values, folds, related
        self.forward = bool(forward and folds.max() >= 0)
        """The `folds` follow the time, so what is learnt for a row must come from earlier ones."""
        self.rows = rows
        """Of the spool."""
        self.weights = np.ones(len(rows)) if weights is None else weights

    @property
    def width(self) -> int:
        """The columns that `values` gives. There are none for an embedding."""
        return len(self._columns)

    def values(self, places: np.ndarray) -> np.ndarray:
        """(places, width), centred: a flag for each common class, and each number drawn in."""
        targets, found = self._values[places], []
        for column, label in self._columns:
            known = ~np.isnan(targets[:, column])
            values, weights = targets[known, column], self.weights[places][known]
            found.append(np.zeros(len(places)))
            if len(values):
                values = _drawn_in(values) if label is None else values == label
                found[-1][known] = values - np.average(values, weights=weights)
        return np.reshape(found, (self.width, len(places))).T

    @functools.cached_property
    def units(self) -> np.ndarray:
        """From 0, in a random order. Rows of one group, and copies, have the same."""
        names, units = np.unique(self._related, return_inverse=True)
        shuffled: np.ndarray = np.random.default_rng(0).permutation(len(names))[units]
        return shuffled

    @property
    def folds(self) -> np.ndarray:
        """What is learnt for a row must come from the other folds. The search's, if any."""
        return self._folds if self.forward or self._folds.max() > 0 else self.units % _FOLDS

    @functools.cached_property
    def _columns(self) -> list[tuple[int, int | None]]:
        """For each, a column of the targets and any class."""
        found: list[tuple[int, int | None]] = []
        at = 0
        for target in self._targets:
            if target.kind == "class":
                classes = self._values[:, at]
                counts = np.bincount(classes[classes >= 0].astype(int))
                common = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else None]
                found += [(at, label) for label in common.tolist()]
            else:
                found += [(at + part, None) for part in range(target.head.width)]
            at += target.head.target_columns
        return found[:_MOST_OUTPUTS]


def _drawn_in(values: np.ndarray) -> np.ndarray:
    distances = values - np.median(values)
    usual = np.quantile(np.abs(distances), 0.75) or np.abs(distances).max() or 1.0
    return _SOFT_CLIP * np.arcsinh(distances / usual / _SOFT_CLIP)
