"""The workflow of a task whose members read the rows as they are sent."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.data.preparing import write_for_model
from pg_automl.data.rows.selection import select_for_model
from pg_automl.data.shards import Manifest
from pg_automl.inference.formatting import Output
from pg_automl.inference.understanding.decision import Decision
from pg_automl.inference.understanding.drift import Drift
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.inference.understanding.summaries import rows_to_sample
from pg_automl.protocol.predicting import Evaluate, MetricValue, Predict
from pg_automl.scoring.metrics import Sums, merge
from pg_automl.tasks.groups import RowGroups
from pg_automl.tasks.keys import with_keys
from pg_automl.tasks.workflow import OpenedModel, OutputTable, PredictedBlock, Workflow

FAR_OUTSIDE = "Some input lies far outside what the model was trained on."
_RANKED_VALUES = 50_000_000
"""AUC needs every row's probabilities in memory at once, and this is 400 MB of them."""


class TableWorkflow(Workflow):
    @abstractmethod
    def outputs(
        self, opened: OpenedModel, manifest: Manifest, request: Predict
    ) -> Callable[[PredictedBlock], list[Output]]:
        """Return what turns a block of predictions into the output table's columns."""

    @abstractmethod
    def metrics(self, opened: OpenedModel) -> list[tuple[str, str | None]]:
        """Return what `automl_evaluate` lists after the loss: each metric, and its part if any."""

    def ranking_metrics(self, request: Evaluate, values: int) -> list[str]:
        """Name the metrics that keep rows in memory, given so many predicted values."""
        return ["auc"] if values <= _RANKED_VALUES else []

    def wanted_rows(self, opened: OpenedModel, since: float | None) -> np.ndarray | None:
        """Make the spool ready to be encoded, and mask its rows. None stands for all."""
        return None

    def write_shards(self, opened: OpenedModel, since: float | None = None) -> Manifest:
        return self._write_selected(opened, since)[0]

    def _write_selected(
        self, opened: OpenedModel, since: float | None
    ) -> tuple[Manifest, np.ndarray]:
        """Return the shards, and the row of the spool that each of their places holds."""
        model = opened.model
        spool = opened.spool
        wanted = self.wanted_rows(opened, since)
        if not spool.rows or (wanted is not None and not wanted.any()):
            return Manifest(model.encoder, ()), np.empty(0, np.int64)
        selected = select_for_model(spool, model.encoder.targets, opened.notices, wanted)
        manifest = write_for_model(
            spool, model.encoder, opened.folder, spool.check, opened.notices, selected
        )
        if model.profile and manifest.shards:
            drift = Drift(model.encoder, model.profile.summaries)
            drift.add(shard_rows(opened, manifest).sample(rows_to_sample(model.encoder)).records)
            opened.notices += drift.warnings()
        return manifest, selected.index

    def predict(self, opened: OpenedModel, request: Predict) -> OutputTable:
        manifest, rows = self._write_selected(opened, request.since)
        outputs = self.outputs(opened, manifest, request)
        opened.distribute(manifest)

        def columns(block: PredictedBlock) -> list[Output]:
            return with_keys(opened.spool, rows[block.rows], outputs(block))

        empty = columns(PredictedBlock.empty(opened.model))
        blocks = opened.predictions(opened.spool)
        return OutputTable(empty, ((len(block.rows), columns(block)) for block in blocks))

    def evaluate(self, opened: OpenedModel, request: Evaluate) -> list[MetricValue]:
        """Score the model and then a constant guess, each with and without the rows' weights."""
        model = opened.model
        targets = model.encoder.targets
        classes = targets[0].parts if len(targets) == 1 and targets[0].labels else []
        decision = model.card.decision.overridden(classes, request.threshold, request.positive)
        manifest, selected = self._write_selected(opened, request.since)
        if not manifest.shards:
            late = request.since is not None and opened.spool.rows
            raise BadData(
                "no reading is as late as since" if late else "the source table has no rows"
            )
        opened.distribute(manifest)
        values = sum(shard.units for shard in manifest.shards) * model.encoder.schema.outputs
        wanted = self.ranking_metrics(request, values)
        scorer = model.scorer(wanted)
        metrics = [("loss", None), *self.metrics(opened)]
        constant = _constant_guess(opened, manifest)
        groups = RowGroups.of(opened.spool)
        codes = groups.codes[selected] if groups else None

        def listed(sums: Sums, prefix: str, guessed: bool) -> list[MetricValue]:
            found = scorer.measures(sums)
            if not np.isfinite(found["loss"]):
                if not guessed:
                    raise BadData("the model's loss on these rows is not finite", FAR_OUTSIDE)
                del found["loss"]
            return [
                MetricValue(prefix + name, part, found.get(_key(name, part)))
                for name, part in metrics
                if part is None or not guessed
            ]

        rows = []
        for guess in ((), constant) if constant else ((),):
            for weighted in (False, True) if manifest.weighted else (False,):
                prefix = ("baseline_" if guess else "") + ("weighted_" if weighted else "")
                chooser = Decision() if guess else decision
                by_group = opened.score(wanted, weighted, chooser, guess, codes)
                total: Sums = {}
                for sums in by_group.values():
                    merge(total, sums)
                rows += listed(total, prefix, bool(guess))
                if groups:
                    for code in sorted(by_group):
                        rows += groups.named(code, listed(by_group[code], prefix, bool(guess)))
        if decision.threshold is not None:
            positive = classes[decision.positive or 0]
            rows.append(MetricValue("threshold", positive, decision.threshold))
        return rows


def _key(metric: str, part: str | None) -> str:
    return metric if part is None else f"{metric}:{part}"


def shard_rows(opened: OpenedModel, manifest: Manifest) -> ShardRows:
    return ShardRows(opened.folder, manifest, opened.spool.check)


def _constant_guess(opened: OpenedModel, manifest: Manifest) -> tuple[float, ...]:
    """Return that of the training rows; or for a model that stored none, that of these rows."""
    profile = opened.model.profile
    return profile.findings.constant if profile else shard_rows(opened, manifest).constant_guess()
