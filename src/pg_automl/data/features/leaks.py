"""Columns that give the target away."""

from __future__ import annotations

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Input, Target
from pg_automl.data.features.keys import column_of
from pg_automl.data.kinds import kind_named
from pg_automl.data.spool import Spool

_LEAK_ROWS = 20


def warn_of_leaks(
    spool: Spool, inputs: tuple[Input, ...], target: Target, values: np.ndarray, rows: np.ndarray
) -> list[Notice]:
    """Find single columns that give the target away. `values` are the target's, in `rows`."""
    notices = []
    for item in inputs:
        if item.shape:
            continue
        column, named = column_of(spool, item), item.field == "codes"
        kind = kind_named(item.kind)(item, column.column)
        feature = column.disk.read() if named else kind.encode(column.values(0, rows.max() + 1))
        feature = np.asarray(feature)[rows]
        known = ~np.isnan(feature) & ~np.isnan(values)
        x, y = feature[known], values[known]
        if len(x) < max(_LEAK_ROWS, len(rows) / 2) or np.ptp(x) == 0 or np.ptp(y) == 0:
            continue
        order = np.argsort(x, kind="stable")
        changes, repeats = np.diff(y[order]) != 0, np.diff(x[order]) == 0
        determines = not (changes & repeats).any() and repeats.mean() > 0.8
        if target.kind == "class":
            leak = determines or (not named and changes.sum() < len(target.labels) < len(x) / 5)
            leak = leak and not (changes & repeats).any()
        else:
            leak = determines or (not named and abs(np.corrcoef(x, y)[0, 1]) > 0.9999)
        if leak:
            text = f'column "{item.label}" alone gives away "{target.name}"'
            notices.append(Notice(f"{text}; exclude it unless new rows will have it", True))
    return notices
