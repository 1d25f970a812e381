"""A spool's rows in the order of their series and times, and the windows that end at them."""

from __future__ import annotations

import json

import numpy as np

from pg_automl.common.errors import counted, shown
from pg_automl.common.layout import Notice
from pg_automl.common.streams import DAY, Step, Stream
from pg_automl.data.columns import Integers, Spooled
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.probe import evenly
from pg_automl.data.spool import Spool
from pg_automl.data.streams.clock import Clock, choose_step

POSTGRES_EPOCH = 10_957 * DAY
_SAMPLED_GAPS = 100_000
_TICKS = 64
"""In a step."""


class Timeline:
    """Its arrays have an entry for each reading, in that order. A place is an index into them."""

    def __init__(self, spool: Spool, apart: bool = False) -> None:
        """With `apart`, a validation table's series are not those of the source."""
        self.layout = spool.layout
        times = times_of(spool.columns["time"])
        series = np.zeros(spool.rows, np.int64)
        self.names: list[str | None] = [None]
        """Of the series."""
        if "series" in spool.columns:
            codes, labels = spool.columns["series"].labels()
            series, self.names = codes + 1, [None, *labels]
        if apart and spool.validation_rows:
            series[-spool.validation_rows :] += len(self.names)
            self.names *= 2
        self.order = np.lexsort((times, series))
        """Each one's row of the spool."""
        self.series, self.times = series[self.order].astype(np.int32), times[self.order]
        self.timed = ~np.isnan(self.times)
        self.first = ~self.timed
        """It has no reading before it: it starts its series, or has no time."""
        self.first[0] = True
        self.first[1:] |= self.series[1:] != self.series[:-1]

    def places(self, rows: np.ndarray) -> np.ndarray:
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places[rows]

    def step(self, given: Step | None, notices: list[Notice]) -> Step:
        earlier, later = self._neighbours()
        step = choose_step(self.layout, earlier, later, given)
        if given is None:
            gaps = self.gaps(step)
            even = ((np.abs(gaps - np.rint(gaps)) < 0.25) & (gaps > 0.5)).mean() > 0.6
            spacing = "usually" if even else "unevenly spaced, about"
            notices.append(Notice(f"readings are {spacing} {step} apart; time_step sets another"))
        return step

    def gaps(self, step: Step) -> np.ndarray:
        """A sample of those between neighbours, in steps."""
        earlier, later = Clock(step, self.layout).steps(self._neighbours())
        return later - earlier

    def remarks(self, keeps_untimed: bool = False) -> list[Notice]:
        """`keeps_untimed` says that the caller still uses a row that has no time."""
        assert self.layout.time
        name, found = self.layout.time.name, []
        if count := int((~self.timed).sum()):
            fate = "have no history" if keeps_untimed else "are skipped"
            text = f'"{name}" is NULL in {counted(count, "row")}, which {fate}'
            found.append(Notice(text, warning=True, left_out=not keeps_untimed))
        if count := int(self._repeats().sum()):
            text = f'"{name}" repeats within a series in {counted(count, "row")}'
            text += "; readings of one time are taken together"
            if many := count > len(self.order) / 3:
                text += ". If they are of different things, name those in series_col"
            found.append(Notice(text, many))
        return found

    def describe(self, series: int) -> str:
        """How a message refers to a series."""
        column, name = self.layout.series, self.names[series]
        if column is None:
            return "the series"
        values = json.loads(name) if column.parts and name else [name]
        return f"the series {', '.join('NULL' if v is None else shown(v) for v in values)}"

    def _neighbours(self) -> np.ndarray:
        """(2, pairs): the times of some readings, and of the next in their series."""
        later = evenly(np.flatnonzero(~self.first & ~self._repeats()), _SAMPLED_GAPS)
        return self.times[np.stack([later - 1, later])]

    def _repeats(self) -> np.ndarray:
        return np.append(False, self.times[1:] == self.times[:-1]) & ~self.first


class Windows:
    """A window holds the readings of a series over some steps, up to and including a time."""

    def __init__(self, timeline: Timeline, stream: Stream) -> None:
        steps = Clock(stream.step, timeline.layout).steps(np.nan_to_num(timeline.times))
        # All series lie on one line, with more than a window between them.
        beyond = (stream.window + 1) * _TICKS
        gaps = np.diff(np.rint(steps * _TICKS), prepend=0).clip(0, beyond)
        self._ticks = np.where(timeline.first, beyond, gaps).astype(np.int64).cumsum()
        self._slack = 0 if stream.step.pooled else _TICKS // 2
        new_time = timeline.first | (np.diff(timeline.times, prepend=0) != 0)
        self._moments = np.append(np.flatnonzero(new_time), len(steps))

    def starts(self, places: np.ndarray, span: int) -> np.ndarray:
        """Half a step is allowed for jitter."""
        earliest = self._ticks[places] - span * _TICKS + self._slack
        return np.searchsorted(self._ticks, earliest, "right")

    def stops(self, places: np.ndarray) -> np.ndarray:
        """Past the last reading of the same time."""
        return self._moments[np.searchsorted(self._moments, places, "right")]

    def earlier_stops(self, places: np.ndarray) -> np.ndarray:
        """Past the last reading of an earlier time."""
        return self._moments[np.searchsorted(self._moments, places, "right") - 1]


def times_of(column: Spooled, start: int = 0, stop: int | None = None) -> np.ndarray:
    """float64, with NaN for NULL and the infinities."""
    if not isinstance(column, Integers):
        return column.finite_numbers(start, stop)
    values = column.disk.read(start, stop)
    known = (values != NULL_INTEGER) & (values != np.iinfo(np.int64).max)
    return np.where(known, values + POSTGRES_EPOCH * (column.column.kind == "time"), np.nan)
