"""Predictions as PostgreSQL array literals, which a backend inserts without touching a row."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pg_automl.core.layout import Column
from pg_automl.data.encoder import Encoder, Target
from pg_automl.models.family import Embedder
from pg_automl.training.model import Model


class Output(NamedTuple):
    name: str
    transport: str
    """The type of the literal's elements."""
    type: str
    """The column's type, to which each is cast."""
    literal: str


def id_output(column: Column, ids: np.ndarray | list[str | None]) -> Output:
    whole = isinstance(ids, np.ndarray)
    literal = _repeat("%d", np.asarray(ids)[:, None]) if whole else _join(map(_quoted, ids))
    return Output(
        column.name, "bigint" if column.kind == "integer" else "text", column.type, literal
    )


def prediction_outputs(encoder: Encoder, predictions: np.ndarray) -> list[Output]:
    outputs, start = [], 0
    for target in encoder.targets:
        values = predictions[:, start : (start := start + target.head.width)]
        if target.kind == "class":
            outputs += _class_outputs(
                target, values, f"{target.name}_" * (len(encoder.targets) > 1)
            )
        elif target.shape:
            outputs.append(_array_output(target.name, "float8[]", "%r", values))
        else:
            outputs.append(Output(target.name, "float8", "float8", _repeat("%r", values)))
    return outputs


def embedding_outputs(model: Model, starts: np.ndarray, predictions: np.ndarray) -> list[Output]:
    network, signal = model.networks[0], model.encoder.signal
    assert isinstance(network, Embedder) and signal and signal.window_size
    error, code, clusters = np.split(predictions, [1, 1 + network.encoding], axis=1)
    starts = starts[:, None]
    outputs = [
        Output("window_start", "bigint", "bigint", _repeat("%d", starts)),
        Output("window_end", "bigint", "bigint", _repeat("%d", starts + signal.window_size)),
        _array_output("embedding", "real[]", "%.9g", code),
        Output("reconstruction_error", "float8", "float8", _repeat("%.9g", error)),
    ]
    if network.clusters:
        best = clusters.argmax(axis=1)[:, None]
        outputs.append(Output("cluster", "integer", "integer", _repeat("%d", best)))
        outputs.append(_array_output("cluster_probabilities", "real[]", "%.9f", clusters))
    return outputs


def ranked_outputs(
    encoder: Encoder, predictions: np.ndarray, top: int | None, threshold: float | None
) -> tuple[np.ndarray, list[Output]]:
    """MADlib's form, a row for each class. Also returns the row of `predictions` of each."""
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

    def texts(each: Iterable[str | None]) -> str:
        return _join(np.array(list(map(_quoted, each)), dtype=object)[order[rows, places]])

    return rows, [
        Output("class_name", "text", "text", texts(names)),
        Output("class_value", "text", "text", texts(labels)),
        Output("prob", "float8", "float8", _repeat("%r", values[rows, places])),
        Output("rank", "integer", "integer", _repeat("%d", np.concatenate(ranks)[places])),
    ]


def _class_outputs(target: Target, probabilities: np.ndarray, prefix: str) -> list[Output]:
    labels = np.array(list(map(_quoted, target.labels)), dtype=object)
    best = probabilities.argmax(axis=1)
    keys = [json.dumps(part, ensure_ascii=False).replace("%", "%%") for part in target.parts]
    template = _quoted("{" + ",".join(f"{key}:%.9f" for key in keys) + "}")
    confidence = np.take_along_axis(probabilities, best[:, None], axis=1)
    return [
        Output(target.name, "text", target.type, _join(labels[best])),
        Output(f"{prefix}confidence", "float8", "float8", _repeat("%.9f", confidence)),
        Output(f"{prefix}probabilities", "jsonb", "jsonb", _repeat(template, probabilities)),
    ]


def _array_output(name: str, kind: str, number: str, values: np.ndarray) -> Output:
    template = '"{' + ",".join([number] * values.shape[1]) + '}"'
    return Output(name, "text", kind, _repeat(template, values))


def _repeat(template: str, rows: np.ndarray) -> str:
    """One formatting call for all rows: several times faster than a call for each."""
    return _join([template] * len(rows)) % tuple(rows.ravel().tolist())


def _join(elements: Iterable[str]) -> str:
    return "{" + ",".join(elements) + "}"


def _quoted(text: str | None) -> str:
    return "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
