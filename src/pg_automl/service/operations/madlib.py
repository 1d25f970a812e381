"""What MADlib's calls need beyond a search: packing, given weights, and their forms of output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pg_automl.core import serial
from pg_automl.core.config import Architecture
from pg_automl.core.errors import BadData, InvalidParameter
from pg_automl.core.layout import Column
from pg_automl.core.limits import MAX_CLASSES, check_limit
from pg_automl.core.wire import Message
from pg_automl.data.buffers import buffers, common_shape
from pg_automl.data.columns import Arrays
from pg_automl.data.encoder import Encoder, Target
from pg_automl.data.features import tensor_input
from pg_automl.data.spool import Spool
from pg_automl.data.targets import given_target, task_of
from pg_automl.models.keras import signature
from pg_automl.service import formatting, passes
from pg_automl.service.logbook import Logbook
from pg_automl.service.operations import predicting
from pg_automl.service.operations.predicting import Opened, Predictions
from pg_automl.service.session import Session, operation
from pg_automl.training import blobs
from pg_automl.training.model import MemberCard, Model, ModelCard, pack_model
from pg_automl.training.starting import network_with, trained_encoder


@dataclass
class _Buffers:
    remaining: Iterator[tuple[int, list[bytes]]]


@operation
def survey(session: Session, request: Message) -> Message:
    """Of the rows received: their number, and each column's shape or classes."""
    spool = _with_rows(session)
    columns: list[dict[str, Any]] = []
    for column in (*spool.features.values(), *spool.targets):
        if isinstance(column, Arrays):
            columns.append({"shape": common_shape(spool, column), "labels": []})
            continue
        codes, labels = column.labels()
        check_limit(f'the number of classes in "{column.name}"', len(labels), MAX_CLASSES)
        columns.append({"shape": [], "labels": [None] * bool((codes < 0).any()) + labels})
    return Message({"rows": spool.rows, "columns": columns})


@operation
def pack(session: Session, request: Message) -> Message:
    arguments = (request[name] for name in ("labels", "divisor", "size", "seed"))
    session.put(_Buffers(buffers(session.get(Spool), *arguments)))
    return Message()


@operation
def next_buffer(session: Session, request: Message) -> Message:
    rows, columns = next(session.get(_Buffers).remaining, (0, []))
    return Message({"rows": rows}, columns)


@operation
def custom_functions(session: Session, request: Message) -> Message:
    """The backend vouches that only superusers can have written these."""
    session.store.functions = dict(request["sources"])
    return Message()


@operation
def keep_logs(session: Session, request: Message) -> Message:
    """The backend vouches that a superuser chose this fit's callbacks."""
    session.put(Logbook())
    return Message()


@operation
def starting_weights(session: Session, request: Message) -> Message:
    """Turn the given weights into a blob that a job can start from."""
    architecture, blob = (
        serial.load(Architecture, request["architecture"]),
        bytes(request.buffers[0]),
    )
    encoder = session.workload.manifest.encoder
    if request["warm"] and (before := trained_encoder(blob)):
        _require_same_meaning(before, encoder)
    weights = network_with(architecture, encoder.schema, blob).state_dict()
    return Message({"name": session.store.write(blobs.pack({"weights": weights}))})


@operation
def open_keras_model(session: Session, request: Message) -> Message:
    """As `open_model`, for a Keras model that was trained elsewhere and the rows received."""
    architecture, blob = (
        serial.load(Architecture, request["architecture"]),
        bytes(request.buffers[0]),
    )
    if (before := trained_encoder(blob)) and not before.tensors:
        raise InvalidParameter(
            "these weights were trained on rows that pg_automl had scaled",
            "Predict from their model table, which keeps the scaling.",
        )
    spool = _with_rows(session)
    inputs = tuple(
        tensor_input(name, common_shape(spool, column), request["divisor"])
        for name, column in spool.features.items()
    )
    widths = signature(architecture.params, [item.shape for item in inputs]).outputs
    targets = _own_targets(widths, request["outputs"], request["class_values"])
    encoder = Encoder(task_of(targets), inputs, targets, tensors=True)
    weights = network_with(architecture, encoder.schema, blob).state_dict()
    blob = pack_model(ModelCard(encoder, spool.layout, (MemberCard(architecture),)), [weights])
    session.put(Opened(Model.load(blob), session.store.write(blob)))
    return Message()


@operation
def measure(session: Session, request: Message) -> Message:
    """The open model's loss and the `wanted` metrics on the rows received."""
    opened, wanted = session.get(Opened), request["wanted"]
    _with_rows(session)
    predicting.shard(session, request["use_gpus"])
    found = opened.model.scorer(wanted).measures(
        passes.score(session, opened.name, 0, wanted, True)
    )
    if not math.isfinite(found["loss"]):
        raise BadData("the model's loss on these rows is not finite")
    return Message({"loss": found["loss"], "metrics": [found.get(name) for name in wanted]})


@operation
def predict_ranks(session: Session, request: Message) -> Message:
    """As `predict`, with a row for each class that is among the `top` and above `threshold`."""
    opened, spool = session.get(Opened), session.get(Spool)
    encoder, id_column = opened.model.encoder, spool.layout.id
    assert id_column
    predicting.shard(session, request["use_gpus"])

    def outputs(block: np.ndarray) -> tuple[int, list[formatting.Output]]:
        rows, columns = formatting.ranked_outputs(
            encoder, block[:, 2:], request["top"], request["threshold"]
        )
        ids = predicting.ids_of(spool, block[rows, 0].astype(np.int64))
        columns = columns if request["ranks"] else columns[:-1]
        return len(rows), [formatting.id_output(id_column, ids), *columns]

    chunks = map(outputs, predicting.predicted_blocks(session, opened, spool))
    session.put(Predictions(chunk for chunk in chunks if chunk[0]))
    _, empty = outputs(np.empty((0, 2 + encoder.schema.outputs)))
    return Message({"columns": [output.description for output in empty]})


def _with_rows(session: Session) -> Spool:
    spool = session.get(Spool)
    if not spool.rows:
        raise BadData("the source table has no rows")
    return spool


def _require_same_meaning(before: Encoder, now: Encoder) -> None:
    """Weights of the right shape would load, and silently stand for other columns or classes."""

    def meaning(encoder: Encoder) -> tuple[object, ...]:
        categories = [item.categories for item in encoder.inputs]
        return encoder.tensors, categories, [target.labels for target in encoder.targets]

    if meaning(before) != meaning(now):
        raise InvalidParameter(
            "warm_start needs data with the features, categories and classes of the earlier fit",
            "To transfer the weights to other data, give them to load_model.",
        )


def _own_targets(
    widths: tuple[int, ...], count: int, class_values: list[list[str | None]] | None
) -> tuple[Target, ...]:
    if count != len(widths):
        raise InvalidParameter(
            f"dependent_count is {count}, and the model has {len(widths)} outputs"
        )
    if class_values is not None and len(class_values) != count:
        raise InvalidParameter(f"class_values has {len(class_values)} rows for {count} outputs")
    targets = []
    for index, width in enumerate(widths):
        labels = list(class_values[index]) if class_values else []
        while len(labels) > width and labels[-1] is None:  # an SQL array's rows are equally long
            labels.pop()
        if labels and len(labels) != width and (len(labels), width) != (2, 1):
            raise InvalidParameter(
                f"class_values has {len(labels)} values for an output of width {width}"
            )
        name = "dependent_var" if count == 1 else f"dependent_var_{index}"
        targets.append(given_target(Column(name, "text", "text", (width,), tuple(labels))))
    return tuple(targets)
