"""Predicting a sample of rows on the segments: as it is, and with each feature shuffled."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.encoder import Encoder
from pg_automl.data.features.records import RawInputs
from pg_automl.hyperparameters.metrics import direction, is_row_function
from pg_automl.inference.model import Model
from pg_automl.inference.pipeline import Pipeline
from pg_automl.inference.understanding.features import FeatureMap, batch_rows, rows_of
from pg_automl.inference.understanding.samples import SampledRows, ShardRows
from pg_automl.inference.understanding.shuffling import losses_when_shuffled
from pg_automl.models import blobs
from pg_automl.service.cluster.proxy import DaskTask
from pg_automl.service.cluster.segment import Context
from pg_automl.service.session import Session

_SAMPLE_VALUES = 20_000_000
"""A sample is held in memory whole, and this is 160 MB."""
_FEWEST_ROWS = 10
"""A smaller sample says too little of a table to be worth its memory."""
_CANDIDATES_PER_ROW = 20
"""A class of one row in forty can then fill half of a sample."""


def default_metric(encoder: Encoder, objective: str = "loss") -> str:
    """Return the objective, or a standard metric in place of the loss or a row function.

    A loss is in units that mean little, and a custom metric cannot run everywhere.
    """
    if objective != "loss" and not is_row_function(objective):
        return objective
    if encoder.schema.has_lifetimes:
        return "concordance"
    return "log_loss" if encoder.classifies else "rmse"


def rows_that_fit(encoder: Encoder) -> int:
    return _SAMPLE_VALUES // max(encoder.schema.row_values, 1)


def sample_fits(encoder: Encoder) -> bool:
    return rows_that_fit(encoder) >= _FEWEST_ROWS


def telling_rows(encoder: Encoder, rows: ShardRows, most: int) -> SampledRows:
    """Draw a sample in which each class has as many rows as can be, weighted back to its share.

    A random one would rank the columns by the few rows that it has of a rare class.
    """
    if not encoder.targets or encoder.targets[0].kind != "class":
        return rows.sample(most)
    drawn = rows.sample(max(min(_CANDIDATES_PER_ROW * most, rows_that_fit(encoder)), most))
    records = drawn.records
    _, classes, sizes = np.unique(records["targets"][:, 0], return_inverse=True, return_counts=True)
    if len(records) <= most or len(sizes) > most:
        return rows.sample(most)
    order = np.lexsort((np.random.default_rng(0).random(len(records)), classes))
    turns = np.arange(len(records)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    kept = np.sort(order[np.argsort(turns, kind="stable")[:most]])
    chosen = records[kept]
    chosen["weight"] *= (sizes / np.bincount(classes[kept]))[classes[kept]]
    return SampledRows(chosen, [drawn.signals[at] for at in kept] if drawn.signals else [])


def store_rows(session: Session, encoder: Encoder, sample: SampledRows) -> str:
    inputs = [part for part in sample.inputs(encoder) if part is not None]
    known = {name: torch.from_numpy(sample.records[name].copy()) for name in ("targets", "weight")}
    return session.store.write(blobs.pack({"inputs": inputs, **known}))


def shuffling(
    model: str, rows: str, metric: str, features: Sequence[int], repeats: int
) -> DaskTask:
    """Return a task whose result is (features, repeats): how much worse `metric` is."""
    return DaskTask(_shuffle, (model, rows, metric, list(features), repeats), [model, rows])


def predicting(model: str, rows: str) -> DaskTask:
    """Return a task whose result is (rows, outputs) of predictions."""
    return DaskTask(_predict, (model, rows), [model, rows])


@torch.no_grad()
def _predict(context: Context, name: str, rows: str) -> np.ndarray:
    folder = context.dataset.folder
    pipeline = Pipeline(Model.load((folder / name).read_bytes()))
    inputs = RawInputs(*blobs.unpack("sample", (folder / rows).read_bytes())["inputs"])
    parts = []
    for index in torch.arange(len(inputs.scalars)).split(batch_rows(inputs)):
        context.check()
        parts.append(pipeline(rows_of(inputs, index)))
    return torch.cat(parts).numpy()


@torch.no_grad()
def _shuffle(
    context: Context, name: str, rows: str, metric: str, features: list[int], repeats: int
) -> np.ndarray:
    folder = context.dataset.folder
    model = Model.load((folder / name).read_bytes())
    stored = blobs.unpack("sample", (folder / rows).read_bytes())
    pipeline = Pipeline(model)
    scorer = model.scorer([metric])
    targets = pipeline.preprocessor.targets(stored["targets"])

    def predict(inputs: RawInputs) -> Tensor:
        context.check()
        predictions: Tensor = pipeline(inputs)
        return predictions

    def badness(predictions: Tensor) -> float:
        guesses = model.card.decision.guesses(predictions)
        sums = scorer.tally(predictions, targets, stored["weight"], guesses)
        return direction(metric) * scorer.measures(sums).get(metric, math.nan)

    inputs = RawInputs(*stored["inputs"])
    return losses_when_shuffled(
        predict, badness, FeatureMap(model.encoder), inputs, features, repeats
    )
