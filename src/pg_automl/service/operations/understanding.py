"""Explaining a row, ranking a model's features, and setting a table against its training rows."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.errors import BadData, WrongState, WrongType
from pg_automl.common.layout import distinct_names
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.model import Model
from pg_automl.inference.understanding import shapley
from pg_automl.inference.understanding.background import Background
from pg_automl.inference.understanding.drift import Drift
from pg_automl.inference.understanding.features import FeatureMap
from pg_automl.inference.understanding.prediction_drift import prediction_drift
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.inference.understanding.shuffling import ranked
from pg_automl.protocol.understanding import (
    CompareRows,
    Contribution,
    Curve,
    DrawCurve,
    ExplainRow,
    ExplainStep,
    Explanation,
    FeatureDrift,
    Importances,
    ShuffleFeatures,
    StoredImportance,
)
from pg_automl.service import feature_importance, inference
from pg_automl.service.fitting.checks import check_metric
from pg_automl.service.operations import predicting, serving
from pg_automl.service.session import Session, handles

_TASK_SECONDS = 2.0
"""Shuffling is cut into tasks of about this length, so that segments share it."""


@handles(ExplainRow)
@torch.inference_mode()
def explain_row(session: Session, request: ExplainRow) -> Explanation | None:
    cached = serving.cached_model(session, request.row)
    if cached is None:
        return None
    pipeline = cached.pipeline
    profile = pipeline.model.profile_for("automl_explain")
    row = pipeline.reader.read([serving.record_of(request.row)])
    outputs = serving.finite(cached(row))
    output = request.output
    if output is None:
        output = serving.class_of(cached, request.row, outputs)
    features = FeatureMap(pipeline.encoder)
    count = shapley.background_size(len(features.names), cached.seconds)
    if request.background_rows:
        count = 1 << (request.background_rows - 1).bit_length()  # rounded up to a power of two

    def predict(inputs: RawInputs) -> Tensor:
        session.check()
        predictions: Tensor = pipeline(inputs)
        return predictions

    background = Background(pipeline.encoder, profile.typical, count)
    if count not in cached.corrections:
        cached.corrections[count] = background.corrections(predict)
    corrections = cached.corrections[count][:, output]
    game = shapley.Game(
        lambda inputs: predict(inputs)[:, output], features, row, background.rows, outputs[output]
    )
    contributions, baseline = game.solve()
    contributions -= corrections
    baseline += float(corrections.sum())
    if profile.mean_prediction:
        contributions = shapley.rebased(contributions, baseline, profile.mean_prediction[output])
        baseline = profile.mean_prediction[output]
    shares = serving.finite(contributions.tolist())
    return Explanation(dict(zip(features.names, shares, strict=True)), baseline, output)


@handles(ExplainStep)
def explain_step(session: Session, request: ExplainStep) -> list[Contribution]:
    opened = session.get(predicting.Opened)
    return opened.workflow.explain_step(opened, request)


@handles(StoredImportance)
def stored_importance(session: Session, request: StoredImportance) -> Importances:
    profile = _supervised(session).profile
    if not profile or not profile.findings.importance:
        if session.get(predicting.Opened).model.encoder.derived:
            raise WrongType(
                "of forecasts and detectors, only features known ahead have an importance",
                "automl_detect gives each row's cause.",
            )
        raise WrongState(
            "the fit did not measure this model's features",
            "Pass a source_table of rows with known targets.",
            "automl_fit does so for the winner of a search that has ended, "
            "where rows were held out and it would not take long.",
        )
    findings = profile.findings
    return Importances(findings.metric, findings.importance_rows, findings.importance)


@handles(ShuffleFeatures)
def shuffle_features(session: Session, request: ShuffleFeatures) -> Importances:
    model = _supervised(session)
    notices = predicting.shard(session, False)
    encoder = model.encoder
    repeats = request.repeats
    own = model.profile.findings.metric if model.profile else "loss"
    metric = request.metric or feature_importance.default_metric(encoder, own)
    check_metric(metric, encoder)
    most = min(request.max_rows, max(feature_importance.rows_that_fit(encoder), 2))
    sample = feature_importance.telling_rows(encoder, _rows_received(session), most)
    count = len(sample.records)
    if count < 2:
        raise BadData("shuffling needs at least two rows with a target")
    names = FeatureMap(encoder).names
    rows = feature_importance.store_rows(session, encoder, sample)
    seconds = model.seconds_per_row
    parts = min(math.ceil(seconds * count * repeats * len(names) / _TASK_SECONDS), len(names))
    blob = session.get(predicting.Opened).name
    tasks = [
        feature_importance.shuffling(blob, rows, metric, features.tolist(), repeats)
        for features in np.array_split(np.arange(len(names)), parts)
    ]
    losses = np.vstack(list(inference.each(session, tasks)))
    if np.isnan(losses).all():
        raise BadData(f"{metric} is undefined on these rows", "Pass more rows, or another metric.")
    return Importances(metric, count, ranked(names, losses), tuple(notices))


@handles(CompareRows)
def compare_rows(session: Session, request: CompareRows) -> list[FeatureDrift]:
    opened = session.get(predicting.Opened)
    model = opened.model
    profile = model.profile_for("automl_drift")
    predicting.shard(session, False)  # its warnings would only repeat the result
    if request.prediction and not profile.predictions:
        raise WrongState(
            "this model has not stored how its predictions were spread",
            "Leave out the option prediction, or fit the model again.",
            "Since release 0.3.0, automl_fit stores that for a model of classes or numbers.",
        )
    drift = Drift(model.encoder, profile.summaries)
    for records in _rows_received(session).blocks():
        drift.add(records)
    found = drift.by_feature(model.card.layout, request.significance, request.min_distance)
    if not request.prediction:
        return found
    name = distinct_names([*(row.feature for row in found), "prediction"])[-1]
    blocks = (block.predictions for block in opened.predictions(opened.spool))
    own = prediction_drift(
        name, model.encoder, profile.predictions, blocks, request.significance, request.min_distance
    )
    return [own, *found]


@handles(DrawCurve)
def draw_curve(session: Session, request: DrawCurve) -> Curve:
    opened = session.get(predicting.Opened)
    return opened.workflow.curve(opened, request)


def _supervised(session: Session) -> Model:
    model = session.get(predicting.Opened).model
    if model.encoder.embeds:
        raise WrongType("an embedding has no target, so its features have no importance")
    return model


def _rows_received(session: Session) -> ShardRows:
    manifest = session.workload.manifest
    if not manifest.shards:
        raise BadData("the source table has no rows")
    return ShardRows(session.store.folder, manifest, session.check)
