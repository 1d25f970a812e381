"""The features of a forecast, which are known for the steps to come, on the grid."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pg_automl.common.layout import Column
from pg_automl.data.columns import Spooled, Texts
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.placing import Placement

_LARGEST = 1e30
"""An infinite feature is taken for this, so that it keeps its side through a subtraction."""


@dataclass(frozen=True)
class KnownAhead:
    column: Column
    values: np.ndarray
    """For each cell, a number or NaN; or of a text, its code or -1."""
    codes: dict[str, int] | None = None
    """Of a text, in this spool."""

    @property
    def is_text(self) -> bool:
        return self.codes is not None

    def is_null(self, cells: np.ndarray | slice) -> np.ndarray:
        return self.values[cells] < 0 if self.is_text else np.isnan(self.values[cells])


def read_feature(column: Spooled, placement: Placement, absent: np.ndarray | None) -> KnownAhead:
    """Read a feature. `future_table` decides the steps ahead, and fills the gaps of the past.

    `absent` masks the cells that are zeros for want of a row, and so have no feature either.
    """
    codes = column.codes if isinstance(column, Texts) else None
    feature = KnownAhead(column.column, _in_cells(column, placement, placement.source), codes)
    if placement.has_future:
        ahead = placement.grid.after(placement.ends)
        decided = placement.occupied(placement.future) & (ahead | feature.is_null(slice(None)))
        feature.values[decided] = _in_cells(column, placement, placement.future)[decided]
    if absent is not None:
        fill_absent(feature, placement.grid, absent & feature.is_null(slice(None)))
    return feature


def _in_cells(column: Spooled, placement: Placement, part: range) -> np.ndarray:
    """Return the mean of each cell's numbers, or the code of its latest text."""
    if isinstance(column, Texts):
        codes = np.full(placement.grid.size, -1, np.int32)
        for rows, latest in placement.latest_rows(part):
            codes[placement.cells[rows][latest]] = column.disk.read(rows.start, rows.stop)[latest]
        return codes
    totals = np.zeros(placement.grid.size)
    counts = placement.add_up(
        lambda rows: column.numbers(rows.start, rows.stop).clip(-_LARGEST, _LARGEST), part, totals
    )
    return means(totals, counts)


def means(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Divide the totals in place. A mean of nothing is NaN."""
    with np.errstate(invalid="ignore"):
        return np.divide(totals, counts, out=totals)


def fill_absent(feature: KnownAhead, grid: Grid, lacking: np.ndarray) -> None:
    """Give a value to some cells: if it were NULL there, members would read the sales off that.

    A feature that all series share, such as the weather, is taken from the others. Otherwise a flag
    is false, and anything else keeps its last value.
    """
    values = feature.values
    given = np.flatnonzero(~feature.is_null(slice(None)))
    if not len(given):
        return
    cells = np.flatnonzero(lacking)
    steps, firsts, places = np.unique(grid.steps_of(given), return_index=True, return_inverse=True)
    shared = values[given[firsts]]
    if len(steps) < len(given) and (values[given] == shared[places]).all():
        wanted = grid.steps_of(cells)
        found = np.searchsorted(steps, wanted).clip(max=len(steps) - 1)
        elsewhere = steps[found] == wanted
        values[cells[elsewhere]] = shared[found[elsewhere]]
        cells = cells[~elsewhere]
    if not feature.is_text and np.isin(values[given], (0, 1)).all():
        values[cells] = 0
        return
    rows = np.flatnonzero(~lacking)
    values[cells] = values[rows[(np.searchsorted(rows, cells) - 1).clip(0)]]
