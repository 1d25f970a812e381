"""Predictions as one text for each column, which a backend inserts without touching a row."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column
from pg_automl.data.encoder import Encoder
from pg_automl.protocol.predicting import OutputColumn

_ZERO = b"0.000000000"
_EXACT_WHOLES = 2.0**53
"""float64 holds every whole number up to this."""
_NAME_BYTES = 63
"""PostgreSQL would cut a longer name, suffix and all."""


class Output(NamedTuple):
    name: str
    type: str
    text: str
    lines: bool = True
    """A value on each line. Otherwise an array literal, which holds any text but reads slowly."""
    whole: bool = False

    @property
    def description(self) -> OutputColumn:
        return OutputColumn(self.name, self.type, self.lines, self.whole)


def id_output(column: Column, ids: np.ndarray | list[str | None]) -> Output:
    """Any chunk may hold a NULL, which only a literal can."""
    texts = [str(ids.tolist())[1:-1]] if isinstance(ids, np.ndarray) else map(quoted, ids)
    return text_output(column.name, column.type, texts)._replace(whole=column.kind == "integer")


def time_output(
    column: Column, times: np.ndarray, known: np.ndarray | bool = True, digits: int | None = None
) -> Output:
    """A date is in microseconds since 1970. A fraction is written to so many `digits`."""
    times = np.where(known, times, 0)
    if column.base == "numeric" and times.dtype.kind == "f" and (abs(times) > _EXACT_WHOLES).any():
        raise BadData(
            f'"{column.name}" has more digits than a time of the type {column.type} can keep',
            "Cast it to bigint in a view.",
        )
    if column.kind == "time":
        texts = np.datetime_as_string(times.astype("M8[us]"), timezone="UTC").tolist()
    else:
        form = f"%.{digits}g" if digits else "%r"
        texts = [form % time if time % 1 else str(int(time)) for time in times.tolist()]
    return text_output(column.name, column.type, np.where(known, texts, "NULL").tolist())


def ranked_outputs(
    encoder: Encoder, predictions: np.ndarray, top: int | None, threshold: float | None
) -> tuple[np.ndarray, list[Output]]:
    """A row for each class, by rank. Also returns the row of `predictions` of each."""
    names: list[str] = []
    labels: list[str | None] = []
    orders = []
    ranks = []
    for target in encoder.targets:
        first = len(labels)
        width = target.head.width
        own = target.labels or tuple(map(str, range(width)))
        # NULLs after the first place are padding for classes that the data never had.
        real = np.array([first + i for i, label in enumerate(own) if label is not None or not i])
        orders.append(real[np.argsort(-predictions[:, real], axis=1, kind="stable")[:, :top]])
        ranks.append(np.arange(1, orders[-1].shape[1] + 1))
        names += [target.name] * width
        labels += own
    order = np.hstack(orders)
    values = np.take_along_axis(predictions, order, axis=1)
    rows, places = np.nonzero(values > (-np.inf if threshold is None else threshold))

    def texts(name: str, each: Iterable[str | None]) -> Output:
        literals = np.array(list(map(quoted, each)), dtype=object)
        return text_output(name, "text", literals[order[rows, places]])

    return rows, [
        texts("class_name", names),
        texts("class_value", labels),
        Output("prob", "float8", lines_of("%r", values[rows, places])),
        Output("rank", "integer", lines_of("%d", np.concatenate(ranks)[places])),
    ]


def suffixed(name: str, suffix: str) -> str:
    return name.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def array_output(name: str, kind: str, number: str, values: np.ndarray) -> Output:
    template = "{" + ",".join([number] * values.shape[1]) + "}"
    return Output(name, kind, lines_of(template, values))


def lines_of(template: str, rows: np.ndarray) -> str:
    """Format a line for each row. One call for all is several times faster than one for each."""
    return "\n".join([template] * len(rows)) % tuple(rows.ravel().tolist())


def share_lines(around: Sequence[str], rows: np.ndarray) -> str:
    """Numbers from 0 to 1 to nine places, between the texts `around` them. Every line is as long
    as the next, so the digits are written as one array: five times faster than `lines_of`."""
    parts = [text.encode() for text in around]
    line = np.frombuffer(_ZERO.join(parts) + b"\n", np.uint8)
    starts = np.cumsum([len(part) + len(_ZERO) for part in parts[:-1]]) - len(_ZERO)
    text = np.tile(line, (len(rows), 1))
    left = np.rint(rows.clip(0, 1) * 1e9).astype(np.uint32)
    for place in (*range(len(_ZERO) - 1, 1, -1), 0):
        tens = left // 10
        text[:, starts + place] = ord("0") + left - 10 * tens
        left = tens
    return text.tobytes()[:-1].decode()


def text_output(name: str, kind: str, texts: Iterable[str]) -> Output:
    """Make a column of texts, which are `quoted` unless they need not be."""
    return Output(name, kind, "{" + ",".join(texts) + "}", lines=False)


def quoted(text: str | None) -> str:
    """Return a text as an element of an array literal."""
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
