"""A stored model for Python programs, which give it a data frame, or rows as dictionaries."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from pg_automl.common.errors import BadData
from pg_automl.common.layout import distinct_names
from pg_automl.common.values import Frame, is_frame
from pg_automl.data.features.records import RawInputs, Record
from pg_automl.inference.pipeline import Pipeline
from pg_automl.inference.understanding.drift import Drift
from pg_automl.inference.understanding.features import encoded_rows

_BATCH_ROWS = 1024
"""Enough that torch's calls cost little for each row."""
_BATCH_SIGNALS = 8
"""Few, because a batch of signals is padded to its longest."""


class Predictor(Pipeline):
    """A `Pipeline` that also reads rows, and answers as `automl_predict` does."""

    def encode(self, rows: Iterable[Record] | Frame) -> RawInputs:
        """Rows that map each feature's name to its value, as the input of `forward`."""
        rows = _records(rows)
        drift = self._drift(len(rows))
        inputs = self._read(rows, drift)
        _warn_of(drift)
        return inputs

    def onnx_inputs(self, rows: Iterable[Record] | Frame) -> dict[str, np.ndarray]:
        """What the ONNX graph takes for free text, tags, image files and pretrained features."""
        return self.reader.texts_and_pictures(_records(rows))

    @torch.no_grad()
    def predict(self, rows: Iterable[Record] | Frame) -> list[dict[str, Any]]:
        """What `automl_predict` would write for each row; a class is given as its text."""
        rows = _records(rows)
        results = []
        drift = self._drift(len(rows))
        step = _BATCH_SIGNALS if self.encoder.signal else _BATCH_ROWS
        for start in range(0, len(rows), step):
            inputs = self._read(rows[start : start + step], drift)
            self._check_windows(inputs)
            predictions = self(inputs)
            columns = {name: values.tolist() for name, values in self.named(predictions).items()}
            if self.signature.labels:
                columns["class"] = self.classes(predictions).tolist()
            for values in zip(*columns.values(), strict=True):
                results.append(self._completed(dict(zip(columns, values, strict=True))))
        _warn_of(drift)
        return results

    def _drift(self, rows: int) -> Drift | None:
        profile = self.model.profile
        return Drift(self.encoder, profile.summaries) if profile and rows > 1 else None

    def _read(self, rows: list[Record], drift: Drift | None) -> RawInputs:
        inputs = self.reader.read(rows)
        if drift:
            drift.add(encoded_rows(self.encoder, inputs))
        return inputs

    def _check_windows(self, inputs: RawInputs) -> None:
        size = self.encoder.signal and self.encoder.signal.window_size
        if not size or inputs.lengths is None:
            return
        for length in inputs.lengths.tolist():
            if length != size:
                raise BadData(f"a row has {length} readings, and a window takes {size}")

    def _completed(self, result: dict[str, Any]) -> dict[str, Any]:
        if self.encoder.embeds and "cluster_probabilities" in result:
            chances = result["cluster_probabilities"]
            return result | {"cluster": chances.index(max(chances))}
        if not self.signature.labels:
            return result
        chances = result["probabilities"]
        chosen = result["class"]
        names = distinct_names([self.encoder.targets[0].name, "confidence", "probabilities"])
        label = self.signature.labels[chosen]
        by_class = dict(zip(self.signature.outputs, chances, strict=True))
        return dict(zip(names, (label, chances[chosen], by_class), strict=True))


def _records(rows: Iterable[Record] | Frame) -> list[Record]:
    if not is_frame(rows):
        return list(rows)
    from pg_automl.frames import as_table  # Arrow takes a while to import

    return list(as_table(rows).to_pylist())


def _warn_of(drift: Drift | None) -> None:
    for notice in drift.warnings() if drift else ():
        warnings.warn(notice.text, stacklevel=3)
