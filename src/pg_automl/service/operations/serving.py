"""Predicting for one row, and exporting. Neither waits for a segment."""

from __future__ import annotations

import math

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.protocol.predicting import (
    CachedModel,
    CacheModel,
    ExportOnnx,
    PredictRow,
)
from pg_automl.service.session import Session, handles
from pg_automl.serving import exporter


@handles(CacheModel)
def cache_model(session: Session, request: CacheModel) -> CachedModel:
    digest, model = session.service.models.put(request.blob)
    return CachedModel(digest, model.signature)


@handles(PredictRow)
def predict_row(session: Session, request: PredictRow) -> list[float] | None:
    cache = session.service.models
    model = cache.get(request.digest) if request.blob is None else cache.put(request.blob)[1]
    if model is None:
        return None
    buffers = iter(request.arrays)
    row = {
        name: np.frombuffer(next(buffers)).reshape(value) if isinstance(value, list) else value
        for name, value in request.values.items()
    }
    outputs = model(row)
    if not all(map(math.isfinite, outputs)):
        raise BadData(
            "the prediction is not finite",
            "Some input lies far outside what the model was trained on.",
        )
    return outputs


@handles(ExportOnnx)
def export_onnx(session: Session, request: ExportOnnx) -> bytes:
    model = session.store.path(session.store.write(request.blob))
    return exporter.export(model, session.check)
