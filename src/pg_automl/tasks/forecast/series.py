"""The targets of a forecast on their grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.time_steps import Stream
from pg_automl.data.spool import Spool
from pg_automl.models.history import SeriesHistory
from pg_automl.tasks.forecast.grid import OUT_OF_REACH, Grid

_LARGEST_TARGET = 1e100
"""Squares of larger values, summed, could overflow float64."""
_BLOCK_VALUES = 1 << 20
"""Looking a value up takes several 8-byte indices, so it is done for this many at a time."""


@dataclass(frozen=True)
class Series:
    grid: Grid
    targets: np.ndarray
    """(targets, cells), with NaN for what is not known."""
    held: np.ndarray
    """Which cells are held out."""

    @staticmethod
    def read(spool: Spool, grid: Grid, rows: int) -> Series:
        """Take the targets from the spool's first `rows` alone. No cell is held out."""
        targets = np.empty((len(spool.targets), len(grid.steps)))
        for index, column in enumerate(spool.targets):
            values = column.finite_numbers()
            values[rows:] = np.nan
            if (np.abs(values) > _LARGEST_TARGET).any():
                raise BadData(f'target "{column.name}" has a value too large to compute with')
            targets[index] = grid.means(values)
        return Series(grid, targets, np.zeros(len(grid.steps), bool))

    @cached_property
    def known(self) -> np.ndarray:
        """Which cells have a value of some target."""
        return ~np.isnan(self.targets).all(0)

    @cached_property
    def length(self) -> int:
        """The steps that a typical series trains on."""
        firsts, lasts = self.grid.bounds(self.known & ~self.held)
        return int(np.median(self.grid.positions[lasts] - self.grid.positions[firsts])) + 1

    def held_after(self, origins: np.ndarray) -> np.ndarray:
        """Return whether the forecasts from each origin are held out."""
        return self.held[np.minimum(origins + 1, len(self.held) - 1)]

    def history(
        self,
        origins: np.ndarray,
        targets: np.ndarray,
        rows: np.ndarray,
        stream: Stream,
        season: int,
    ) -> SeriesHistory:
        """Gather the values that lie within reach of some origins, each of one of the `targets`.

        `rows` are of the type `history.ROW`. This fills in their origins and times.
        """
        # The targets lie end to end on one line, so that overlapping windows can be merged.
        line = int(self.grid.positions[-1]) + OUT_OF_REACH
        points = targets.astype(np.int64) * line + self.grid.positions[origins]
        points, which = np.unique(points, return_inverse=True)
        span = stream.window + stream.horizon
        lengths = np.minimum(np.diff(points, prepend=-span), span)
        stops = lengths.cumsum()
        shifts = points + stream.horizon + 1 - stops
        values = np.empty(lengths.sum())
        held = np.empty(len(values), bool)
        for start in range(0, len(values), _BLOCK_VALUES):
            places = np.arange(start, min(start + _BLOCK_VALUES, len(values)))
            wanted = places + shifts[np.searchsorted(stops, places, "right")]
            cells = self.grid.cells_at(wanted % line)
            values[places] = np.where(cells >= 0, self.targets[wanted // line, cells], np.nan)
            held[places] = self.held[cells]
        rows["origin"] = stops[which] - stream.horizon - 1
        rows["time"] = self.grid.steps[origins]
        return SeriesHistory(values, held, rows, stream.window, stream.horizon, season)
