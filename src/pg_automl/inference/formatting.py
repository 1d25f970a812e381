"""Predictions as one text for each column, which a backend inserts without touching a row."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from pg_automl.common.layout import Column, distinct_names
from pg_automl.data.encoder import Encoder, Target
from pg_automl.inference.model import Model
from pg_automl.models.family import Embedder
from pg_automl.protocol.predicting import OutputColumn

_ZERO = b"0.000000000"
_NAME_BYTES = 63
"""PostgreSQL would cut a longer name, suffix and all."""
_ROUNDING = 1e-4
"""A row just like the one that set a threshold must not pass it by a rounding."""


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
    texts = [str(ids.tolist())[1:-1]] if isinstance(ids, np.ndarray) else map(_quoted, ids)
    return _text_output(column.name, column.type, texts)._replace(whole=column.kind == "integer")


def prediction_outputs(
    model: Model, predictions: np.ndarray, bounds: Sequence[np.ndarray]
) -> list[Output]:
    """With `bounds`, the ends of each target's interval follow the targets."""
    outputs, ends, start, targets = [], [], 0, model.encoder.targets
    for target in targets:
        span = slice(start, start := start + target.head.width)
        if target.kind == "class":
            chosen = model.card.decision.choose(torch.from_numpy(predictions[:, span])).numpy()
            prefix = f"{target.name}_" * (len(targets) > 1)
            outputs += _class_outputs(target, predictions[:, span], chosen, prefix)
            continue
        outputs.append(_number_output(target, target.name, predictions[:, span]))
        for suffix, values in zip(("_lower", "_upper"), bounds, strict=False):
            ends.append(_number_output(target, _suffixed(target.name, suffix), values[:, span]))
    return outputs + ends


def time_output(column: Column, times: np.ndarray, digits: int | None = None) -> Output:
    """A date is in microseconds since 1970. NaN is NULL."""
    known = ~np.isnan(times)
    if column.kind == "time":
        moments = np.rint(np.where(known, times, 0)).astype(np.int64).astype("M8[us]")
        texts = np.datetime_as_string(moments, timezone="UTC").tolist()
    else:
        form = "%.0f" if column.kind == "integer" else f"%.{digits}g" if digits else "%r"
        texts = [form % time for time in times.tolist()]
    return _text_output(column.name, column.type, np.where(known, texts, "NULL").tolist())


def forecast_outputs(
    keys: list[Output], targets: Sequence[Column], steps: np.ndarray, *numbers: np.ndarray
) -> list[Output]:
    """`numbers` are the forecasts and the two ends of their bands, each (rows, targets)."""
    step = distinct_names([*(key.name for key in keys), *(t.name for t in targets), "step"])[-1]
    outputs = [*keys, Output(step, "integer", _repeat("%d", steps))]
    for at, target in enumerate(targets):
        for suffix, values in zip(("", "_lower", "_upper"), numbers, strict=True):
            texts = ("NULL" if math.isnan(x) else repr(x) for x in values[:, at].tolist())
            outputs.append(_text_output(_suffixed(target.name, suffix), "float8", texts))
    return outputs


def alarm_outputs(
    scores: np.ndarray, threshold: float, channels: Sequence[str], causes: np.ndarray
) -> list[Output]:
    names = np.array(list(map(_quoted, channels)), dtype=object)
    return [
        Output("score", "float8", _repeat("%.9g", scores)),
        Output("is_anomaly", "boolean", _repeat("%d", scores > threshold * (1 + _ROUNDING))),
        _text_output("cause", "text", names[causes]),
    ]


def embedding_outputs(model: Model, starts: np.ndarray, predictions: np.ndarray) -> list[Output]:
    network, signal = model.networks[0], model.encoder.signal
    assert isinstance(network, Embedder) and signal and signal.window_size
    error, code, clusters = np.split(predictions, [1, 1 + network.encoding], axis=1)
    starts = starts[:, None]
    outputs = [
        Output("window_start", "bigint", _repeat("%d", starts)),
        Output("window_end", "bigint", _repeat("%d", starts + signal.window_size)),
        _array_output("embedding", "real[]", "%.9g", code),
        Output("reconstruction_error", "float8", _repeat("%.9g", error)),
    ]
    if network.clusters:
        best = clusters.argmax(axis=1)[:, None]
        outputs.append(Output("cluster", "integer", _repeat("%d", best)))
        outputs.append(_array_output("cluster_probabilities", "real[]", "%.9f", clusters))
    return outputs


