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
from pg_automl.client.report.markup import section, table, tag
from pg_automl.client.report.sources import COPIED_ROWS, StreamLayout, located, spoken, unavailable
from pg_automl.client.wording import brief
from pg_automl.common.errors import AutomlError, counted
from pg_automl.common.layout import distinct_names

_DRAWN_ROWS = 600
"""About one for each pixel of a plot's width."""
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
        self._how = plan["preparation"]
        self._stream = StreamLayout(plan)

    def section(self, source: str, named: bool) -> Element:
        """`named` says that the reader chose the table, and should hear if it will not do."""
        by_function = {
            "automl_forecast": ("Forecasts", self._forecasts),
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

    def _forecasts(self, copy: str) -> tuple[str, list[Element]]:
        name = self._layout["targets"][0]["name"]
        horizon = self._how["horizon"]
        target, time = (f"t.{identifier(each)}" for each in (name, self._stream.keys[-1]))
        window = f"PARTITION BY {self._stream.series} ORDER BY {time} DESC"
        age = f"pg_catalog.dense_rank() OVER ({window})"
        self._db.query(
            f'CREATE TABLE {copy}_past AS SELECT * FROM (SELECT *, {age} AS "$age" FROM {copy} t'
            f' WHERE {target} IS NOT NULL) t WHERE "$age" > {int(horizon)}'
        )
        given = {"future_table": copy if self._layout["features"] else None}
        made = self._db.apply("automl_forecast", self._model, f"{copy}_past", given)
        columns = self._db.columns(made)[len(self._stream.keys) + 1 :][:3]
        actual = self._traces(copy, [target])
        plots = []
        for series, rows in self._traces(made, [f"t.{identifier(c)}" for c in columns]).items():
            middle, lower, upper = (_points(rows, at) for at in (1, 2, 3))
            since = rows[0][0] - 3 * (rows[-1][0] - rows[0][0]) if len(rows) > 1 else -math.inf
            truth = [point for point in _points(actual[series], 1) if point[0] >= since]
            plot, placed = self._plot(name, series, [truth[-_DRAWN_ROWS:], middle, lower, upper])
            plot.band("promoted", placed[2], placed[3], "90% band")
            plot.line("completed", placed[0], "actual")
            plot.line("winner", placed[1], "forecast")
            plots.append(plot.drawn())
        note = f"The last {counted(horizon, 'reading')} of some series, as forecast from those"
        return f"{note} before: the forecast in orange, its 90% band, and the truth in blue.", plots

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
        channels = [feature["name"] for feature in self._layout["features"]]
        own = distinct_names([*self._stream.keys, "score", "is_anomaly", "cause"])[-3:]
        readings = self._traces(copy, [f"t.{identifier(c)}" for c in channels])
        plots = []
        for series, rows in self._traces(made, [f"t.{identifier(c)}" for c in own]).items():
            alarms = {row[0]: row for row in rows[-_DRAWN_ROWS:] if row[2]}
            causes = collections.Counter(row[3] for row in alarms.values() or rows)
            cause = causes.most_common(1)[0][0]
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
        found = self._db.query(f"TABLE {made} ORDER BY {count - 2} DESC LIMIT {_LISTED_ROWS}")
        rows = (tag("tr", *(tag("td", _cell(cell)) for cell in row)) for row in found)
        note = f"The highest scores among the first {COPIED_ROWS:,} rows."
        return note, [table(found.columns, rows)]

    def _traces(self, source: str, values: Sequence[str]) -> dict[str, list[list[Any]]]:
        """Return, by series, each row's time as a number and then its values, in order."""
        time = f"t.{identifier(self._stream.keys[-1])}"
        dated = self._stream.time["kind"] == "time"
        time = f"pg_catalog.date_part('epoch', {time})" if dated else f"{time}::pg_catalog.float8"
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
        if self._stream.time["kind"] == "time":
            last = max(times)
            span = max(times) - min(times)
            unit = next((unit for unit in _UNITS if span >= 3 * _UNITS[unit]), "seconds")
            lines = [[((time - last) / _UNITS[unit], y) for time, y in line] for line in lines]
            title = f"{unit} from the last"
        xs, ys = zip(*itertools.chain(*lines), strict=True)
        heading = f"{name} of {series}" if series else name
        return Plot(ChartAxis.around(title, xs), ChartAxis.around(heading, ys), *_SIZE), lines


def _points(rows: Sequence[Sequence[Any]], column: int) -> Points:
    """JSON gives NaN and the infinities as text, so they are left out with the NULLs."""
    pairs = ((row[0], row[column]) for row in rows if math.isfinite(row[0]))
    return [(time, float(value)) for time, value in pairs if isinstance(value, int | float)]


def _cell(value: Any) -> str:
    return brief(value, 3) if isinstance(value, float) else str(value)
