"""A spool's rows in the order of their series and times, and the windows that end at them."""

from __future__ import annotations

import json
from functools import cached_property

import numpy as np

from pg_automl.common.errors import counted, shown
from pg_automl.common.layout import Layout, Notice
from pg_automl.common.time_steps import DAY, STEP_PARTS, Step, Stream
from pg_automl.data.columns import Integers, Spooled
from pg_automl.data.decoding import NULL_INTEGER
from pg_automl.data.probe import seeded_sample
from pg_automl.data.spool import Spool
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.spacing import Spacing

_UNTIMED = np.iinfo(np.int64).max
"""Stands for a missing time among whole numbers, and sorts last as NaN does."""
_POSTGRES_EPOCH = 10_957 * DAY
"""The year 2000, from which PostgreSQL counts."""
_SAMPLED_GAPS = 100_000
"""This many give the quantiles of the gaps as well as all would."""
_MANY_REPEATS = 1 / 3
"""If this share of the times repeat, the table most likely holds several series."""
_USUAL_GAPS = (0.4, 2.5)
"""In steps. Jitter and missing readings leave the median gap within these."""


class Timeline:
    """Its arrays have an entry for each reading, in that order. A place is an index into them."""

    def __init__(self, spool: Spool, apart: bool = False, most_rows: int | None = None) -> None:
        """With `apart`, a validation table's series are not those of the source. With `most_rows`,
        it holds only about so many, as a sample of whole series."""
        self.layout = spool.layout
        series, self.names = series_of(spool)
        """The name of each series, by its number."""
        if apart and spool.validation_rows:
            series[-spool.validation_rows :] += len(self.names)
            self.names += self.names
        times = times_of(spool.columns["time"])
        self._sampled = most_rows is not None and spool.rows > most_rows
        if self._sampled:
            assert most_rows
            rows = _rows_of_some_series(series, most_rows)
            self.order = rows[np.lexsort((times[rows], series[rows]))]
        else:
            self.order = np.lexsort((times, series))
        """Each reading's row of the spool."""
        self.series = series[self.order]
        self.times = times[self.order]
        """As `times_of` gives them."""
        self.timed = is_timed(self.times)
        self.first = ~self.timed
        """The reading has none before it: it starts its series, or has no time."""
        self.first[0] = True
        self.first[1:] |= self.series[1:] != self.series[:-1]

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Return the places of some rows of the spool."""
        places = np.empty_like(self.order)
        places[self.order] = np.arange(len(places))
        return places[rows]

    def since(self, time: float) -> np.ndarray:
        """Mask the readings from a time on."""
        return self.timed & (self.times >= time)

    @cached_property
    def spacing(self) -> Spacing:
        """The gaps between a sample of the readings and the next in their series."""
        later = seeded_sample(np.flatnonzero(~self.first & ~self._repeats()), _SAMPLED_GAPS)
        return Spacing(self.layout, self.times[later - 1], self.times[later])

    def step(self, given: Step | None, notices: list[Notice]) -> Step:
        """Complete the `given` step, or find one and say so."""
        step = self.spacing.step(given)
        notices += self.step_notices(step, found=given is None)
        return step

    def step_notices(self, step: Step, found: bool) -> list[Notice]:
        """Tell how the times are read, and what the step is if it was `found`."""
        assert self.layout.time
        notices = []
        if step.spelling:
            notices.append(Notice(f'"{self.layout.time.name}" is read as {step.spelling}'))
        if found:
            gaps = self.spacing.gaps(step)
            on_time = (np.abs(gaps - np.rint(gaps)) < 0.25) & (gaps > 0.5)
            # Half of all random gaps are within a quarter of a step by chance.
            spacing = "usually" if on_time.mean() > 0.6 else "unevenly spaced, about"
            notices.append(Notice(f"readings are {spacing} {step} apart; time_step sets another"))
        return notices

    def untimed_warnings(self, kept: bool = False) -> list[Notice]:
        """Warn of rows with no time. `kept` says that the caller still uses them."""
        return untimed_warnings(self.layout, int((~self.timed).sum()), kept)

    def repeat_notices(self) -> list[Notice]:
        """Tell of times that repeat within a series."""
        assert self.layout.time
        count = int(self._repeats().sum())
        if not count:
            return []
        text = f'"{self.layout.time.name}" repeats within a series in {counted(count, "row")}'
        if self._sampled:
            text += " of a sample"
        text += "; readings of one time are taken together"
        if count <= _MANY_REPEATS * len(self.order):
            return [Notice(text)]
        text += ". If they are of different things, name those in series_col"
        return [Notice(text, warning=True)]

    def spacing_warnings(self, step: Step) -> list[Notice]:
        """Warn if the readings do not keep a model's step."""
        gaps = self.spacing.whole_gaps(step) if step.open_steps else self.spacing.gaps(step)
        usual = np.median(gaps) if len(gaps) else 1.0
        shortest, longest = _USUAL_GAPS
        if usual < longest and (step.pooled or usual > shortest):
            return []
        text = f"readings are usually {usual:.3g} steps apart, and the model's step is {step}"
        return [Notice(text, warning=True)]

    def describe(self, series: np.ndarray) -> str:
        """Name the first of some series for a message, and count the others."""
        return describe_series(self.layout, self.names, series)

    def _repeats(self) -> np.ndarray:
        return np.append(False, self.times[1:] == self.times[:-1]) & ~self.first


