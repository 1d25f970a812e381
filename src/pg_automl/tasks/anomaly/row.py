"""One row for a detector: a plain row, or a reading whose channels may be arrays of its history."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, Layout
from pg_automl.common.signature import Feature, Signature
from pg_automl.common.time_steps import SECOND, Stream
from pg_automl.data.features.records import Record
from pg_automl.data.values.scalars import as_number, is_null
from pg_automl.inference.model import Model
from pg_automl.models.readings import ScaledReadings
from pg_automl.tasks.anomaly.normal import Normal
from pg_automl.tasks.anomaly.order import ReadingOrder


def row_signature(model: Model) -> Signature:
    """A reading needs its series and its time too."""
    layout = model.card.layout
    numeric = "history" if model.encoder.stream else "number"
    features = [Feature(c, "category" if c.kind == "text" else numeric) for c in layout.features]
    if layout.series:
        features += [Feature(part, "category") for part in layout.series.parts or (layout.series,)]
    if layout.time:
        features.append(Feature(layout.time, "time" if layout.time.kind == "time" else "number"))
    return Signature(model.encoder.task, tuple(features), ("score",), ("false", "true"))


def scale_row(normal: Normal, model: Model, row: Record) -> ScaledReadings:
    """Return its readings, of which the newest is the one to score. An array is oldest first."""
    layout = model.card.layout
    stream = model.encoder.stream
    columns = {column.name: column for column in layout.features}
    numbers = {}
    for reader in normal.readers:
        value = row[reader.name]
        if isinstance(value, np.ndarray) and value.ndim != 1:
            raise BadData(f'"{reader.name}" must be one reading, or an array of one dimension')
        if not isinstance(value, np.ndarray):
            value = reader.encode(columns[reader.name], [value])
        numbers[reader.name] = value
    count = max(max(map(len, numbers.values())), 1)
    order = _order(count, stream, layout, row) if stream else ReadingOrder.of_table(count)

    def padded(name: str) -> np.ndarray:
        return np.append(np.full(count - len(numbers[name]), np.nan), numbers[name])

    return normal.scale(lambda reader: padded(reader.name), order, normal.groups(order))[-1:]


def _order(count: int, stream: Stream, layout: Layout, row: Record) -> ReadingOrder:
    assert layout.time
    given = row[layout.time.name]
    time: float | None = as_number(layout.time.name, given)
    assert time is not None
    if not np.isfinite(time):
        time = None
    elif layout.time.kind == "time":
        time = round(time * SECOND)
    elif layout.time.kind == "integer":
        time = given if isinstance(given, int) else round(time)
    name = _series_name(layout.series, row) if layout.series else None
    return ReadingOrder.of_window(count, name, time, stream, layout)


def _series_name(series: Column, row: Record) -> str | None:
    """Return the name that the series would have had in a table."""
    texts = [_text(row[name]) for name in series.names]
    if not series.parts:
        return texts[0]
    return json.dumps(texts, ensure_ascii=False, separators=(",", ":"))


def _text(value: Any) -> str | None:
    if is_null(value):
        return None
    return value if isinstance(value, str) else json.dumps(value)
