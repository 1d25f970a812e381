"""Fitting an embedding, and applying it: a row of output for each window of a signal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pg_automl.data.preparing import Preparer
from pg_automl.data.shards import Manifest
from pg_automl.inference.formatting import Output, array_output, lines_of
from pg_automl.models.family import Embedder
from pg_automl.protocol.predicting import Predict
from pg_automl.tasks.tables import TableWorkflow
from pg_automl.tasks.workflow import FitInputs, OpenedModel, PredictedBlock


class EmbeddingWorkflow(TableWorkflow):
    def prepare(self, inputs: FitInputs) -> Preparer:
        how = replace(inputs.how, embeds=True)
        return Preparer(
            inputs.spool, how, inputs.seed, inputs.segments, inputs.trained, inputs.backbones
        )

    def outputs(
        self, opened: OpenedModel, manifest: Manifest, request: Predict
    ) -> Callable[[PredictedBlock], list[Output]]:
        embedder = opened.model.networks[0]
        signal = opened.model.encoder.signal
        assert isinstance(embedder, Embedder) and signal and signal.window_size
        window = signal.window_size

        def columns(block: PredictedBlock) -> list[Output]:
            error, code, clusters = np.split(block.predictions, [1, 1 + embedder.encoding], axis=1)
            outputs = [
                Output("window_start", "bigint", lines_of("%d", block.starts)),
                Output("window_end", "bigint", lines_of("%d", block.starts + window)),
                array_output("embedding", "real[]", "%.9g", code),
                Output("reconstruction_error", "float8", lines_of("%.9g", error)),
            ]
            if embedder.clusters:
                outputs.append(Output("cluster", "integer", lines_of("%d", clusters.argmax(1))))
                outputs.append(array_output("cluster_probabilities", "real[]", "%.9f", clusters))
            return outputs

        return columns

    def metrics(self, opened: OpenedModel) -> list[tuple[str, str | None]]:
        return [("reconstruction_error", None)]
