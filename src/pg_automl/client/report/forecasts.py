"""A backtest of the latest steps of a table, for the report to draw and to rank."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pg_automl.client.database import ClientConnection, identifier, temporary_name
from pg_automl.client.report.sources import COPIED_ROWS, NUMBER, StreamLayout
from pg_automl.common.errors import BadData
from pg_automl.common.layout import Layout
from pg_automl.common.time_steps import SECOND, Stream
from pg_automl.tasks.streams.clock import Clock

_MOST_ROWS = 300_000
"""Series are sampled up to this many rows, which are copied and forecast in seconds."""
_HORIZONS = 4
"""So many are backtested. One alone would rank the series by their luck."""


class ForecastStep(NamedTuple):
    time: float
    """A date is in seconds."""
    ahead: int
    forecast: float
    lower: float
    upper: float
    actual: float


@dataclass(frozen=True)
class SeriesRecord:
    """How one series was forecast."""

    name: str
    steps: list[ForecastStep]
    scored: list[ForecastStep]
    """Those of `steps` that had enough history before them to be judged."""

    @property
    def latest(self) -> list[ForecastStep]:
        """Return the steps that were forecast from the last origin."""
        starts = (
            at for at, (a, b) in enumerate(itertools.pairwise(self.steps)) if b.ahead <= a.ahead
        )
        return self.steps[max(starts, default=-1) + 1 :]

    @property
    def size(self) -> float:
        return float(np.mean([abs(step.actual) for step in self.scored]))

    @property
    def mae(self) -> float:
        return float(np.mean([abs(step.forecast - step.actual) for step in self.scored]))

    @property
    def wape(self) -> float | None:
        return self.mae / self.size if self.size else None

    @property
    def bias(self) -> float:
        return float(np.mean([step.forecast - step.actual for step in self.scored]))

    @property
    def coverage(self) -> float:
        return float(np.mean([step.lower <= step.actual <= step.upper for step in self.scored]))


class RecentBacktest:
    """Of the first target. Make it inside a transaction that is rolled back."""

    records: list[SeriesRecord]
    series_count: int
    """In the whole table."""
    is_sample: bool
    unseen: bool
    """The model has learnt from none of the steps that are scored."""

    def __init__(
        self, db: ClientConnection, columns: StreamLayout, layout: Layout, stream: Stream
    ) -> None:
        assert layout.time
        self._db = db
        self._columns = columns
        self._stream = stream
        self._clock = Clock(stream.step, layout)
        self._dated = layout.time.kind == "time"
        self._time = f"t.{identifier(layout.time.name)}"
        self._known = f"t.{identifier(layout.targets[0].name)} IS NOT NULL"

    def run(self, model: str, table: str) -> None:
        copy = self._copy(table)
        since, scored_since = self._starts(copy)
        text = f"{np.datetime64(since, 'us')}+00" if self._dated else repr(since)
        made = self._db.apply("automl_forecast", model, copy, {"since": text})
        self.records = self._read(made, scored_since / SECOND if self._dated else scored_since)
        if self._stream.step.spelling:
            self.records = list(map(self._with_dates, self.records))

    def _with_dates(self, record: SeriesRecord) -> SeriesRecord:
        """A number that spells a date becomes seconds too, or an axis would jump at each year."""
        seconds = self._clock.local(np.array([step.time for step in record.steps])) / SECOND
        steps = [
            step._replace(time=time)
            for step, time in zip(record.steps, seconds.tolist(), strict=True)
        ]
        return SeriesRecord(record.name, steps, steps[-len(record.scored) :])

    def _copy(self, table: str) -> str:
        """Copy the latest rows of a sample of the series, and count all the series."""
        series = self._columns.series
        listed = temporary_name()
        size = f"LEAST(pg_catalog.count(*), {COPIED_ROWS})"
        before = f"pg_catalog.sum({size}) OVER (ORDER BY pg_catalog.md5(name)) - {size}"
        self._db.query(
            f"CREATE TABLE {listed} AS SELECT name, {before} < {_MOST_ROWS} AS chosen"
            f" FROM (SELECT {series} AS name FROM {table} t WHERE {self._known}) t GROUP BY name"
        )
        ((self.series_count, self.is_sample),) = self._db.query(
            f"SELECT pg_catalog.count(*), pg_catalog.bool_or(NOT chosen) FROM {listed}"
        )
        finite = f"pg_catalog.abs({self._time}::pg_catalog.float8) < 'Infinity'"
        if self._dated:
            finite = f"pg_catalog.isfinite({self._time})"
        copy = temporary_name()
        age = f"pg_catalog.row_number() OVER (PARTITION BY {series} ORDER BY {self._time} DESC)"
        self._db.query(
            f'CREATE TABLE {copy} AS SELECT * FROM (SELECT t.*, {age} AS "{NUMBER}" FROM {table} t'
            f" WHERE {series} IN (SELECT name FROM {listed} WHERE chosen)"
            f' AND {finite} AND {self._known}) t WHERE "{NUMBER}" <= {COPIED_ROWS}'
        )
        return copy

    def _starts(self, copy: str) -> list[Any]:
        """Return the first time to forecast, and the first to score, in a typical series."""
        time = self._time
        if self._dated:
            time = f"(pg_catalog.date_part('epoch', {time}) * {SECOND})::pg_catalog.int8"
        spans = self._db.query(
            f"SELECT pg_catalog.json_build_array(pg_catalog.min({time}), pg_catalog.max({time}))"
            f" FROM {copy} t GROUP BY {self._columns.series}"
        )
        if not spans:
            raise BadData("no row has both a target and a time")
        clock = self._clock
        stream = self._stream
        firsts, lasts = clock.numbers(clock.nearest(np.array([span for (span,) in spans]).T))
        first = int(np.quantile(firsts, 0.5, method="lower"))
        last = int(np.quantile(lasts, 1 if stream.zero_filled else 0.5, method="lower"))
        if stream.step.pooled:  # it may be unfinished
            last -= 1
        origin = last - _HORIZONS * stream.horizon
        scored = max(origin, min((first + last) // 2, last - stream.horizon))
        learnt = last
        if stream.last_time is not None:
            (learnt,) = clock.numbers(clock.nearest(np.array([stream.last_time])))
        self.unseen = bool(learnt <= last - stream.horizon)
        if self.unseen:
            scored = max(scored, learnt)
        return list(clock.times(clock.ticks(np.array([origin, scored]) + 1)).tolist())

    def _read(self, made: str, scored_since: float) -> list[SeriesRecord]:
        time = f"pg_catalog.date_part('epoch', {self._time})" if self._dated else self._time
        own = self._db.columns(made)[len(self._columns.keys) :][: len(ForecastStep._fields) - 1]
        rows = self._db.query(
            f"SELECT {self._columns.series}, {time}::pg_catalog.float8,"
            f" {', '.join(f't.{identifier(name)}' for name in own)} FROM {made} t ORDER BY 1, 2"
        )
        records = []
        for name, found in itertools.groupby(rows, lambda row: row[0]):
            whole = (
                row[1:] for row in found if all(v is not None and math.isfinite(v) for v in row[1:])
            )
            steps = [ForecastStep(*row) for row in whole]
            scored = [step for step in steps if step.time >= scored_since]
            if scored:
                records.append(SeriesRecord(name, steps, scored))
        return records
