"""A spool's rows in the order of their series and times, and the windows that end at them."""

from __future__ import annotations

import json

import numpy as np

from pg_automl.common.errors import counted, shown
from pg_automl.common.layout import Notice
from pg_automl.common.time_steps import DAY, Step, Stream
from pg_automl.data.columns import Integers, Spooled
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.probe import seeded_sample
from pg_automl.data.spool import Spool
from pg_automl.tasks.streams.clock import Clock, choose_step

_POSTGRES_EPOCH = 10_957 * DAY
"""The year 2000, from which PostgreSQL counts."""
_SAMPLED_GAPS = 100_000
"""This many give the quantiles of the gaps as well as all would."""
_TICKS = 64
"""In a step. Windows are found in whole ticks, so that no rounding moves their ends."""
_MANY_REPEATS = 1 / 3
"""If this share of the times repeat, the table most likely holds several series."""
_USUAL_GAPS = (0.4, 2.5)
"""In steps. Jitter and missing readings leave the median gap within these."""


class Timeline:
    """Its arrays have an entry for each reading, in that order. A place is an index into them."""

    def __init__(self, spool: Spool, apart: bool = False) -> None:
        """With `apart`, a validation table's series are not those of the source."""
        self.layout = spool.layout
        times = times_of(spool.columns["time"])
        series = np.zeros(spool.rows, np.int64)
        self.names: list[str | None] = [None]
        """The name of each series, by its number."""
        if "series" in spool.columns:
            codes, labels = spool.columns["series"].labels()
            series = codes + 1
            self.names += labels
        if apart and spool.validation_rows:
            series[-spool.validation_rows :] += len(self.names)
            self.names += self.names
        self.order = np.lexsort((times, series))
        """Each reading's row of the spool."""
        self.series = series[self.order].astype(np.int32)
        self.times = times[self.order]
        self.timed = ~np.isnan(self.times)
        self.first = ~self.timed
        """The reading has none before it: it starts its series, or has no time."""
        self.first[0] = True
        self.first[1:] |= self.series[1:] != self.series[:-1]

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return the places of some rows of the spool."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places[rows]

    def step(self, given: Step | None, notices: list[Notice]) -> Step:
        """Complete the `given` step, or find one and say so."""
        earlier, later = self._neighbours()
        step = choose_step(self.layout, earlier, later, given)
        if given is None:
            gaps = self._gaps(step)
            on_time = (np.abs(gaps - np.rint(gaps)) < 0.25) & (gaps > 0.5)
            # Half of all random gaps are within a quarter of a step by chance.
            spacing = "usually" if on_time.mean() > 0.6 else "unevenly spaced, about"
            notices.append(Notice(f"readings are {spacing} {step} apart; time_step sets another"))
        return step

    def untimed_warnings(self, kept: bool = False) -> list[Notice]:
        """Warn of rows with no time. `kept` says that the caller still uses them."""
        assert self.layout.time
        count = int((~self.timed).sum())
        if not count:
            return []
        fate = "have no history" if kept else "are skipped"
        text = f'"{self.layout.time.name}" is NULL in {counted(count, "row")}, which {fate}'
        return [Notice(text, warning=True, left_out=not kept)]

    def repeat_notices(self) -> list[Notice]:
        """Tell of times that repeat within a series."""
        assert self.layout.time
        count = int(self._repeats().sum())
        if not count:
            return []
        text = f'"{self.layout.time.name}" repeats within a series in {counted(count, "row")}'
        text += "; readings of one time are taken together"
        if count <= _MANY_REPEATS * len(self.order):
            return [Notice(text)]
        text += ". If they are of different things, name those in series_col"
        return [Notice(text, warning=True)]

    def spacing_warnings(self, step: Step) -> list[Notice]:
        """Warn if the readings do not keep a model's step."""
        gaps = self._gaps(step)
        usual = np.median(gaps) if len(gaps) else 1.0
        shortest, longest = _USUAL_GAPS
        if usual < longest and (step.pooled or usual > shortest):
            return []
        text = f"readings are usually {usual:.3g} steps apart, and the model's step is {step}"
        return [Notice(text, warning=True)]

    def describe(self, series: np.ndarray) -> str:
        """Name the first of some series for a message, and count the others."""
        column = self.layout.series
        if column is None:
            return "the series"
        name = self.names[series[0]]
        values = json.loads(name) if column.parts and name else [name]
        text = f"the series {', '.join('NULL' if v is None else shown(v) for v in values)}"
        return f"{text} and {counted(len(series) - 1, 'other')}" if len(series) > 1 else text

    def _gaps(self, step: Step) -> np.ndarray:
        """Return a sample of the gaps between neighbours, in steps."""
        earlier, later = Clock(step, self.layout).steps(self._neighbours())
        return later - earlier

    def _neighbours(self) -> np.ndarray:
        """Return (2, pairs): the times of some readings, and of the next in their series."""
        later = seeded_sample(np.flatnonzero(~self.first & ~self._repeats()), _SAMPLED_GAPS)
        return self.times[np.stack([later - 1, later])]

    def _repeats(self) -> np.ndarray:
        return np.append(False, self.times[1:] == self.times[:-1]) & ~self.first


class WindowBounds:
    """Finds the places at which windows start and stop.

    A window holds the readings of a series over some steps, up to and including a time.
    """

    def __init__(self, timeline: Timeline, stream: Stream) -> None:
        steps = Clock(stream.step, timeline.layout).steps(np.nan_to_num(timeline.times))
        # All series lie on one line, with more than a window between them.
        beyond = (stream.window + 1) * _TICKS
        gaps = np.diff(np.rint(steps * _TICKS), prepend=0).clip(0, beyond)
        self._ticks = np.where(timeline.first, beyond, gaps).astype(np.int64).cumsum()
        self._jitter = 0 if stream.step.pooled else _TICKS // 2
        new_time = timeline.first | (np.diff(timeline.times, prepend=0) != 0)
        self._time_starts = np.append(np.flatnonzero(new_time), len(steps))

    def starts(self, places: np.ndarray, span: int) -> np.ndarray:
        """Return the first reading of the `span` steps that end at each place."""
        earliest = self._ticks[places] - span * _TICKS + self._jitter
        return np.searchsorted(self._ticks, earliest, "right")

    def stops(self, places: np.ndarray) -> np.ndarray:
        """Return the place after the last reading of the same time."""
        return self._time_starts[np.searchsorted(self._time_starts, places, "right")]

    def earlier_stops(self, places: np.ndarray) -> np.ndarray:
        """Return the place after the last reading of an earlier time."""
        return self._time_starts[np.searchsorted(self._time_starts, places, "right") - 1]


def times_of(column: Spooled, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return a column's times as float64, with NaN for NULL and the infinities."""
    if not isinstance(column, Integers):
        return column.finite_numbers(start, stop)
    values = column.disk.read(start, stop)
    known = (values != NULL_INTEGER) & (values != np.iinfo(np.int64).max)
    epoch = _POSTGRES_EPOCH if column.column.kind == "time" else 0
    return np.where(known, values + epoch, np.nan)
