"""What a run is given and what it gives, and the JSON files that keep it."""

from __future__ import annotations

import json
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suites.scoring import Predictions

OURS = "pg_automl"

Record = dict[str, Any]
Results = dict[str, dict[str, Record]]
"""By contender, then by data set."""


@dataclass(frozen=True)
class Settings:
    seed: int
    max_seconds: float | None
    arguments: dict[str, Any]
    """For experiments: they add to, or replace, what the contender is told."""


@dataclass(frozen=True)
class Outcome:
    predictions: Predictions
    details: Record = field(default_factory=dict)
    """Kept beside the score: the seconds of the fit, the version, what the model is made of."""


class RunFailed(Exception):
    """A contender gave no model for one set. That is recorded, and the other sets still run."""


@contextmanager
def stopwatch() -> Iterator[Record]:
    """Fills in wall seconds, and the CPU seconds of this process and its finished children."""
    times: Record = {}
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield times
    times["seconds"] = round(time.perf_counter() - wall, 1)
    times["cpu_seconds"] = round(sum(os.times()[:4]) - cpu, 1)


def machine() -> Record:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {"processor": next(names, platform.machine()), "cores": os.cpu_count()}


def read(file: Path) -> Results:
    return json.loads(file.read_text()) if file.exists() else {}


def keep(file: Path, contender: str, data_set: str, record: Record) -> None:
    """Adds or replaces one record, and leaves the others."""
    results = read(file)
    results.setdefault(contender, {})[data_set] = record
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")


def describe_shares(composition: dict[str, float]) -> str:
    return ", ".join(f"{member} {share:.0%}" for member, share in composition.items())
