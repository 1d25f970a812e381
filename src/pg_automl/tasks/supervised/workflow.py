"""Fitting and applying a model of classes or numbers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, WrongType
from pg_automl.data.preparing import Preparer
from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.metrics import CLASS_METRICS, NUMBER_METRICS, PER_CLASS_METRICS
from pg_automl.inference.bounds import Bounds
from pg_automl.inference.formatting import Output
from pg_automl.inference.model import ModelCard
from pg_automl.inference.understanding.profile import Profile
from pg_automl.protocol.predicting import Predict
from pg_automl.protocol.understanding import Curve, DrawCurve
from pg_automl.scoring.curves import ranking_curve
from pg_automl.tasks.supervised import channels
from pg_automl.tasks.supervised.calibration import HeldOutPredictions
from pg_automl.tasks.supervised.outputs import prediction_outputs
from pg_automl.tasks.supervised.preparing import StreamPreparer, SupervisedPreparer, TimedPreparer
from pg_automl.tasks.tables import TableWorkflow, shard_rows
from pg_automl.tasks.workflow import Calibrated, FitInputs, HeldOutRows, OpenedModel, PredictedBlock


class SupervisedWorkflow(TableWorkflow):
    stream_preparer = StreamPreparer

    def prepare(self, inputs: FitInputs) -> Preparer:
        layout = inputs.spool.layout
        preparer = SupervisedPreparer
        if layout.time:
            is_stream = self.task.is_stream(layout, inputs.how)
            preparer = self.stream_preparer if is_stream else TimedPreparer
        how = replace(inputs.how, target_kind=self.task.target_kind)
        return preparer(
            inputs.spool, how, inputs.seed, inputs.segments, inputs.trained, inputs.backbones
        )

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        """Tune the threshold of a class, and score the model with it."""
        found = HeldOutPredictions(
            card.encoder, held_out.predictions, held_out.targets, held_out.weights
        )
        decision = found.decision(profile.findings)
        profile = replace(profile, findings=found.added_to(profile.findings, decision))
        return Calibrated(replace(card, decision=decision), profile, self.state)

    def wanted_rows(self, opened: OpenedModel, since: float | None) -> np.ndarray | None:
        encoder = opened.model.encoder
        if encoder.stream and not opened.spool.layout.time:
            raise WrongType("this call cannot use a model of a stream", "Use automl_predict.")
        if encoder.stream and opened.spool.rows:
            return channels.as_trained(opened.spool, encoder, since, opened.notices)
        return None

    def outputs(
        self, opened: OpenedModel, manifest: Manifest, request: Predict
    ) -> Callable[[PredictedBlock], list[Output]]:
        model = opened.model
        level = request.level
        if level is None:
            return lambda block: prediction_outputs(model, block.predictions, ())
        bounds = Bounds(model)
        rows = shard_rows(opened, manifest)

        def with_bounds(block: PredictedBlock) -> list[Output]:
            ends = bounds.about(block.predictions, rows.at(block.rows), level)
            return prediction_outputs(model, block.predictions, ends)

        return with_bounds

    def curve(self, opened: OpenedModel, request: DrawCurve) -> Curve:
        first, *others = opened.model.encoder.targets
        if others or first.kind != "class":
            return super().curve(opened, request)
        place = opened.model.card.decision.class_in_question(first.parts, request.positive)
        manifest = self.write_shards(opened, request.since)
        if not manifest.shards:
            raise BadData("the source table has no rows")
        opened.distribute(manifest)
        rows = shard_rows(opened, manifest)
        probabilities = []
        positive = []
        for block in opened.predictions(opened.spool):
            probabilities.append(block.predictions[:, place].copy())
            positive.append(rows.at(block.rows)["targets"][:, 0] == place)
        points = ranking_curve(np.concatenate(probabilities), np.concatenate(positive))
        return Curve(first.parts[place], points, tuple(opened.notices))

    def metrics(self, opened: OpenedModel) -> list[tuple[str, str | None]]:
        encoder = opened.model.encoder
        overall: tuple[str, ...] = (*NUMBER_METRICS, "wape", "bias")
        of_part = overall
        parts = [part for target in encoder.targets for part in target.parts]
        if encoder.classifies:
            overall = CLASS_METRICS
            of_part = PER_CLASS_METRICS
            parts = encoder.targets[0].parts
        each = [(name, part) for part in dict.fromkeys(parts) for name in of_part]
        return [*((name, None) for name in overall), *each]
