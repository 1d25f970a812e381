"""What a student is to learn of a model's predictions, and its own in the model's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import softmax

from pg_automl.common.schema import Schema
from pg_automl.data.features.records import RawInputs
from pg_automl.data.targets.scaler import TargetScaler
from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.formula import LinearScore, ScoreFormula
from pg_automl.inference.pipeline import Pipeline
from pg_automl.inference.understanding.features import batch_rows, rows_of
from pg_automl.training.distilling.student import learn_student
from pg_automl.training.trees.objectives import Logistic, Multinomial, Objective, Squared

_LEAST_WEIGHT = 0.05
"""Of a row with a small value on a log scale, where the mean row counts 1."""


class TaughtRows(NamedTuple):
    numbers: np.ndarray
    """With `codes`: (columns, rows)."""
    codes: np.ndarray
    predictions: np.ndarray
    """(rows, outputs) of the one target."""

    @staticmethod
    def join(parts: Sequence[TaughtRows]) -> TaughtRows:
        numbers, codes, predictions = zip(*parts, strict=True)
        return TaughtRows(np.hstack(numbers), np.hstack(codes), np.vstack(predictions))


@torch.no_grad()
def teach(
    pipeline: Pipeline, answer: Answer, rows: RawInputs, check: Callable[[], object]
) -> TaughtRows:
    parts = []
    for index in torch.arange(len(rows.scalars)).split(batch_rows(rows)):
        check()
        parts.append(pipeline(rows_of(rows, index))[:, answer.span])
    numbers = pipeline.preprocessor.numbers(rows.scalars, rows.vectors)
    return TaughtRows(numbers.numpy().T, rows.categories.numpy().T, torch.cat(parts).numpy())


def distil(
    answer: Answer,
    rows: TaughtRows,
    schema: Schema,
    max_terms: int,
    check: Callable[[], object],
) -> ScoreFormula:
    """Return a student with a score for each class; or for one class's probability, with two."""
    objective = _objective(answer, rows.predictions)
    # Directions are those of the second of two classes.
    directions = [-each if answer.positive == 0 else each for each in schema.monotone]
    formula = learn_student(
        rows.numbers, rows.codes, schema.categories, directions, objective, max_terms, check
    )
    if isinstance(objective, Logistic):
        place = 1 if answer.positive == 0 and len(answer.target.labels) == 2 else 0
        formula.scores.insert(place, LinearScore())
        formula.forests.insert(place, [])
    return formula


def student_predictions(answer: Answer, student: ScoreFormula, rows: TaughtRows) -> np.ndarray:
    """Return them as the teacher's are. Classes that the student lacks share the rest as there."""
    scores = student.predict(rows.numbers, rows.codes).T
    if not answer.target.labels:
        values = TargetScaler(answer.target).prediction(torch.from_numpy(scores)).numpy()
        return values.clip(0) if answer.target.nonnegative else values
    chances = softmax(scores, 1)
    if chances.shape == rows.predictions.shape:
        return np.asarray(chances)
    found = rows.predictions.clip(np.finfo(float).tiny)
    found[:, answer.positive] = 0
    found *= chances[:, :1] / found.sum(1, keepdims=True)
    found[:, answer.positive] = chances[:, 1]
    return found


def _objective(answer: Answer, predictions: np.ndarray) -> Objective:
    weights = np.ones((1, len(predictions)), np.float32)
    if answer.is_label:
        return Multinomial(predictions.T.astype(np.float32), weights)
    if answer.positive is not None:
        return Logistic(predictions.T[[answer.positive]].astype(np.float32), weights)
    if answer.target.log:  # where the value is large, so is the error that a small slip makes
        sizes = np.abs(predictions.T)
        weights = (sizes / (sizes.mean() or 1)).clip(_LEAST_WEIGHT).astype(np.float32)
    scores = TargetScaler(answer.target).output(torch.from_numpy(predictions))
    return Squared(scores.numpy().T.astype(np.float32), weights)
