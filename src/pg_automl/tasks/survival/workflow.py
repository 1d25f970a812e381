"""Fitting and applying a model of lifetimes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import counted
from pg_automl.common.layout import Notice
from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.metrics import LIFETIME_METRICS
from pg_automl.inference.formatting import Output, lines_of, suffixed
from pg_automl.inference.lifetimes import SurvivalCurves
from pg_automl.inference.model import ModelCard
from pg_automl.inference.understanding.profile import Profile
from pg_automl.protocol.predicting import Evaluate, Predict
from pg_automl.tasks.supervised.workflow import SupervisedWorkflow
from pg_automl.tasks.survival import calibration
from pg_automl.tasks.survival.preparing import FleetPreparer
from pg_automl.tasks.workflow import (
    Calibrated,
    HeldOutRows,
    OpenedModel,
    OutputTable,
    PredictedBlock,
)


class SurvivalWorkflow(SupervisedWorkflow):
    stream_preparer = FleetPreparer
    _extrapolated = 0
    """The rows so far whose median is later than any training row was followed."""

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        encoder, held_out = calibration.widened(card.encoder, held_out)
        findings = calibration.with_scores(profile.findings, encoder, held_out)
        return Calibrated(
            replace(card, encoder=encoder), replace(profile, findings=findings), self.state
        )

    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        table = super().predict(opened, request)
        curves = SurvivalCurves(opened.model.encoder)

        def chunks() -> Iterator[tuple[int, list[Output]]]:
            yield from table.chunks
            if self._extrapolated:
                text = (
                    f"the median of {counted(self._extrapolated, 'row')} is later than "
                    f"{curves.followed:.6g}, where the training rows end, so it is extrapolated"
                )
                opened.notices.append(Notice(f"{text}; within gives the risk by an earlier time"))

        if request.within is not None:
            opened.notices += curves.warnings(request.within)
        return table._replace(chunks=chunks())

    def outputs(
        self, opened: OpenedModel, manifest: Manifest, request: Predict
    ) -> Callable[[PredictedBlock], list[Output]]:
        name = opened.model.encoder.targets[0].name
        curves = SurvivalCurves(opened.model.encoder)

        def columns(block: PredictedBlock) -> list[Output]:
            medians = block.predictions[:, 0]
            self._extrapolated += int((medians > curves.followed).sum())
            named: list[tuple[str, np.ndarray]] = [(name, medians)]
            if request.level is not None:
                lower, upper = curves.interval(block.predictions, request.level)
                named += [(suffixed(name, "_lower"), lower), (suffixed(name, "_upper"), upper)]
            if request.within is not None:
                named.append(("risk", curves.risks(block.predictions, request.within)))
            return [Output(label, "float8", lines_of("%r", values)) for label, values in named]

        return columns

    def metrics(self, opened: OpenedModel) -> list[tuple[str, str | None]]:
        return [(name, None) for name in LIFETIME_METRICS]

    def ranking_metrics(self, request: Evaluate, values: int) -> list[str]:
        return ["concordance", "brier" if request.within is None else f"brier:{request.within!r}"]
