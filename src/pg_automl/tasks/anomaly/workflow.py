"""Fitting a detector, scoring rows with it, and judging it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pg_automl.common.errors import BadData, InvalidParameter, counted
from pg_automl.common.layout import Notice
from pg_automl.common.signature import Signature
from pg_automl.data.features.records import Record
from pg_automl.data.preparing import Preparer
from pg_automl.inference.formatting import Output, quoted, text_output
from pg_automl.inference.model import Model, ModelCard
from pg_automl.inference.understanding.profile import Profile
from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.models.readings import ScaledReadings
from pg_automl.protocol.predicting import Evaluate, MetricValue, Predict, PredictRow, RowPrediction
from pg_automl.search.plan import SearchOptions
from pg_automl.tasks.anomaly.alarms import Alarms
from pg_automl.tasks.anomaly.channels import read_labels
from pg_automl.tasks.anomaly.evaluation import METRICS, detection_measures
from pg_automl.tasks.anomaly.faults import plant_faults
from pg_automl.tasks.anomaly.order import ReadingOrder
from pg_automl.tasks.anomaly.preparing import DetectorPreparer, PredictorPreparer
from pg_automl.tasks.anomaly.row import row_signature, scale_row
from pg_automl.tasks.anomaly.scorer import AnomalyScorer
from pg_automl.tasks.anomaly.task import searches_detectors
from pg_automl.tasks.groups import RowGroups
from pg_automl.tasks.keys import with_keys
from pg_automl.tasks.streams.derived import one_thread
from pg_automl.tasks.streams.timeline import Timeline
from pg_automl.tasks.workflow import (
    Calibrated,
    FitInputs,
    HeldOutRows,
    OpenedModel,
    OutputTable,
    Workflow,
)

_FOLDS = 3
"""Every row is then held out once, and a third of a series is long enough to show its drift."""
_FINALISTS = 20
"""All the detectors, since one that is poor alone may be the only one to see a kind of fault."""
_CLEAN_SHARE = 0.5
"""Rows that follow a known fault set no level, unless that would leave less than this share."""
_CHUNK_ROWS = 1 << 14
"""They are formatted while the backend writes the chunk before."""


class AnomalyWorkflow(Workflow):
    def prepare(self, inputs: FitInputs) -> Preparer:
        kind = DetectorPreparer if searches_detectors(inputs.how) else PredictorPreparer
        self._preparer = kind(inputs)
        self.state = {"normal": self._preparer.normal.dump(), "measures": None, "alarms": None}
        return self._preparer

    def search_options(self, given: SearchOptions) -> SearchOptions:
        """Detectors learn in one go, and the portfolio has them all, so no sweep follows."""
        preparer = self._preparer
        if not isinstance(preparer, DetectorPreparer):
            return given
        defaults = {"folds": _FOLDS if preparer.folded else 1, "ensemble": _FINALISTS}
        if "sweeps" not in given.search:
            defaults["patience"] = 0
        return replace(given, defaults=defaults, objective=given.objective or "average_precision")

    def calibrate(self, card: ModelCard, profile: Profile, held_out: HeldOutRows) -> Calibrated:
        """Set the thresholds on the normal rows, and the default one on known faults if any."""
        preparer = self._preparer
        measures = preparer.measures
        facts = preparer.facts[held_out.places]
        normal = ~facts["faulty"]
        if facts["clean"].sum() >= _CLEAN_SHARE * normal.sum():
            normal = facts["clean"]
        if not normal.any():
            return super().calibrate(card, profile, held_out)
        sizes, state = measures.of_held_out(card, held_out, normal)
        alarms = Alarms.learn(sizes[normal], facts[normal], measures.groups, measures.least_unit)
        if preparer.labelled:
            weights = facts["weight"].copy()
            for side in (False, True):  # only some rows of each may have been held out
                total = preparer.facts["weight"][preparer.facts["faulty"] == side].sum()
                own = facts["faulty"] == side
                weights[own] *= total / (weights[own].sum() or 1)
            alarms = alarms.for_labels(
                alarms.sizes(sizes, facts["group"]), facts["faulty"], weights
            )
        judged = facts["faulty"] | (facts["weight"] > 0)
        scores = alarms.sizes(sizes, facts["group"])[judged]
        found = detection_measures(scores, alarms.is_anomaly(scores, None), facts["faulty"][judged])
        findings = replace(profile.findings, rows=len(scores), scores=found)
        read = {reader.name for reader in preparer.normal.readers}
        features = tuple(column for column in card.layout.features if column.name in read)
        return Calibrated(
            replace(card, layout=replace(card.layout, features=features)),
            replace(profile, findings=findings),
            self.state | {"measures": state, "alarms": alarms.dump()},
        )

    def load(self, model: Model) -> None:
        self._scorer = AnomalyScorer(model)

    def history(self, model: Model) -> int:
        return self._scorer.window + self._scorer.normal.history if self._scorer.alarms else 0

    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        alarms = self._alarms_at(request.level, opened)
        names = np.array([*map(quoted, self._scorer.normal.causes), "NULL"], dtype=object)

        def columns(rows: np.ndarray, scores: AnomalyScores) -> list[Output]:
            unknown = np.isnan(scores.sizes)
            flags = np.where(alarms.is_anomaly(scores.sizes, request.level), "t", "f")
            sizes = np.where(unknown, "NULL", scores.sizes.astype(str))
            outputs = [
                text_output("score", "float8", sizes.tolist()),
                text_output("is_anomaly", "boolean", np.where(unknown, "NULL", flags).tolist()),
                text_output("cause", "text", names[np.where(unknown, -1, scores.causes)]),
            ]
            return with_keys(opened.spool, rows, outputs)

        def chunks() -> Iterator[tuple[int, list[Output]]]:
            order, readings = self._read(opened, request.since)
            sizes, causes = one_thread(self._scorer.score)(readings, opened.spool.check)
            rows = order.rows[readings.rows]
            ascending = np.argsort(rows)
            for start in range(0, len(rows), _CHUNK_ROWS):
                own = ascending[start : start + _CHUNK_ROWS]
                yield len(own), columns(rows[own], AnomalyScores(sizes[own], causes[own]))

        none = np.empty(0, np.int64)
        empty = columns(none, AnomalyScores(np.empty(0), none))
        return OutputTable(empty, chunks() if opened.spool.rows else iter(()))

    @one_thread
    def evaluate(self, opened: OpenedModel, request: Evaluate) -> list[MetricValue]:
        """Without labels the rows count as normal, and faults are planted in copies of them."""
        spool = opened.spool
        alarms = self._alarms_at(request.level, opened)
        if not spool.rows:
            raise BadData("the source table has no rows")
        order, readings = self._read(opened, request.since)
        if not len(readings):
            raise BadData("no reading is as late as since")
        scores = self._scorer.score(readings, spool.check).sizes
        rows = order.rows[readings.rows]
        if spool.targets:
            faulty = read_labels(spool.targets[0])[rows]
        else:
            text = "without labels, the rows count as normal and faults are planted in copies"
            opened.notices.append(Notice(text))
            series = order.series[readings.rows]
            planted, origins = plant_faults(readings, series, self._scorer.window, seed=0)
            scores = np.append(scores, self._scorer.score(planted, spool.check).sizes)
            rows = np.append(rows, order.rows[origins])
            faulty = np.arange(len(rows)) >= len(readings)

        def measures(own: np.ndarray | slice) -> list[MetricValue]:
            flags = alarms.is_anomaly(scores[own], request.level)
            found = detection_measures(scores[own], flags, faulty[own])
            return [MetricValue(name, None, found.get(name)) for name in METRICS]

        values = measures(slice(None))
        groups = RowGroups.of(spool)
        if groups:
            codes = groups.codes[rows]
            for code in np.unique(codes).tolist():
                values += groups.named(code, measures(codes == code))
        return values

    def row_signature(self, model: Model) -> Signature:
        return row_signature(model)

    def answer_row(self, model: Model, row: Record, request: PredictRow) -> RowPrediction:
        if request.threshold is not None:
            raise InvalidParameter(
                "the option threshold does not suit a detector",
                "Compare automl_predict_value with a threshold of your own.",
            )
        sizes = self._scorer.score(scale_row(self._scorer.normal, model, row)).sizes
        if np.isnan(sizes[0]):
            return RowPrediction([], [])
        alarm = self._scorer.alarms.is_anomaly(sizes, None)[0]
        return RowPrediction([float(str(sizes[0]))], [], int(alarm))

    def _alarms_at(self, level: float | None, opened: OpenedModel) -> Alarms:
        alarms = self._scorer.alarms
        if level is not None and not alarms.supports(level):
            count = len(alarms.scores)
            text = f"level {level:g} is beyond the {counted(count, 'held-out score')} of this model"
            text += f"; about 1 normal row in {count + 1:,} will alarm"
            opened.notices.append(Notice(text, warning=True))
        return alarms

    def _read(
        self, opened: OpenedModel, since: float | None
    ) -> tuple[ReadingOrder, ScaledReadings]:
        """Scale the spool's readings. Those from `since` on are the rows."""
        spool = opened.spool
        stream = opened.model.encoder.stream
        normal = self._scorer.normal
        if not stream:
            order = ReadingOrder.of_table(spool.rows)
            return order, normal.scale_spool(spool, order, normal.groups(order), "scaled")
        timeline = Timeline(spool)
        opened.notices += timeline.untimed_warnings(kept=True) + timeline.repeat_notices()
        opened.notices += timeline.spacing_warnings(stream.step)
        order = ReadingOrder.of_stream(timeline, stream)
        groups = normal.groups(order)
        pooled = np.unique(order.series[groups == len(normal.series)])
        if normal.series and len(pooled):
            text = f"the fit saw too little of {timeline.describe(pooled)}"
            text += "; such a series is set against all the training rows together"
            opened.notices.append(Notice(text))
        readings = normal.scale_spool(spool, order, groups, "scaled")
        return order, readings if since is None else readings[timeline.since(since)]
