"""Predicting for one row, and exporting. Neither waits for a segment."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Notice
from pg_automl.data.features.records import Record
from pg_automl.inference import exporter, frozen
from pg_automl.inference.row_model import RowModel
from pg_automl.inference.understanding.drift import Scan
from pg_automl.inference.understanding.features import encoded_rows
from pg_automl.protocol.predicting import (
    CachedModel,
    CacheModel,
    CompleteModel,
    ExportOnnx,
    PredictRow,
    RowPrediction,
)
from pg_automl.service.session import Session, handles
from pg_automl.tasks.workflow import Workflow, open_workflow

_WORKFLOWS: weakref.WeakKeyDictionary[RowModel, Workflow] = weakref.WeakKeyDictionary()
"""Of the cached models. Each goes when the cache drops its model."""


@dataclass
class _Statement:
    """A backend is not told when a statement ends, so its rows are judged as they come."""

    start: float
    scans: dict[str, Scan] = field(default_factory=dict)
    """By the digest of their model."""
    said: set[Notice] = field(default_factory=set)


@handles(CacheModel)
def cache_model(session: Session, request: CacheModel) -> CachedModel:
    digest, model = session.service.models.put(request.blob)
    own = _workflow_of(model).row_signature(model.pipeline.model)
    return CachedModel(digest, own or model.signature)


@handles(PredictRow)
def predict_row(session: Session, request: PredictRow) -> RowPrediction | None:
    model = cached_model(session, request)
    if model is None:
        return None
    encoder = model.pipeline.encoder
    if encoder.derived:
        return _workflow_of(model).answer_row(model.pipeline.model, record_of(request), request)
    inputs = model.pipeline.reader.read([record_of(request)])
    outputs = finite(model(inputs))
    chosen = class_of(model, request, outputs) if model.signature.labels else None
    row = encoded_rows(encoder, inputs)
    bounds = None
    if request.level is not None:
        if encoder.schema.has_lifetimes:
            ends = model.curves.interval(np.array([outputs]), request.level)
        else:
            ends = model.bounds.about(np.array([outputs]), row, request.level)
        bounds = [end[0].tolist() for end in ends]
    scan = _scan(session, model, request)
    notices = scan.warnings_after(row) if scan else []
    risk = None
    if request.within is not None:
        risk = float(model.curves.risks(np.array([outputs]), request.within)[0])
        notices += _once(session, request, model.curves.warnings(request.within))
    return RowPrediction(outputs, notices, chosen, bounds, risk)


def _workflow_of(model: RowModel) -> Workflow:
    if model not in _WORKFLOWS:
        _WORKFLOWS[model] = open_workflow(model.pipeline.model)
    return _WORKFLOWS[model]


def _once(session: Session, request: PredictRow, notices: list[Notice]) -> list[Notice]:
    """Return those of `notices` that this statement has not had yet."""
    said = _statement(session, request).said
    new = [notice for notice in notices if notice not in said]
    said.update(new)
    return new


def _statement(session: Session, request: PredictRow) -> _Statement:
    statement = session.find(_Statement)
    if statement is None or statement.start != request.statement:
        statement = session.put(_Statement(request.statement))
    return statement


def _scan(session: Session, model: RowModel, request: PredictRow) -> Scan | None:
    """Return the scan of this statement by this model, if the model knows its training rows."""
    profile = model.pipeline.model.profile
    if profile is None:
        return None
    statement = _statement(session, request)
    if request.digest not in statement.scans:
        scan = Scan(model.pipeline.encoder, profile.summaries, profile.source_rows)
        statement.scans[request.digest] = scan
    return statement.scans[request.digest]


def cached_model(session: Session, request: PredictRow) -> RowModel | None:
    cache = session.service.models
    return cache.get(request.digest) if request.blob is None else cache.put(request.blob)[1]


def record_of(request: PredictRow) -> Record:
    arrays = zip(request.shapes.items(), request.arrays, strict=True)
    return request.values | {name: np.frombuffer(b).reshape(shape) for (name, shape), b in arrays}


def finite(outputs: list[float]) -> list[float]:
    if not all(map(math.isfinite, outputs)):
        raise BadData(
            "the prediction is not finite",
            "Some input lies far outside what the model was trained on.",
        )
    return outputs


def class_of(model: RowModel, request: PredictRow, outputs: list[float]) -> int:
    decision = model.pipeline.model.card.decision
    classes = model.signature.outputs
    decision = decision.overridden(classes, request.threshold, request.positive)
    return decision.choose_one(outputs)


@handles(CompleteModel)
def complete_model(session: Session, request: CompleteModel) -> bytes:
    return frozen.completed(request.blob, request.winner)


@handles(ExportOnnx)
def export_onnx(session: Session, request: ExportOnnx) -> bytes:
    model = session.store.path(session.store.write(request.blob))
    return exporter.export(model, session.check)
