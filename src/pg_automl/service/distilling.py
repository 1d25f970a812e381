"""Distilling on the segments: all of them label made-up rows, and then one trains the student."""

from __future__ import annotations

import math

import numpy as np
import torch

from pg_automl.common.errors import BadData
from pg_automl.common.limits import check_limit
from pg_automl.common.schema import Schema
from pg_automl.data.features.records import RawInputs
from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.formula import ScoreFormula
from pg_automl.inference.compiling.inputs import INSTEAD
from pg_automl.inference.model import Model
from pg_automl.inference.pipeline import Pipeline
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.models import blobs
from pg_automl.service import feature_importance, inference
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.segment import Context
from pg_automl.service.session import Session
from pg_automl.training.distilling import mixtures, teaching
from pg_automl.training.distilling.teaching import TaughtRows

_TASK_ROWS = 5_000
"""Even a large ensemble labels so many in a few seconds."""
_MOST_TASKS = 16
"""A student of a few thousand terms gains little from more rows."""
_FEWEST_TASKS = 3
_MOST_SECONDS = 30.0
"""For labelling, as the teacher's cost counts them."""
_MOST_CELLS = 12_000_000
"""Rows x columns. A segment holds them several times over."""
_CATEGORY_COLUMNS = 6
"""About as many as the trees get for each categorical column."""
_MOST_OUTPUTS = 100
"""As many as boosted trees take."""
_FEWEST_ROWS = 500
"""A student of fewer rows would know a part of what the model knows, and seem to know it all."""


def teach_mixtures(
    session: Session, model: Model, blob: str, answer: Answer
) -> tuple[str, TaughtRows]:
    """Return the name of rows for a student of the model in `blob`, and more to judge it by."""
    schema = model.encoder.schema
    check_limit(
        "the number of outputs of a model to distil", schema.outputs, _MOST_OUTPUTS, INSTEAD
    )
    width = schema.numbers + _CATEGORY_COLUMNS * len(schema.categories) + schema.outputs
    affordable = min(_MOST_SECONDS / model.seconds_per_row, _MOST_CELLS / width)
    count = min(max(math.floor(affordable / _TASK_ROWS), _FEWEST_TASKS), _MOST_TASKS)
    source = ShardRows(session.store.folder, session.workload.manifest, session.check)
    _require_enough(source.count(), model)
    rows = feature_importance.store_rows(session, model.encoder, source.sample(count * _TASK_ROWS))
    tasks = [
        DaskTask(_teach_mixtures, (blob, rows, answer, seed), [blob, rows])
        for seed in range(count + 1)
    ]
    unseen, *parts = inference.each(session, tasks)
    arrays = [torch.from_numpy(array) for array in TaughtRows.join(parts)]
    return session.store.write(blobs.pack({"rows": arrays})), unseen


def learn(
    session: Session, model: Model, answer: Answer, taught: str, max_terms: int
) -> ScoreFormula:
    student: ScoreFormula = inference.once(
        session, DaskTask(_learn, (taught, answer, model.encoder.schema, max_terms), [taught])
    )
    return student


def teach(session: Session, blob: str, answer: Answer, rows: str) -> TaughtRows:
    """Predict some stored rows as they are."""
    taught: TaughtRows = inference.once(
        session, DaskTask(_teach, (blob, rows, answer), [blob, rows])
    )
    return taught


def _require_enough(rows: int, model: Model) -> None:
    least = min(max(model.encoder.rows // 2, 1), _FEWEST_ROWS)
    if rows < least:
        raise BadData(
            f"distilling this model takes {least:,} rows, and the source has {rows:,}",
            "Give the table that it was trained on, or one like it. It needs no target.",
        )


def _teach(context: Context, blob: str, rows: str, answer: Answer) -> TaughtRows:
    return teaching.teach(_pipeline(context, blob), answer, _rows(context, rows), context.check)


def _teach_mixtures(
    context: Context, blob: str, rows: str, answer: Answer, seed: int
) -> TaughtRows:
    """The first seed's rows judge the student, so they have no more odd values than the source."""
    pipeline = _pipeline(context, blob)
    random = torch.Generator().manual_seed(seed)
    mixed = mixtures.mixed_rows(pipeline, _rows(context, rows), _TASK_ROWS, random)
    if seed:
        mixed = mixtures.with_odd_values(pipeline, mixed, random)
    return teaching.teach(pipeline, answer, mixed, context.check)


def _learn(
    context: Context, name: str, answer: Answer, schema: Schema, max_terms: int
) -> ScoreFormula:
    stored = blobs.unpack("sample", (context.dataset.folder / name).read_bytes())
    rows = TaughtRows(*map(np.asarray, stored["rows"]))
    return teaching.distil(answer, rows, schema, max_terms, context.check)


def _pipeline(context: Context, blob: str) -> Pipeline:
    return Pipeline(context.model(blob))


def _rows(context: Context, name: str) -> RawInputs:
    stored = blobs.unpack("sample", (context.dataset.folder / name).read_bytes())
    return RawInputs(*stored["inputs"])
