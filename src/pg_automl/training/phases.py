"""An iteration as a list of phases. A `Position` is a place in that list."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pg_automl.common.limits import MAX_PHASES, check_limit
from pg_automl.data.shards import Manifest
from pg_automl.hyperparameters.optimizers import searches_lines
from pg_automl.search.jobs import Job

_DEFAULT_BATCH = 32
"""As in Keras."""
_WHOLE_SHARD = 2**31 - 1
"""More rows than any shard has. A line search needs the same rows at every step."""


@dataclass(frozen=True)
class Phase:
    kind: Literal["train", "score", "record"]
    shard: int | None = None
    """None where any segment will do."""
    epoch: int = 0
    steps: range = range(0)
    """The batches of that shard and epoch to train on."""
    listed: bool = True


def batch_size(settings: Mapping[str, Any]) -> int:
    default = _WHOLE_SHARD if searches_lines(settings["optimizer"]) else _DEFAULT_BATCH
    return int(settings["batch_size"] or default)


def checks(settings: Mapping[str, Any]) -> int:
    """How many times an epoch the run is scored for its recipes, besides the listed times."""
    watched = (
        settings["patience"] is not None
        or settings["min_movement"] is not None
        or settings["restore_best"]
        or settings["restart_on_nan"]
        or settings["keep_checkpoints"] is not None
        or settings["lr_schedule"] == "plateau"
    )
    return int(settings["mini_epochs"] or watched)


def share_of(counts: list[int], shard: int, most: int) -> int:
    """Return one shard's share of `most` rows, where `counts` has each shard's rows."""
    before = sum(counts[:shard])
    total = max(sum(counts), most)
    return (before + counts[shard]) * most // total - before * most // total


def shard_steps(manifest: Manifest, split: int | None, settings: Mapping[str, Any]) -> list[int]:
    steps = [math.ceil(shard.training(split) / batch_size(settings)) for shard in manifest.shards]
    total = sum(steps)
    wanted = settings["steps_per_epoch"]
    if wanted is None or wanted >= total:
        return steps
    ends = [0, *(end * wanted // total for end in itertools.accumulate(steps))]
    return [stop - start for start, stop in itertools.pairwise(ends)]


def epoch_steps(manifest: Manifest, split: int | None, settings: Mapping[str, Any]) -> int:
    return sum(shard_steps(manifest, split, settings))


def check_length(manifest: Manifest, split: int | None, settings: Mapping[str, Any]) -> None:
    parts = min(checks(settings), epoch_steps(manifest, split, settings)) or 1
    count = settings["epochs"] * parts * len(manifest.shards)
    check_limit("epochs x mini_epochs x shards", count, MAX_PHASES, "Raise R in place of epochs.")


def scoring(manifest: Manifest, listed: bool = True) -> list[Phase]:
    phases = [Phase("score", shard) for shard in range(len(manifest.shards))]
    return [*phases, Phase("record", listed=listed)]


def listed(job: Job, clock: int, frequency: int | None) -> bool:
    """Whether the iteration that ends at `clock` has its scores in `metrics_iters`."""
    return clock == job.stop or bool(frequency and (clock - job.start) % frequency == 0)


def iteration(
    manifest: Manifest, job: Job, settings: Mapping[str, Any], clock: int, frequency: int | None
) -> list[Phase]:
    """Return a gradient learner's iteration that ends at `clock`.

    Shards come in one fixed cycle.
    """
    steps = shard_steps(manifest, job.split, settings)
    parts = min(checks(settings), sum(steps))
    phases = []
    starts = list(itertools.accumulate(steps, initial=0))
    cuts = [starts[-1] * part // (parts or 1) for part in range((parts or 1) + 1)]
    check = scoring(manifest, listed=False) if parts else []
    for epoch in range(settings["epochs"]):
        for low, high in itertools.pairwise(cuts):
            for shard, (start, stop) in enumerate(itertools.pairwise(starts)):
                own = range(max(low, start) - start, min(high, stop) - start)
                if own:
                    phases.append(Phase("train", shard, epoch, own))
            phases += check
    if listed(job, clock, frequency):
        return phases[: len(phases) - len(check)] + scoring(manifest)
    return phases