class WindowBounds:
    """Finds the places at which windows start and stop.

    A window holds the readings of a series over some steps, up to and including a time.
    """

    def __init__(self, timeline: Timeline, stream: Stream) -> None:
        clock = Clock(stream.step, timeline.layout)
        ticks = np.zeros(len(timeline.times), np.int64)
        parts = np.zeros(len(ticks), np.int64)
        ticks[timeline.timed], past = clock.locate(timeline.times[timeline.timed])
        parts[timeline.timed] = np.rint(past / clock.size * STEP_PARTS)
        # All series lie on one line, with more than a window between them.
        beyond = (stream.window + 1) * STEP_PARTS
        gaps = np.diff(ticks, prepend=0).clip(-1, beyond) * STEP_PARTS + np.diff(parts, prepend=0)
        self.line = np.where(timeline.first, beyond, gaps.clip(0, beyond)).cumsum()
        self.jitter = 0 if stream.step.pooled else STEP_PARTS // 2
        new_time = timeline.first | (np.diff(timeline.times, prepend=0) != 0)
        self._time_starts = np.append(np.flatnonzero(new_time), len(ticks))

    def starts(self, places: np.ndarray, span: int) -> np.ndarray:
        """Return the first reading of the `span` steps that end at each place."""
        earliest = self.line[places] - span * STEP_PARTS + self.jitter
        return np.searchsorted(self.line, earliest, "right")

    def stops(self, places: np.ndarray) -> np.ndarray:
        """Return the place after the last reading of the same time."""
        return self._time_starts[np.searchsorted(self._time_starts, places, "right")]

    def earlier_stops(self, places: np.ndarray) -> np.ndarray:
        """Return the place after the last reading of an earlier time."""
        return self._time_starts[np.searchsorted(self._time_starts, places, "right") - 1]


def times_of(column: Spooled, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Return a column's exact times: int64, with dates as microseconds since 1970, or float64 if
    it can hold fractions. `is_timed` tells which are neither NULL nor infinite."""
    if not isinstance(column, Integers):
        return column.finite_numbers(start, stop)
    times = column.disk.read(start, stop)
    missing = (times == NULL_INTEGER) | (times == _UNTIMED)
    if column.column.kind == "time":
        times += _POSTGRES_EPOCH
    times[missing] = _UNTIMED
    return times


def is_timed(times: np.ndarray) -> np.ndarray:
    return times != _UNTIMED if times.dtype.kind == "i" else ~np.isnan(times)


def series_of(spool: Spool) -> tuple[np.ndarray, list[str | None]]:
    """Return the number of each row's series, and their names. The first is NULL."""
    if "series" not in spool.columns:
        return np.zeros(spool.rows, np.int32), [None]
    codes, labels = spool.columns["series"].labels()
    codes += 1
    return codes, [None, *labels]


def describe_series(layout: Layout, names: list[str | None], series: np.ndarray) -> str:
    """Name the first of some series for a message, and count the others."""
    if layout.series is None:
        return "the series"
    name = names[series[0]]
    values = json.loads(name) if layout.series.parts and name else [name]
    text = f"the series {', '.join('NULL' if v is None else shown(v) for v in values)}"
    return f"{text} and {counted(len(series) - 1, 'other')}" if len(series) > 1 else text


def untimed_warnings(layout: Layout, count: int, kept: bool = False) -> list[Notice]:
    """Warn of `count` rows with no time. `kept` says that the caller still uses them."""
    assert layout.time
    if not count:
        return []
    fate = "have no history" if kept else "are skipped"
    text = f'"{layout.time.name}" is NULL in {counted(count, "row")}, which {fate}'
    return [Notice(text, warning=True, left_out=not kept)]


def _rows_of_some_series(series: np.ndarray, most: int) -> np.ndarray:
    """Return the rows of a seeded sample of the series: the fewest that have `most` in all."""
    sizes = np.zeros(series.max() + 1, np.int64)
    np.add.at(sizes, series, 1)
    shuffled = np.random.default_rng(0).permutation(len(sizes))
    chosen = np.zeros(len(sizes), bool)
    chosen[shuffled[: np.searchsorted(sizes[shuffled].cumsum(), most) + 1]] = True
    return np.flatnonzero(chosen[series])
