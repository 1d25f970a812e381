"""A backtest of the latest steps of a table, for the report to draw and to rank."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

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

    def __init__(
        self,
        db: ClientConnection,
        model: str,
        table: str,
        columns: StreamLayout,
        layout: Layout,
        stream: Stream,
    ) -> None:
        assert layout.time
        self._db = db
        self._columns = columns
        self._time = layout.time
        self._stream = stream
        self._clock = Clock(stream.step, layout)
        copy = self._copy(table, layout.targets[0].name)
        since, scored_since, self.unseen = self._starts(copy, layout.targets[0].name)
        made = db.apply("automl_forecast", model, copy, {"since": self._as_text(since)})
        self.records = self._read(made, scored_since / (SECOND if self._time.kind == "time" else 1))

    def _copy(self, table: str, target: str) -> str:
        """Copy the latest rows of a sample of the series, and count all the series."""
        series = self._columns.series
        time = f"t.{identifier(self._time.name)}"
        sizes = temporary_name()
        self._db.query(
            f"CREATE TABLE {sizes} AS SELECT {series} AS name,"
            f" LEAST(pg_catalog.count(*), {COPIED_ROWS}) AS size FROM {table} t"
            f" WHERE t.{identifier(target)} IS NOT NULL GROUP BY 1"
        )
        before = "pg_catalog.sum(size) OVER (ORDER BY pg_catalog.md5(name)) - size"
        chosen = f"SELECT name FROM (SELECT name, {before} FROM {sizes}) s(name, before) WHERE before < {_MOST_ROWS}"
        ((total, self.is_sample),) = self._db.query(
            f"SELECT pg_catalog.count(*), pg_catalog.count(*) > (SELECT pg_catalog.count(*) FROM ({chosen}) c)"
            f" FROM {sizes}"
        )
        self.series_count: int = total
        copy = temporary_name()
        age = f"pg_catalog.row_number() OVER (PARTITION BY {series} ORDER BY {time} DESC)"
        self._db.query(
            f'CREATE TABLE {copy} AS SELECT * FROM (SELECT t.*, {age} AS "{NUMBER}" FROM {table} t'
            f" WHERE {series} IN ({chosen}) AND {time} IS NOT NULL) t"
            f' WHERE "{NUMBER}" <= {COPIED_ROWS}'
        )
        return copy

    def _starts(self, copy: str, target: str) -> tuple[float, float, bool]:
        """Return the first time to forecast, the first to score, and whether the model has learnt
        from none of the scored ones. They go by a typical series."""
        time = f"t.{identifier(self._time.name)}"
        if self._time.kind == "time":
            time = f"(pg_catalog.date_part('epoch', {time}) * {SECOND})::pg_catalog.int8"
        spans = self._db.query(
            f"SELECT pg_catalog.to_json(pg_catalog.min({time})), pg_catalog.to_json(pg_catalog.max({time}))"
            f" FROM {copy} t WHERE t.{identifier(target)} IS NOT NULL AND {self._is_finite}"
            f" GROUP BY {self._columns.series}"
        )
        if not spans:
            raise BadData("no row has both a target and a time")
        clock = self._clock
        stream = self._stream
        firsts, lasts = clock.numbers(clock.nearest(np.array([tuple(span) for span in spans]).T))
        first = int(np.median(firsts))
        last = int(lasts.max() if stream.zero_filled else np.median(lasts))
        last -= stream.step.pooled  # it may be unfinished
        origin = last - _HORIZONS * stream.horizon
        scored = max(origin, min((first + last) // 2, last - stream.horizon))
        unseen = False
        if stream.last_time is not None:
            learnt = int(clock.numbers(clock.nearest(np.array([stream.last_time])))[0])
            unseen = learnt <= last - stream.horizon
            scored = max(scored, learnt) if unseen else scored
        since, scored_since = clock.times(clock.ticks(np.array([origin, scored]) + 1)).tolist()
        return since, scored_since, unseen

    @property
    def _is_finite(self) -> str:
        time = f"t.{identifier(self._time.name)}"
        if self._time.kind == "time":
            return f"pg_catalog.isfinite({time})"
        return f"pg_catalog.abs({time}::pg_catalog.float8) < 'Infinity'"

    def _as_text(self, time: float) -> str:
        return f"{np.datetime64(time, 'us')}+00" if self._time.kind == "time" else repr(time)

    def _read(self, made: str, scored_since: float) -> list[SeriesRecord]:
        time = f"t.{identifier(self._time.name)}"
        if self._time.kind == "time":
            time = f"pg_catalog.date_part('epoch', {time})"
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
