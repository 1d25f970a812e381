"""The targets of a forecast, and what is known ahead, on their grid."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.time_steps import Stream
from pg_automl.data.columns import Spooled
from pg_automl.data.spool import Spool
from pg_automl.tasks.forecast.calendar import StepCalendar
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.known_ahead import KnownAhead, means, read_feature
from pg_automl.tasks.forecast.placing import Placement

_LARGEST_TARGET = 1e100
"""Squares of larger values, summed, could overflow float64."""


@dataclass(frozen=True)
class Series:
    grid: Grid
    targets: np.ndarray
    """(targets, cells), with NaN for what is not known."""
    held: np.ndarray
    """Which cells are held out."""
    features: dict[str, KnownAhead]
    calendar: StepCalendar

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
        return Series(
            grid, targets, np.zeros(grid.size, bool), features, StepCalendar(grid, stream)
        )

    @cached_property
    def known(self) -> np.ndarray:
        """Which cells have a value of some target."""
        known = np.zeros(self.grid.size, bool)
        for values in self.targets:
            known |= ~np.isnan(values)
        return known

    @cached_property
    def length(self) -> int:
        """The steps of the longest series. Young ones are not to limit what is read of old ones."""
        firsts, lasts = self.grid.bounds(self.known)
        return int((lasts - firsts).max(initial=0)) + 1

    def held_after(self, origins: np.ndarray) -> np.ndarray:
        """Return whether the forecasts from each origin are held out."""
        return self.held[np.minimum(origins + 1, len(self.held) - 1)]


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
