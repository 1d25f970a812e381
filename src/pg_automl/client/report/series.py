"""Some series of a stream, drawn with what the winner makes of them."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from pg_automl.client.database import ClientConnection, identifier
from pg_automl.client.report.axes import ChartAxis, Plot, Points
from pg_automl.client.report.forecasts import RecentBacktest, SeriesRecord
from pg_automl.client.report.markup import section, table, tag
from pg_automl.client.report.sources import COPIED_ROWS, StreamLayout, located, spoken, unavailable
from pg_automl.client.wording import brief
from pg_automl.common import serial
from pg_automl.common.errors import AutomlError, counted
from pg_automl.common.layout import Layout, distinct_names
from pg_automl.common.time_steps import Stream

_DRAWN_ROWS = 600
"""About one for each pixel of a plot's width."""
_DRAWN_SERIES = 4
"""These fill two rows of plots."""
_LISTED_ROWS = 8
"""As many as the other tables of the page have."""
_UNITS = {"years": 365.25 * 86_400, "days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_SIZE = 510, 220
"""In pixels. Two such plots fit side by side."""


class SeriesSection:
    def __init__(self, db: ClientConnection, model: str, plan: Mapping[str, Any]) -> None:
        self._db = db
        self._model = model
        self._layout = plan["layout"]
        self._stream = StreamLayout(plan)
        self._dated = bool(self._stream.time and self._stream.time["kind"] == "time")

    def section(self, source: str, named: bool) -> Element:
        """`named` says that the reader chose the table, and should hear if it will not do."""
        by_function = {
            "automl_detect": ("Alarms", self._alarms if self._stream.time else self._strangest),
            "automl_predict": ("Predictions over time", self._predictions),
        }
        title, draw = by_function[self._stream.task.function]
        try:
            with self._db.rolled_back():
                note, content = draw(self._stream.copy(self._db, located(self._db, source)))
        except AutomlError as error:
            if named:
                raise
            return section("series", title, unavailable(source, error))
        note += f" The rows are from {spoken(source)}." + (
            " The search has seen them." if not named else ""
        )
        return section("series", title, note, tag("div.grid", *content))

    def forecasts(self, source: str, named: bool, stream: Stream) -> list[Element]:
        """Return the sections that draw a backtest, and that list the series with the worst."""
        layout = serial.load(Layout, self._layout)
        self._dated |= bool(stream.step.spelling)
        test = RecentBacktest(self._db, self._stream, layout, stream)
        try:
            with self._db.rolled_back():
                test.run(self._model, located(self._db, source))
        except AutomlError as error:
            if named:
                raise
            return [section("series", "Forecasts", unavailable(source, error))]
        target = layout.targets[0].name
        worst = sorted(test.records, key=lambda own: (own.wape or 0, own.mae), reverse=True)
        largest = sorted(test.records, key=lambda own: own.size, reverse=True)
        drawn = {own.name: own for own in (*largest[:2], *worst[:2], *largest)}
        plots = [self._backtest_plot(target, own) for own in list(drawn.values())[:_DRAWN_SERIES]]
        rows = f" The rows are from {spoken(source)}."
        rows += "" if test.unseen else " The model has learnt from them, so new ones will do worse."
        note = f"The latest {counted(stream.horizon, 'step')}, as forecast from those before: the"
        note += " forecast in orange, its 90% band, and the truth in blue."
        if len(test.records) < 2:
            return [section("series", "Forecasts", note + rows, tag("div.grid", *plots))]
        note += " These are the largest series, and those that are forecast worst."
        ranking = f"By WAPE: the error as a share of {target}, over the latest horizons of "
        ranking += f"a sample of {len(worst):,} of the " if test.is_sample else ""
        ranking += f"{test.series_count if test.is_sample else len(worst):,} series."
        return [
            section("series", "Forecasts", note + rows, tag("div.grid", *plots)),
            section("worst", "Series that are forecast worst", ranking, _ranked(worst)),
        ]

    def _backtest_plot(self, target: str, record: SeriesRecord) -> Element:
        latest = record.latest
        history = record.steps[-max(_DRAWN_ROWS, 2 * len(latest)) :]
        lines: list[Points] = [
            [(step.time, step.actual) for step in history],
            [(step.time, step.forecast) for step in latest],
            [(step.time, step.lower) for step in latest],
            [(step.time, step.upper) for step in latest],
        ]
        plot, (actual, forecast, lower, upper) = self._plot(target, record.name, lines)
        plot.band("promoted", lower, upper, "90% band")
        plot.line("completed", actual, "actual")
        plot.line("winner", forecast, "forecast")
        return plot.drawn()

    def _predictions(self, copy: str) -> tuple[str, list[Element]]:
        name = self._layout["targets"][0]["name"]
        made = self._db.apply("automl_predict", self._model, copy, {})
        actual = self._traces(copy, [f"t.{identifier(name)}"])
        plots = []
        for series, rows in self._traces(made, [f"t.{identifier(name)}"]).items():
            lines = [_points(each[-_DRAWN_ROWS:], 1) for each in (actual[series], rows)]
            if lines[1]:
                plot, placed = self._plot(name, series, lines)
                plot.line("completed", placed[0], "actual")
                plot.line("winner", placed[1], "predicted")
                plots.append(plot.drawn())
        return "The latest readings of some series: predicted in orange, and actual in blue.", plots

    def _alarms(self, copy: str) -> tuple[str, list[Element]]:
        made = self._db.apply("automl_detect", self._model, copy, {})
        channels = [each["name"] for each in self._layout["features"] if each["kind"] != "text"]
        if not channels:
            return "Its channels are all categories, which are not drawn.", []
        own = distinct_names([*self._stream.keys, "score", "is_anomaly", "cause"])[-3:]
        readings = self._traces(copy, [f"t.{identifier(c)}" for c in channels])
        plots = []
        for series, rows in self._traces(made, [f"t.{identifier(c)}" for c in own]).items():
            alarms = {row[0]: row for row in rows[-_DRAWN_ROWS:] if row[2]}
            blamed = (row[3] for row in alarms.values() or rows if row[3] in channels)
            cause = (collections.Counter(blamed).most_common(1) or [(channels[0], 0)])[0][0]
            trace = _points(readings[series][-_DRAWN_ROWS:], 1 + channels.index(cause))
            if trace:
                plot, (placed,) = self._plot(cause, series, [trace])
                plot.line("completed", placed, cause)
                for (time, _), point in zip(trace, placed, strict=True):
                    alarm = alarms.get(time)
                    if alarm:
                        plot.dot("failed", *point, f"score {brief(alarm[1], 3)}, for {alarm[3]}")
                plots.append(plot.drawn())
        note = "The latest readings of some series, with alarms in red."
        return f"{note} Each shows the channel that was most often the cause.", plots

    def _strangest(self, copy: str) -> tuple[str, list[Element]]:
        made = self._db.apply("automl_detect", self._model, copy, {})
        count = len(self._db.columns(made))
        found = self._db.query(
            f"TABLE {made} ORDER BY {count - 2} DESC NULLS LAST LIMIT {_LISTED_ROWS}"
        )
        rows = (tag("tr", *(tag("td", _cell(cell)) for cell in row)) for row in found)
        note = f"The highest scores among the first {COPIED_ROWS:,} rows."
        return note, [table(found.columns, rows)]

    def _traces(self, source: str, values: Sequence[str]) -> dict[str, list[list[Any]]]:
        """Return, by series, each row's time as a number and then its values, in order."""
        time = f"t.{identifier(self._stream.keys[-1])}"
        time = (
            f"pg_catalog.date_part('epoch', {time})"
            if self._dated
            else f"{time}::pg_catalog.float8"
        )
        listed = ", ".join(f"pg_catalog.to_json({value})" for value in values)
        rows = self._db.query(
            f"SELECT {self._stream.series}, {time}, {listed} FROM {source} t ORDER BY 1, 2"
        )
        groups = itertools.groupby(rows, lambda row: row[0])
        return {series: [list(row[1:]) for row in own] for series, own in groups}

    def _plot(self, name: str, series: str, lines: list[Points]) -> tuple[Plot, list[Points]]:
        """Return a plot, and the lines as they lie on it. Dates count back from the last drawn."""
        times = [time for line in lines for time, _ in line]
        title = self._stream.keys[-1]
        if self._dated:
            last = max(times)
            span = max(times) - min(times)
            unit = next((unit for unit in _UNITS if span >= 3 * _UNITS[unit]), "seconds")
            lines = [[((time - last) / _UNITS[unit], y) for time, y in line] for line in lines]
            title = f"{unit} from the last"
        xs, ys = zip(*itertools.chain(*lines), strict=True)
        heading = f"{name} of {series}" if series else name
        return Plot(ChartAxis.around(title, xs), ChartAxis.around(heading, ys), *_SIZE), lines


def _ranked(records: list[SeriesRecord]) -> Element:
    def row(record: SeriesRecord) -> Element:
        wape = "" if record.wape is None else f"{record.wape:.1%}"
        numbers = [brief(value, 3) for value in (record.size, record.mae, record.bias)]
        cells = (record.name, wape, *numbers, f"{record.coverage:.0%}")
        return tag("tr", *(tag("td", cell) for cell in cells))

    headings = ["series", "WAPE", "mean size", "mean error", "bias", "inside the band"]
    return table(headings, map(row, records[:_LISTED_ROWS]), range(1, len(headings)))


def _points(rows: Sequence[Sequence[Any]], column: int) -> Points:
    """JSON gives NaN and the infinities as text, so they are left out with the NULLs."""
    pairs = ((row[0], row[column]) for row in rows if math.isfinite(row[0]))
    return [(time, float(value)) for time, value in pairs if isinstance(value, int | float)]


def _cell(value: Any) -> str:
    return brief(value, 3) if isinstance(value, float) else str(value)
