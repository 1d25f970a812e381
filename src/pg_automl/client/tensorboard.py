"""A search as TensorBoard logs: a run for each trial, with its curves and its hyperparameters."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Any

from pg_automl.client.search import Search
from pg_automl.common.errors import InvalidParameter, NotSupported


def write(search: Search, folder: Path) -> int:
    """Write a run for each trial, and return their number."""
    try:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.plugins.scalar.summary_v2 import scalar_pb
        from tensorboard.summary.writer.event_file_writer import EventFileWriter
    except ImportError:
        raise NotSupported(
            "export to TensorBoard needs the tensorboard extra",
            f'In the pg_automl folder, run: {sys.executable} -m pip install ".[tensorboard]"',
        ) from None
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidParameter(
            f"{folder} exists, and is not an empty folder",
            "Name a new one: TensorBoard would join these runs to those that are there.",
        )
    trials = search.trials()
    now = time.time()
    for trial in trials:
        name = f"{trial['kind']}-{trial['mst_key']:04}"
        settings = {key: _plain(value) for key, value in trial["params"].items()}
        writer = EventFileWriter(str(folder / name))
        summary = hparams_pb(settings | {"status": trial["status"]}, name)
        writer.add_event(Event(wall_time=now, summary=summary))
        for tag, step, value in _scalars(trial):
            writer.add_event(Event(wall_time=now, step=step, summary=scalar_pb(tag, value)))
        writer.close()
    return len(trials)


def _scalars(trial: dict[str, Any]) -> list[tuple[str, int, float]]:
    """A step is the trial's own epoch, so that trials of different brackets line up."""
    found = [
        (f"{side}/{metric}", round(point["epoch"]), value)
        for point in trial["metrics"]["history"]
        for side in ("training", "validation")
        for metric, value in (point[side] or {}).items()
    ]
    last = max((step for _, step, _ in found), default=0)
    if trial["score"] is not None:
        found.append(("score", last, trial["score"]))
    return found


def _plain(value: Any) -> bool | float | str:
    return value if isinstance(value, bool | int | float | str) else json.dumps(value)
