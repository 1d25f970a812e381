"""Fitting a detector, and scoring rows with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import WrongState, counted
from pg_automl.common.layout import Notice
from pg_automl.data.preparing import Preparer
from pg_automl.inference.formatting import Output, lines_of, quoted, text_output
from pg_automl.inference.model import Model, ModelCard
from pg_automl.inference.understanding.profile import Profile
from pg_automl.models.detectors import build_detector
from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.states import require_stored
from pg_automl.protocol.predicting import Predict
from pg_automl.tasks.anomaly.alarms import DEFAULT_LEVEL, Alarms
from pg_automl.tasks.anomaly.normal import Normal
from pg_automl.tasks.anomaly.preparing import AnomalyPreparer
from pg_automl.tasks.anomaly.rows import AnomalyRows, summaries_per_channel
from pg_automl.tasks.keys import with_keys
from pg_automl.tasks.streams.derived import DerivedRows, one_thread
from pg_automl.tasks.streams.timeline import Timeline
from pg_automl.tasks.workflow import (
    Calibrated,
    FitInputs,
    HeldOutRows,
    OpenedModel,
    OutputTable,
    Workflow,
)


class AnomalyWorkflow(Workflow):
    def prepare(self, inputs: FitInputs) -> Preparer:
        preparer = AnomalyPreparer(inputs)
        self._facts = preparer.facts
        detectors = {name: detector.state() for name, detector in preparer.detectors.items()}
        self.state = {"normal": preparer.normal.dump(), "detectors": detectors, "alarms": None}
        return preparer

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        alarms = Alarms.learn(self._facts[held_out.places], held_out.predictions.numpy())
        profile = replace(profile, findings=replace(profile.findings, rows=len(held_out.places)))
        return Calibrated(card, profile, self.state | {"alarms": alarms.dump()})

    def load(self, model: Model) -> None:
        state = model.task_state
        summaries = summaries_per_channel(model.encoder.stream)
        self._normal = Normal.load(state["normal"], summaries)
        channels = len(self._normal.channels)
        require_stored(channels == model.encoder.schema.outputs, "number of channels")
        self._detectors = []
        for name, own in state["detectors"].items():
            detector = build_detector(name, channels, summaries)
            detector.load(own)
            self._detectors.append(detector)
        self._alarms = None
        if state["alarms"]:
            self._alarms = Alarms.load(state["alarms"], channels, len(self._detectors))

    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        alarms = self._alarms
        if alarms is None:
            raise WrongState(
                "this model's scores on held-out rows are not known",
                "Train it again, with more time.",
            )
        level = request.level or DEFAULT_LEVEL
        if not alarms.supports(level):
            count = len(alarms.scores)
            text = f"level {level:g} is beyond the {counted(count, 'held-out score')} of this model"
            text += f"; about 1 normal row in {count + 1:,} will alarm"
            opened.notices.append(Notice(text, warning=True))
        names = np.array([quoted(name) for name in self._normal.channels], dtype=object)

        def columns(first_row: int, scores: AnomalyScores) -> list[Output]:
            flags = alarms.is_anomaly(scores.sizes, level)
            outputs = [
                Output("score", "float8", lines_of("%.9g", scores.sizes)),
                Output("is_anomaly", "boolean", lines_of("%d", flags)),
                text_output("cause", "text", names[scores.causes]),
            ]
            return with_keys(opened.spool, first_row + np.arange(len(flags)), outputs)

        def chunks(derived: DerivedRows) -> Iterator[tuple[int, list[Output]]]:
            done = 0
            for facts, predictions in derived.predicted(opened):
                yield len(facts), columns(done, alarms.score(facts, predictions))
                done += len(facts)

        empty = columns(0, AnomalyScores(np.empty(0), np.empty(0, np.int64)))
        if not opened.spool.rows:
            return OutputTable(empty, iter(()))
        derived = self._derive(opened)
        opened.distribute(derived.write_shards(opened))
        return OutputTable(empty, chunks(derived))

    @one_thread
    def _derive(self, opened: OpenedModel) -> DerivedRows:
        spool = opened.spool
        stream = opened.model.encoder.stream
        timeline = None
        if stream:
            timeline = Timeline(spool)
            opened.notices += timeline.untimed_warnings(kept=True) + timeline.repeat_notices()
            opened.notices += timeline.spacing_warnings(stream.step)
        rows = AnomalyRows(spool, timeline, stream, np.arange(spool.rows))
        opened.notices += rows.unknown_series_notices(self._normal)
        return rows.derive(self._normal, self._detectors)
