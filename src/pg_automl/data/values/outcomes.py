"""The training rows' targets, for a column kind that learns from them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pg_automl.data.encoder import Target
from pg_automl.data.splitting import TRAINING
from pg_automl.data.values.censoring import log_rank_scores

_MOST_OUTPUTS = 64
"""Classes or numbers that get a score. Each costs a regression and an input."""
_PARTS = 4
"""A run's own training rows are cut into so many parts, each scored from the others."""
_SOFT_CLIP = 2.0
"""In usual distances from the median. A target beyond it counts logarithmically."""


@dataclass(frozen=True)
class CrossFitting:
    """Says which of several models scores each row, and which rows each model learns from.

    No row's score comes from its own target. And no score that a run sees, in training or
    afterwards, comes from a target that the run holds out.
    """

    ALL: ClassVar[int] = 0
    """The model that learns from all rows. It is stored, and scores new rows."""

    cells: np.ndarray
    """For each row, a number for its fold and its part. The rows of a cell are treated alike."""
    learns_from: np.ndarray
    """(models, cells), a mask."""
    scored_by: np.ndarray
    """(views, cells). The first view serves all runs, unless random folds follow with one each."""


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
    ) -> None:
        """`related` gives each row a number, which those share that must stay together."""
        self._targets = targets
        self._values = values
        self._folds = folds
        self._related = related
        self.rows = rows
        """Of the spool."""
        self.weights = np.ones(len(rows)) if weights is None else weights

    @property
    def width(self) -> int:
        """The number of columns that `values` gives. There are none for an embedding."""
        return len(self._columns)

    def values(self, places: np.ndarray) -> np.ndarray:
        """Return centred columns: a flag for each common class, and each number soft-clipped."""
        targets = self._values[places]
        if self._targets and self._targets[0].kind == "lifetime" and len(places):
            targets = log_rank_scores(targets[:, 0], targets[:, 1])[:, None]
        found = []
        for column, label in self._columns:
            known = ~np.isnan(targets[:, column])
            values = targets[known, column]
            weights = self.weights[places][known]
            found.append(np.zeros(len(places)))
            if len(values):
                values = _soft_clipped(values) if label is None else values == label
                found[-1][known] = values - np.average(values, weights=weights)
        return np.reshape(found, (self.width, len(places))).T

    def never_held_out(self, places: np.ndarray) -> np.ndarray:
        """Mask those of the places that every run learns from; or all, if there are none."""
        training: np.ndarray = self._folds[places] == TRAINING
        return training if training.any() else ~training

    @functools.cached_property
    def cross_fitting(self) -> CrossFitting:
        """Plan the models that give the rows their scores."""
        names, units = np.unique(self._related, return_inverse=True)
        parts = np.random.default_rng(0).permutation(len(names))[units] % _PARTS
        keys = (self._folds.astype(np.int64) - TRAINING) * _PARTS + parts
        keys, cells = np.unique(keys, return_inverse=True)
        fold = keys // _PARTS + TRAINING
        part = keys % _PARTS
        # A view is a square mask: for each cell, the cells that its scores are learnt from.
        other_part = part != part[:, None]
        if fold[0] == TRAINING:  # each held-out fold follows the rows that its run learns from
            views = [(fold < fold[:, None]) | ((fold == TRAINING) & other_part)]
        else:
            views = [fold != fold[:, None]]
            views += [(fold != k) & (other_part | (fold == k)[:, None]) for k in np.unique(fold)]
        distinct, scored_by = np.unique(np.vstack(views), axis=0, return_inverse=True)
        learns_from = np.vstack([np.ones(len(keys), bool), distinct])
        return CrossFitting(cells, learns_from, 1 + scored_by.reshape(len(views), -1))

    @functools.cached_property
    def _columns(self) -> list[tuple[int, int | None]]:
        """For each column of `values`, the column of the targets that it is from, and any class."""
        found: list[tuple[int, int | None]] = []
        at = 0
        for target in self._targets:
            if target.kind == "class":
                classes = self._values[:, at]
                counts = np.bincount(classes[classes >= 0].astype(int))
                common = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else None]
                found += [(at, label) for label in common.tolist()]
            else:
                found += [(at + part, None) for part in range(len(target.parts))]
            at += target.head.target_columns
        return found[:_MOST_OUTPUTS]


def _soft_clipped(values: np.ndarray) -> np.ndarray:
    distances = values - np.median(values)
    usual = np.quantile(np.abs(distances), 0.75) or np.abs(distances).max() or 1.0
    return _SOFT_CLIP * np.arcsinh(distances / usual / _SOFT_CLIP)
