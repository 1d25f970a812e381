"""What a compiled function returns, and how its error compares with the model's."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch

from pg_automl.common.errors import BadData, InvalidParameter, NotSupported, shown, suggest
from pg_automl.common.signature import place_of_class
from pg_automl.data.encoder import Target
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.decision import Decision
from pg_automl.protocol.compiling import FunctionScores

_LEAST_CHANCE = 1e-15
"""As scikit-learn clips a probability, so that one row cannot make a loss infinite."""


@dataclass(frozen=True)
class Answer:
    """A target's number, the probability of one of its classes, or else its label."""

    target: Target
    place: int
    """Among the model's targets."""
    span: slice
    """Among its outputs."""
    positive: int | None
    decision: Decision

    @staticmethod
    def of(model: Model, name: str | None, positive: str | None) -> Answer:
        """Apply the caller's options `target` and `class`."""
        targets = model.encoder.targets
        names = [target.name for target in targets]
        if name is None and len(names) > 1:
            hint = f"Pass the option target: one of {', '.join(names)}."
            raise InvalidParameter("the model has several targets", hint)
        if name is not None and name not in names:
            raise InvalidParameter(f"the model has no target {shown(name)}", suggest(name, names))
        place = 0 if name is None else names.index(name)
        target = targets[place]
        if target.shape:
            message = f'the target "{target.name}" is an array, which cannot be compiled'
            raise NotSupported(message, "Use automl_predict.")
        if positive is not None and not target.labels:
            raise InvalidParameter(f'the option class does not suit the number "{target.name}"')
        wanted = 1 if len(target.labels) == 2 else None
        if positive is not None:
            wanted = place_of_class(positive, target.parts)
        start = sum(other.head.width for other in targets[:place])
        span = slice(start, start + target.head.width)
        return Answer(target, place, span, wanted, model.card.decision)

    @property
    def is_label(self) -> bool:
        return bool(self.target.labels) and self.positive is None

    @property
    def meaning(self) -> str:
        if self.positive is None:
            return f'the predicted "{self.target.name}"'
        return f'the probability that "{self.target.name}" is {self.target.parts[self.positive]}'

    @property
    def metric(self) -> str:
        """Accuracy would misjudge a label whose choice was tuned for another measure."""
        if not self.target.labels:
            return "rmse"
        is_tuned = self.decision.weights or self.decision.threshold is not None
        return "accuracy" if self.is_label and not is_tuned else "log_loss"

    def held_out_score(self, model: Model) -> float | None:
        """Return what the fit measured on rows that it did not learn from."""
        scores = model.profile.findings.scores if model.profile else {}
        is_alone = len(model.encoder.targets) == 1
        return scores.get(self.metric if is_alone else f"{self.metric}:{self.target.name}")

    def estimated(self, score: float, teacher: np.ndarray, student: np.ndarray) -> FunctionScores:
        """Add to a held-out `score` the error that the student has if the teacher is right.

        Both are predictions for made-up rows. Their classes are less plain than those of real rows,
        so what counts there is the ratio of the two errors.
        """
        if self.metric == "rmse":
            return self._scores(score, math.sqrt(score**2 + np.square(teacher - student).mean()))
        if self.metric == "accuracy":
            rows = np.arange(len(teacher))
            errors = [1 - teacher[rows, each.argmax(1)].mean() for each in (teacher, student)]
            added = _added(*errors)
            return FunctionScores(self.metric, score, score - added * (1 - score), added)
        added = _added(*(-(teacher * _log(each)).sum(1).mean() for each in (teacher, student)))
        return FunctionScores(self.metric, score, score * (1 + added), added)

    def measured(
        self, actual: np.ndarray, weights: np.ndarray, teacher: np.ndarray, student: np.ndarray
    ) -> FunctionScores:
        """Score both on rows whose targets are known. A class that the model lacks is -1."""
        known = actual >= 0 if self.metric == "log_loss" else ~np.isnan(actual)
        if not weights[known].sum() > 0:
            raise BadData(f'the test table has no row with a known "{self.target.name}"')
        model, compiled = (
            self._measure(actual[known], weights[known], each[known]) for each in (teacher, student)
        )
        return self._scores(model, compiled)

    def _measure(self, actual: np.ndarray, weights: np.ndarray, predicted: np.ndarray) -> float:
        if self.metric == "rmse":
            return math.sqrt(np.average(np.square(predicted[:, 0] - actual), weights=weights))
        if self.metric == "accuracy":
            chosen = self.decision.choose(torch.from_numpy(predicted)).numpy()
            return float(np.average(chosen == actual, weights=weights))
        chances = predicted[np.arange(len(actual)), actual.astype(int)]
        return float(np.average(-_log(chances), weights=weights))

    def _scores(self, model: float, compiled: float) -> FunctionScores:
        errors = (1 - model, 1 - compiled) if self.metric == "accuracy" else (model, compiled)
        return FunctionScores(self.metric, model, compiled, _added(*errors))


def _added(before: float, after: float) -> float:
    """Return the share by which an error has grown. From none at all, that is vast but finite."""
    return float((after - before) / (before or _LEAST_CHANCE))


def _log(chances: np.ndarray) -> np.ndarray:
    return np.log(chances.clip(_LEAST_CHANCE))
