"""The targets of a forecast, and what is known ahead, on their grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.time_steps import Stream
from pg_automl.data.columns import Spooled
from pg_automl.data.spool import Spool
from pg_automl.models.history import SeriesHistory
from pg_automl.tasks.forecast.calendar import Calendar
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.known_ahead import KnownAhead, means, read_feature
from pg_automl.tasks.forecast.placing import Placement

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
    features: dict[str, KnownAhead]
    calendar: Calendar

    @staticmethod
    def read(spool: Spool, placement: Placement, stream: Stream) -> Series:
        """No cell is held out."""
        grid = placement.grid
        absent = placement.absent() if stream.zero_filled else None
        targets = np.zeros((len(spool.targets), grid.size))
        for column, values in zip(spool.targets, targets, strict=True):
            _read_target(column, placement, absent, values)
        features = {
            name: read_feature(column, placement, absent) for name, column in spool.features.items()
        }
        return Series(grid, targets, np.zeros(grid.size, bool), features, Calendar(grid, stream))

    @cached_property
    def known(self) -> np.ndarray:
        """Which cells have a value of some target."""
        known = np.zeros(self.grid.size, bool)
        for values in self.targets:
            known |= ~np.isnan(values)
        return known

    @cached_property
    def length(self) -> int:
        """The steps that a typical series trains on."""
        firsts, lasts = self.grid.bounds(self.known & ~self.held)
        return int(np.median(lasts - firsts)) + 1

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
        grid = self.grid
        span = stream.window + stream.horizon
        points, which = np.unique(targets * np.int64(grid.size) + origins, return_inverse=True)
        point_targets, point_origins = np.divmod(points, grid.size)
        owners = point_targets * len(grid) + grid.series_of(point_origins)
        # Windows of one series and target overlap, and each value is gathered once.
        lengths = np.where(
            np.diff(owners, prepend=-1), span, np.diff(points, prepend=0).clip(0, span)
        )
        stops = lengths.cumsum()
        values = np.empty(lengths.sum())
        held = np.empty(len(values), bool)
        for start in range(0, len(values), _BLOCK_VALUES):
            places = np.arange(start, min(start + _BLOCK_VALUES, len(values)))
            own = np.searchsorted(stops, places, "right")
            offsets = places - stops[own] + stream.horizon + 1
            cells = grid.cells(point_origins[own], offsets[:, None])[:, 0]
            values[places] = np.where(cells >= 0, self.targets[point_targets[own], cells], np.nan)
            held[places] = self.held[cells]
        rows["origin"] = stops[which] - stream.horizon - 1
        rows["time"] = grid.steps_of(origins)
        return SeriesHistory(values, held, rows, stream.window, stream.horizon, season)


def _read_target(
    column: Spooled, placement: Placement, absent: np.ndarray | None, values: np.ndarray
) -> None:
    """Fill `values` with each cell's mean; or where `absent` cells are zeros, with its sum."""

    def readings(rows: slice) -> np.ndarray:
        numbers = column.finite_numbers(rows.start, rows.stop)
        numbers[~placement.known[rows]] = np.nan
        if (np.abs(numbers) > _LARGEST_TARGET).any():
            raise BadData(f'target "{column.name}" has a value too large to compute with')
        return numbers

    counts = placement.add_up(readings, placement.source, values)
    if absent is None:
        means(values, counts)
    else:
        values[(counts == 0) & ~absent] = np.nan
