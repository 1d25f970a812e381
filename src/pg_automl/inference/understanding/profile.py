"""All that a fit stores with a model in order to explain it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from pg_automl.common import serial
from pg_automl.common.errors import Corrupt
from pg_automl.common.findings import Findings
from pg_automl.data.encoder import Encoder
from pg_automl.inference.understanding.alarms import Alarms
from pg_automl.inference.understanding.background import Typical, check_typical
from pg_automl.inference.understanding.intervals import Intervals
from pg_automl.inference.understanding.summaries import Summary


@dataclass(frozen=True)
class Profile:
    findings: Findings
    summaries: tuple[Summary, ...]
    typical: Typical
    intervals: Intervals | None = None
    alarms: Alarms | None = None

    def dump(self) -> dict[str, Any]:
        return {
            "findings": serial.dump(self.findings),
            "summaries": serial.dump(self.summaries),
            "typical": self.typical,
            "intervals": self.intervals and self.intervals._asdict(),
            "alarms": self.alarms and self.alarms._asdict(),
        }

    @staticmethod
    def load(tree: dict[str, Any], encoder: Encoder) -> Profile:
        findings, outputs = serial.load(Findings, tree["findings"]), encoder.schema.outputs
        guess = findings.constant
        if len(guess) not in (0, outputs) or not all(map(math.isfinite, guess)):
            raise Corrupt("this model has an impossible baseline")
        check_typical(encoder, tree["typical"])
        intervals = Intervals(**tree["intervals"]) if tree["intervals"] else None
        if intervals:
            intervals.check(outputs)
        if alarms := Alarms(**tree["alarms"]) if tree.get("alarms") else None:
            alarms.check(outputs)
        summaries = tuple(serial.load(Summary, summary) for summary in tree["summaries"])
        return Profile(findings, summaries, tree["typical"], intervals, alarms)
