"""What a model's held-out predictions say of it: its threshold and its scores."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pg_automl.common.findings import CalibrationBin, Findings
from pg_automl.data.encoder import Encoder
from pg_automl.data.targets.scaler import TargetScaler
from pg_automl.hyperparameters.metrics import CLASS_METRICS, NUMBER_METRICS
from pg_automl.inference.understanding.decision import Decision, tuned
from pg_automl.models.family import Network
from pg_automl.scoring.curves import POINTS, ranking_curve
from pg_automl.scoring.metrics import Scorer, Sums
from pg_automl.scoring.postprocessor import Postprocessor

_MOST_BINS = 10
"""A calibration plot of deciles is the usual one."""
_BIN_ROWS = 20
"""A bin of fewer rows is mostly noise, and would tell too much of each."""


class HeldOutPredictions:
    def __init__(
        self, encoder: Encoder, predictions: Tensor, targets: Tensor, weights: Tensor
    ) -> None:
        """`targets` are a `Batch`'s."""
        self._encoder = encoder
        self._predictions = predictions
        self._targets = targets.double()
        self._weights = weights
        # With the usual loss: a custom one runs only on segments.
        self._postprocessor = Postprocessor(encoder, Network(), None)

    def decision(self, findings: Findings) -> Decision:
        first, *others = self._encoder.targets
        if first.kind != "class" or others:
            return Decision()
        scorer = self._scorer([findings.metric])

        def score(decision: Decision) -> float:
            sums = self._tally(scorer, self._predictions, decision)
            return scorer.measures(sums).get(findings.metric, math.nan)

        return tuned(findings.metric, first.parts, findings.constant, score)

    def added_to(self, findings: Findings, decision: Decision) -> Findings:
        classifies = self._encoder.classifies
        names = [findings.metric, *((*CLASS_METRICS, "log_loss") if classifies else NUMBER_METRICS)]
        if len(self._encoder.targets) > 1:  # a function that is compiled for one is judged by it
            names += [f"rmse:{t.name}" for t in self._encoder.targets if t.kind == "number"]
        scorer = self._scorer(names)
        rows = len(self._targets)
        constant = torch.tensor(findings.constant, dtype=torch.float64).expand(rows, -1)
        own = self._tally(scorer, self._predictions, decision)
        scores, baseline = (
            {name: found[name] for name in names if name in found}
            for found in map(scorer.measures, (own, self._tally(scorer, constant, Decision())))
        )
        findings = replace(findings, rows=rows, scores=scores, baseline=baseline)
        if self._encoder.targets[0].kind == "class" and len(findings.constant) == 2:
            findings = self._with_curve(findings)
        bins = self._calibration(findings.sought)
        return replace(findings, confusion=scorer.confusion(own), calibration=bins)

    def _with_curve(self, findings: Findings) -> Findings:
        classes = self._encoder.targets[0].parts
        named = findings.metric.partition(":")[2]
        rarer = int(findings.constant[1] <= findings.constant[0])
        sought = classes.index(named) if named in classes else rarer
        points = min(len(self._targets) // _BIN_ROWS, POINTS)
        probabilities = self._predictions[:, sought].numpy()
        curve = ranking_curve(probabilities, self._targets[:, 0].numpy() == sought, points)
        return replace(findings, curve=curve, sought=sought)

    def _calibration(self, sought: int | None) -> tuple[CalibrationBin, ...]:
        first = self._encoder.targets[0]
        if first.kind == "array":
            return ()
        own = self._predictions[:, : first.head.width].numpy()
        if first.kind == "class":
            places = own.argmax(1) if sought is None else np.full(len(own), sought)
            predicted = own[np.arange(len(own)), places]
            actual = (self._targets[:, 0].numpy() == places).astype(float)
        else:
            predicted = own[:, 0]
            actual = self._actual()[:, 0]
        known = np.flatnonzero(np.isfinite(actual - predicted))
        order = known[np.argsort(predicted[known], kind="stable")]
        count = min(len(order) // _BIN_ROWS, _MOST_BINS)
        bins = []
        for rows in np.array_split(order, count) if count else ():
            one = CalibrationBin(
                len(rows), float(predicted[rows].mean()), float(actual[rows].mean())
            )
            if not first.labels:
                low, high = np.quantile(actual[rows] - predicted[rows], [0.1, 0.9]).tolist()
                one = replace(one, low=low, high=high)
            bins.append(one)
        return tuple(bins)

    def _actual(self) -> np.ndarray:
        """Return the targets that are numbers, in their own units."""
        targets = self._encoder.targets
        parts = self._targets.split([target.head.target_columns for target in targets], 1)
        pairs = zip(targets, parts, strict=True)
        return np.hstack([TargetScaler(t).undo(part) for t, part in pairs if t.kind != "class"])

    def _scorer(self, wanted: list[str]) -> Scorer:
        weights = [1.0] * len(self._encoder.targets)
        return Scorer(self._encoder, self._postprocessor, weights, wanted)

    def _tally(self, scorer: Scorer, predictions: Tensor, decision: Decision) -> Sums:
        return scorer.tally(
            predictions, self._targets, self._weights, decision.guesses(predictions)
        )
