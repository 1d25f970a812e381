"""Learning what each category says about the target, without telling a row its own."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from pg_automl.common.schema import Schema
from pg_automl.models.trees.categories import MEAN_COLUMNS, CategoryTables

_FOLDS = 5
"""A row's mean comes from four fifths of its category, which is near to the stored mean."""
_COMMON_ROWS = 25
"""In a category this large, a row's own target barely moves the mean."""


class CategoryEncoding(NamedTuple):
    one_hot: int
    """So many of a column's commonest categories get a column each."""
    smoothing: float
    """Rows' worth of the overall mean that each category's mean starts from."""


def centred_targets(targets: np.ndarray, weights: np.ndarray, schema: Schema) -> np.ndarray:
    """Return (outputs, rows), centred on the weighted mean. A missing target gets zero."""
    if schema.classifies:
        targets = (targets == np.arange(schema.outputs == 2, schema.outputs)[:, None]).astype("f4")
    counted = weights * ~np.isnan(targets)
    means = np.nansum(targets * counted, 1) / counted.sum(1).clip(1e-30)
    return np.nan_to_num(targets - means[:, None])


def encode_column(
    source: int,
    codes: np.ndarray,
    count: int,
    targets: np.ndarray,
    weights: np.ndarray,
    encoding: CategoryEncoding,
) -> tuple[CategoryTables, np.ndarray]:
    """Return a column's tables, and its rows as (encoded columns, rows).

    The rows are in random order.

    Each category also gets its size and its mean targets, so that one split can part the high from
    the low. A row of a rare category is given the means of the other folds, or a tree would read
    the row's own target in them.
    """
    counts = np.bincount(codes, minlength=count)
    sizes = np.bincount(codes, weights, count)
    present = np.count_nonzero(counts)
    own = min(encoding.one_hot, present) if present > 2 else present - 1
    tables = (np.arange(count) == np.argsort(-sizes, kind="stable")[:own, None]).astype(np.float32)
    if present <= 2:
        return _stored(source, tables), tables[:, codes]
    cells = codes + np.arange(len(codes)) % _FOLDS * count

    def by_fold(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, _FOLDS * count).reshape(_FOLDS, count)

    sums = np.stack([by_fold(row * weights) for row in targets])
    smoothed = sizes + encoding.smoothing
    if len(sums) > MEAN_COLUMNS:  # the mixtures of the targets in which categories differ most
        spread = sums.sum(1) / np.sqrt(smoothed)
        axes = np.linalg.eigh(spread @ spread.T)[1][:, -MEAN_COLUMNS:]
        sums = np.tensordot(axes.T, sums, 1)
    rare = counts < _COMMON_ROWS
    totals = sums.sum(1)
    means = (totals[:, None] - sums * rare) / (smoothed - by_fold(weights) * rare)
    tables = np.vstack([tables, counts], dtype=np.float32)
    columns = tables[:, codes], means.reshape(len(means), -1).astype(np.float32)[:, cells]
    return _stored(source, np.vstack([tables, totals / smoothed])), np.vstack(columns)


def _stored(source: int, tables: np.ndarray) -> CategoryTables:
    sources = torch.full((len(tables),), source, dtype=torch.int32)
    return CategoryTables(sources, torch.from_numpy(tables).float().flatten())
