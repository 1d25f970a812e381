"""Where the steps of a grid fall in the day, the week and the year, and among holidays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pg_automl.common.time_steps import DAY, HOUR, WEEK, Stream
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.streams.holidays import holidays_around
from pg_automl.tasks.streams.spellings import month_starts, months_of, weekdays

_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
"""As in a leap year, so that a date has the same number every year."""
_FELT_DAYS = 14
"""A holiday that is further away changes nothing."""
_MOVING_DAYS = 2
"""The days this near to a holiday move with it, as Easter Saturday and Black Friday do."""
_MOST_MOVE = 40
"""In days. Easter can be five weeks earlier or later than it was the year before."""
_FAR = 10**9
"""In days. Holidays this far away stand at both ends, so that every day lies between two."""


class StepCalendar:
    """It takes (origins, offsets) as `Grid.cells` does, and they may lie outside the series."""

    def __init__(self, grid: Grid, stream: Stream) -> None:
        self._grid = grid
        self._clock = grid.clock
        self._stream = stream
        self.dated = grid.clock.dated
        step = stream.step
        self._daily = self.dated and step.unit == "microsecond" and step.size < WEEK
        """A step has a weekday and a date of its own."""
        self.names = [name for name, _ in self._columns(np.zeros(1, np.int64), np.zeros(1, int))]
        """Of the features. Plain numbers have none."""

    def features(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return (origins, offsets, names) as float32."""
        moments = self._grid.local_times(origins, offsets)
        if not (self.names and moments.size):
            return np.zeros((*moments.shape, len(self.names)), np.float32)
        distinct, firsts, places = np.unique(moments, return_index=True, return_inverse=True)
        ends = distinct
        if self._stream.holidays and not self._daily:
            ends = self._grid.local_times(origins, offsets + 1).ravel()[firsts]
        table = np.column_stack([values for _, values in self._columns(distinct, ends)])
        return table.astype(np.float32)[places.reshape(moments.shape)]

    def year_before(self, origins: np.ndarray, offsets: np.ndarray, years: int = 1) -> np.ndarray:
        """Return the offsets of the steps that hold the same date and hour so many years earlier.

        Around a holiday, they are the steps around that holiday. The times must be dates.
        """
        clock = self._clock
        grid = self._grid
        offsets = np.broadcast_to(offsets, np.broadcast_shapes((len(origins), 1), offsets.shape))
        moments = self._grid.local_times(origins, offsets)
        if not moments.size:
            return offsets
        distinct, places = np.unique(moments, return_inverse=True)
        if (
            not self._daily
            and clock.step.unit != "month"
            and (clock.step.pooled or clock.step.spelling == "yyyyww")
        ):
            distinct += round(clock.size) // 2  # the week that holds most of this one's dates
        days, time_of_day = np.divmod(distinct, DAY)
        earlier = clock.from_local(self._days_before(days, years) * DAY + time_of_day)
        lateness = grid.lateness[grid.series_of(origins), None]
        ticks = clock.nearest(earlier[places.reshape(moments.shape)], lateness)
        return clock.numbers(ticks) - grid.steps_of(origins)[:, None]

    def on_holiday(self, origins: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
        """Mask the steps that lie within a holiday; or return None if none can."""
        if not (self._stream.holidays and self._daily):
            return None
        days = self._grid.local_times(origins, offsets) // DAY
        return np.isin(days, self._holidays(days)[0])

    def _columns(self, moments: np.ndarray, ends: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each feature's name and values, for the steps from `moments` up to `ends`."""
        if not self.dated:
            return
        step = self._stream.step
        days = moments // DAY
        months = months_of(moments)
        day_of_month = days - month_starts(months) // DAY + 1
        if self._daily and step.size < DAY:
            yield "hour", moments % DAY / HOUR
        if self._daily:
            yield "weekday", weekdays(days)
        if step.unit != "month":
            yield "day of month", day_of_month
            yield "days to month's end", month_starts(months + 1) // DAY - 1 - days
            yield "day of year", _DAYS_BEFORE_MONTH[months % 12] + day_of_month
        yield "month", months % 12 + 1
        if self._stream.holidays:
            yield from self._holiday_columns(days, ends // DAY)

    def _holiday_columns(
        self, days: np.ndarray, ends: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        holidays, codes = self._holidays(days)
        following = np.searchsorted(holidays, days)
        count = np.searchsorted(holidays, np.maximum(ends, days + 1)) - following
        nearest = np.where(count > 0, following, _nearest(holidays, days))
        distances = days - holidays[nearest]
        yield "holidays", count
        yield "nearest holiday", np.where(np.abs(distances) > _FELT_DAYS, 0, codes[nearest])
        yield "days from nearest holiday", distances.clip(-_FELT_DAYS, _FELT_DAYS)

    def _holidays(self, days: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the holidays around some days, and their codes. A name that is new has 0."""
        assert self._stream.holidays
        holidays, names = holidays_around(self._stream.holidays, days)
        codes = {name: place + 1 for place, name in enumerate(self._stream.holiday_names)}
        own = [codes.get(name, 0) for name in names]
        return np.concatenate([[-_FAR], holidays, [_FAR]]), np.array([0, *own, 0])

    def _days_before(self, days: np.ndarray, years: int) -> np.ndarray:
        months = months_of(days * DAY)
        earlier = month_starts(months - 12 * years) // DAY + days - month_starts(months) // DAY
        earlier = np.minimum(earlier, month_starts(months - 12 * years + 1) // DAY - 1)
        if not (self._stream.holidays and self._daily):
            return earlier
        holidays, codes = self._holidays(np.concatenate([earlier, days]))
        nearest = _nearest(holidays, days)
        distances = days - holidays[nearest]
        near = np.abs(distances) <= _MOVING_DAYS
        for code in np.unique(codes[nearest[near]]):
            moving = near & (codes[nearest] == code) & (code > 0)
            same = np.concatenate([[-_FAR], holidays[codes == code], [_FAR]])
            moved = same[_nearest(same, (earlier - distances)[moving])] + distances[moving]
            earlier[moving] = np.where(
                np.abs(moved - earlier[moving]) <= _MOST_MOVE, moved, earlier[moving]
            )
        return earlier


def _nearest(holidays: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return the place of the holiday that is nearest to each day; of two, the later."""
    following = np.searchsorted(holidays, days)
    return following - (days - holidays[following - 1] < holidays[following] - days)
