"""Predicting for one row, and exporting. Neither waits for a segment."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.core import serial
from pg_automl.core.errors import BadData
from pg_automl.core.wire import Message
from pg_automl.service import exporter
from pg_automl.service.session import Session, operation


@operation
def cache_model(session: Session, request: Message) -> Message:
    digest, model = session.service.models.put(request.buffers[0])
    return Message({"digest": digest, "signature": serial.dump(model.signature)})


@operation
def predict_row(session: Session, request: Message) -> Message:
    """Each shape among `values` has a buffer. With no digest, the last buffer is the model."""
    cache, digest = session.service.models, request["model"]
    model = cache.get(digest) if digest else cache.put(request.buffers[-1])[1]
    if model is None:
        return Message({"outputs": None})
    buffers = iter(request.buffers)
    row = {
        name: np.frombuffer(next(buffers)).reshape(value) if isinstance(value, list) else value
        for name, value in request["values"].items()
    }
    outputs = model(row)
    if not all(map(math.isfinite, outputs)):
        raise BadData(
            "the prediction is not finite",
            "Some input lies far outside what the model was trained on.",
        )
    return Message({"outputs": outputs})


@operation
def export_onnx(session: Session, request: Message) -> Message:
    model = session.store.path(session.store.write(bytes(request.buffers[0])))
    return Message({}, [exporter.export(model, session.check)])
