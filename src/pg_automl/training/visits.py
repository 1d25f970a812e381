"""An iteration as a list of visits to shards. A `Position` is a place in that list."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pg_automl.core.jobs import Job
from pg_automl.data.shards import Manifest

_DEFAULT_BATCH = 32


@dataclass(frozen=True)
class Visit:
    kind: Literal["train", "score", "judge"]
    shard: int | None = None
    """None where no data is needed."""
    epoch: int = 0
    steps: range = range(0)
    """The batches of that shard and epoch to train on."""
    listed: bool = True


def batch_size(settings: Mapping[str, Any]) -> int:
    return int(settings["batch_size"] or _DEFAULT_BATCH)


def shard_steps(manifest: Manifest, split: int | None, settings: Mapping[str, Any]) -> list[int]:
    return [math.ceil(shard.training(split) / batch_size(settings)) for shard in manifest.shards]


def epoch_steps(manifest: Manifest, split: int | None, settings: Mapping[str, Any]) -> int:
    return sum(shard_steps(manifest, split, settings))


def scoring(manifest: Manifest, listed: bool = True) -> list[Visit]:
    visits = [Visit("score", shard) for shard in range(len(manifest.shards))]
    return [*visits, Visit("judge", listed=listed)]


def iteration(
    manifest: Manifest, job: Job, settings: Mapping[str, Any], clock: int, frequency: int | None
) -> list[Visit]:
    """The visits of the iteration that ends at `clock`. Shards come in one fixed cycle."""
    steps = shard_steps(manifest, job.split, settings)
    visits = [
        Visit("train", shard, epoch, range(count))
        for epoch in range(settings["epochs"])
        for shard, count in enumerate(steps)
    ]
    due = clock == job.stop or (frequency and (clock - job.start) % frequency == 0)
    return visits + scoring(manifest) if due else visits
