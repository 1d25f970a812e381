"""The order in which a detector reads some rows, with the series and the time of each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pg_automl.common.layout import Layout
from pg_automl.common.limits import MAX_WINDOW
from pg_automl.common.time_steps import DAY, STEP_PARTS, Stream
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.holidays import holidays_around
from pg_automl.tasks.streams.timeline import Timeline, WindowBounds

_APART = (MAX_WINDOW + 1) * STEP_PARTS
"""No window reaches from one plain row to another."""


@dataclass(frozen=True)
class LocalTimes:
    """When each reading was taken, on the clock on the wall."""

    moments: np.ndarray
    """In microseconds since 1970."""
    known: np.ndarray
    """Masks the readings that have a time."""
    holiday: np.ndarray

    @staticmethod
    def of(times: np.ndarray, known: np.ndarray, clock: Clock, stream: Stream) -> LocalTimes | None:
        """Return None if the times are plain numbers."""
        if not clock.dated:
            return None
        moments = np.zeros(len(times), np.int64)
        moments[known] = clock.local(times[known])
        holiday = np.zeros(len(times), bool)
        if stream.holidays and known.any():
            days = moments // DAY
            holiday = np.isin(days, holidays_around(stream.holidays, days[known])[0])
        return LocalTimes(moments, known, holiday)

    def __getitem__(self, places: np.ndarray) -> LocalTimes:
        return LocalTimes(self.moments[places], self.known[places], self.holiday[places])


@dataclass(frozen=True)
class ReadingOrder:
    """Its arrays have an entry for each reading, by series and then by time."""

    rows: np.ndarray
    """Each reading's row of the source."""
    series: np.ndarray
    names: list[str | None]
    """Of each series, by its number."""
    line: np.ndarray
    stops: np.ndarray
    jitter: int = 0
    """These three are as in `ScaledReadings`."""
    calendar: LocalTimes | None = None

    @staticmethod
    def of_table(count: int) -> ReadingOrder:
        """Return plain rows as they come, each by itself."""
        rows = np.arange(count)
        return ReadingOrder(rows, np.zeros(count, np.int32), [None], rows * _APART, rows + 1)

    @staticmethod
    def of_stream(timeline: Timeline, stream: Stream) -> ReadingOrder:
        bounds = WindowBounds(timeline, Stream(stream.step, MAX_WINDOW))
        stops = bounds.stops(np.arange(len(timeline.order)))
        clock = Clock(stream.step, timeline.layout)
        calendar = LocalTimes.of(timeline.times, timeline.timed, clock, stream)
        keys = timeline.order, timeline.series, timeline.names
        return ReadingOrder(*keys, bounds.line, stops, bounds.jitter, calendar)

    @staticmethod
    def of_window(
        count: int, name: str | None, time: float | None, stream: Stream, layout: Layout
    ) -> ReadingOrder:
        """Return so many readings of one series, a step apart. The last is at `time`."""
        rows = np.arange(count)
        calendar = None
        if time is not None:
            clock = Clock(stream.step, layout)
            tick, past = clock.locate(np.array([time]))
            times = clock.times(tick - rows[::-1], past)
            calendar = LocalTimes.of(times, np.ones(count, bool), clock, stream)
        series = np.zeros(count, np.int32)
        jitter = 0 if stream.step.pooled else STEP_PARTS // 2
        return ReadingOrder(rows, series, [name], rows * STEP_PARTS, rows + 1, jitter, calendar)

    def previous(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the place of the last reading of an earlier time, and the steps since that.

        They are more than any window has, if the series has no such reading.
        """
        places = np.searchsorted(self.stops, self.stops) - 1
        gaps = np.where(places < 0, _APART, self.line - self.line[places])
        return places, gaps.clip(1) / STEP_PARTS