def ranked_outputs(
    encoder: Encoder, predictions: np.ndarray, top: int | None, threshold: float | None
) -> tuple[np.ndarray, list[Output]]:
    """A row for each class, by rank. Also returns the row of `predictions` of each."""
    names: list[str] = []
    labels: list[str | None] = []
    orders, ranks = [], []
    for target in encoder.targets:
        first, width = len(labels), target.head.width
        own = target.labels or tuple(map(str, range(width)))
        # NULLs after the first place are padding for classes that the data never had.
        real = np.array([first + i for i, label in enumerate(own) if label is not None or not i])
        orders.append(real[np.argsort(-predictions[:, real], axis=1, kind="stable")[:, :top]])
        ranks.append(np.arange(1, orders[-1].shape[1] + 1))
        names, labels = names + [target.name] * width, labels + list(own)
    order = np.hstack(orders)
    values = np.take_along_axis(predictions, order, axis=1)
    rows, places = np.nonzero(values > (-np.inf if threshold is None else threshold))

    def texts(name: str, each: Iterable[str | None]) -> Output:
        quoted = np.array(list(map(_quoted, each)), dtype=object)
        return _text_output(name, "text", quoted[order[rows, places]])

    return rows, [
        texts("class_name", names),
        texts("class_value", labels),
        Output("prob", "float8", _repeat("%r", values[rows, places])),
        Output("rank", "integer", _repeat("%d", np.concatenate(ranks)[places])),
    ]


def _suffixed(name: str, suffix: str) -> str:
    return name.encode()[: _NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix


def _number_output(target: Target, name: str, values: np.ndarray) -> Output:
    if target.shape:
        return _array_output(name, "float8[]", "%r", values)
    return Output(name, "float8", _repeat("%r", values))


def _class_outputs(
    target: Target, probabilities: np.ndarray, best: np.ndarray, prefix: str
) -> list[Output]:
    labels = np.array(list(map(_quoted, target.labels)), dtype=object)
    keys = [json.dumps(part, ensure_ascii=False) for part in target.parts]
    around = [*(f"{',' if at else '{'}{key}:" for at, key in enumerate(keys)), "}"]
    confidence = np.take_along_axis(probabilities, best[:, None], axis=1)
    return [
        _text_output(target.name, target.type, labels[best]),
        Output(f"{prefix}confidence", "float8", _shares(["", ""], confidence)),
        Output(f"{prefix}probabilities", "jsonb", _shares(around, probabilities)),
    ]


def _array_output(name: str, kind: str, number: str, values: np.ndarray) -> Output:
    template = "{" + ",".join([number] * values.shape[1]) + "}"
    return Output(name, kind, _repeat(template, values))


def _repeat(template: str, rows: np.ndarray) -> str:
    """One formatting call for all rows: several times faster than a call for each."""
    return "\n".join([template] * len(rows)) % tuple(rows.ravel().tolist())


def _shares(around: Sequence[str], rows: np.ndarray) -> str:
    """Numbers from 0 to 1 to nine places, between the texts `around` them. Every line is as long
    as the next, so the digits are written as one array: five times faster than `_repeat`."""
    parts = [text.encode() for text in around]
    line = np.frombuffer(_ZERO.join(parts) + b"\n", np.uint8)
    starts = np.cumsum([len(part) + len(_ZERO) for part in parts[:-1]]) - len(_ZERO)
    text, left = np.tile(line, (len(rows), 1)), np.rint(rows.clip(0, 1) * 1e9).astype(np.uint32)
    for place in (*range(len(_ZERO) - 1, 1, -1), 0):
        text[:, starts + place] = ord("0") + left - 10 * (left := left // 10)
    return text.tobytes()[:-1].decode()


def _text_output(name: str, kind: str, quoted: Iterable[str]) -> Output:
    return Output(name, kind, "{" + ",".join(quoted) + "}", lines=False)


def _quoted(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
