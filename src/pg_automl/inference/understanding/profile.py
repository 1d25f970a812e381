"""All that a fit stores with a model in order to explain it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.common.findings import Findings
from pg_automl.data.encoder import Encoder
from pg_automl.inference.understanding.background import Typical, check_typical
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.inference.understanding.summaries import Summary
from pg_automl.inference.understanding.widths import ErrorForest, ErrorGrowth


@dataclass(frozen=True)
class Profile:
    findings: Findings
    summaries: tuple[Summary, ...]
    typical: Typical
    source_rows: int
    """All the rows that `summaries` and `typical` are of a sample of."""
    mean_prediction: tuple[float, ...] = ()
    """Of each output over those rows. Empty where the fit did not measure it."""
    intervals: Intervals | None = None
    """Of errors that were divided by what `forest` and `growth` give."""
    forest: ErrorForest | None = None
    growth: ErrorGrowth | None = None
    predictions: tuple[tuple[Summary, ...], ...] = ()
    """Histograms of the outputs: on held-out rows, and on rows that the model has learnt."""

    def dump(self) -> dict[str, Any]:
        return {
            "findings": serial.dump(self.findings),
            "summaries": serial.dump(self.summaries),
            "typical": self.typical,
            "source_rows": self.source_rows,
            "mean_prediction": self.mean_prediction,
            "intervals": self.intervals and self.intervals._asdict(),
            "forest": self.forest and self.forest._asdict(),
            "growth": self.growth and self.growth._asdict(),
            "predictions": serial.dump(self.predictions),
        }

    @staticmethod
    def load(tree: dict[str, Any], encoder: Encoder) -> Profile:
        profile = Profile(
            findings=serial.load(Findings, tree["findings"]),
            summaries=tuple(serial.load(Summary, summary) for summary in tree["summaries"]),
            typical=tree["typical"],
            source_rows=serial.load(int, tree["source_rows"]),
            mean_prediction=tuple(serial.load(float, mean) for mean in tree["mean_prediction"]),
            intervals=Intervals(**tree["intervals"]) if tree["intervals"] else None,
            forest=ErrorForest(**tree["forest"]) if tree["forest"] else None,
            growth=ErrorGrowth(**tree["growth"]) if tree["growth"] else None,
            predictions=tuple(
                tuple(serial.load(Summary, summary) for summary in summaries)
                for summaries in tree["predictions"]
            ),
        )
        profile._check(encoder)
        return profile

    def _check(self, encoder: Encoder) -> None:
        outputs = encoder.schema.outputs
        for means in (self.findings.constant, self.mean_prediction):
            if len(means) not in (0, outputs) or not all(map(math.isfinite, means)):
                raise Corrupt("this model has an impossible baseline")
        check_typical(encoder, self.typical)
        if self.intervals:
            self.intervals.check(outputs)
        if self.forest:
            self.forest.check(encoder)
        if self.growth:
            self.growth.check(encoder)
