"""Running a stored model over a shard, on a segment and a time slice at a time."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from pg_automl.data.dataset import Shard
from pg_automl.inference.model import Model
from pg_automl.inference.understanding.decision import Decision
from pg_automl.models.batch import Batch
from pg_automl.scoring import metrics
from pg_automl.service.cluster.segment import Context

_BATCH_MULTIPLY_ADDS = 1e10
"""Under a second's work, since a slice can only end between batches."""


@dataclass
class ShardProgress:
    """What the slices so far have made of a shard."""

    units: int = 0
    finished: bool = False
    sums: dict[int, dict[str, list[np.ndarray]]] = field(default_factory=dict)
    """By the code of a group of rows."""
    blobs: list[str] = field(default_factory=list)


@torch.no_grad()
def score(
    context: Context,
    index: int,
    name: str,
    before: ShardProgress,
    seconds: float,
    split: int,
    wanted: list[str],
    weighted: bool,
    decision: Decision | None = None,
    constant: Sequence[float] = (),
    groups: str | None = None,
) -> ShardProgress:
    """Add to the sums over the rows that `split` holds out.

    The blob `groups` has an int32 code for each place in the shards. Without it, all have code 0.
    """
    model = context.model(name)
    shard = context.dataset.shard(index)
    scorer = model.scorer(wanted)
    units = shard.held_out(split)
    done = before.units
    sums = {code: as_tensors(own) for code, own in before.sums.items()}
    codes = np.zeros(len(units), np.int32)
    if groups:
        codes = np.memmap(context.dataset.folder / groups, np.int32, "r")[shard.places[units]]
    decision = decision or model.card.decision
    guess = torch.tensor(constant, dtype=torch.float64)
    for batch in _batches(context, model, shard, units[done:], seconds):
        assert batch.targets is not None
        predictions = guess.expand(len(batch), -1) if constant else model(batch)
        weights = batch.weights if weighted else None
        own_codes = codes[done : done + len(batch)]
        for code in np.unique(own_codes).tolist():
            rows = torch.from_numpy(np.flatnonzero(own_codes == code))
            guesses = decision.guesses(predictions[rows])
            own_weights = None if weights is None else weights.cpu()[rows]
            found = scorer.tally(predictions[rows], batch.targets.cpu()[rows], own_weights, guesses)
            metrics.merge(sums.setdefault(code, {}), found)
        done += len(batch)
    arrays = {code: _as_arrays(own) for code, own in sums.items()}
    return ShardProgress(done, done == len(units), sums=arrays)


def as_tensors(sums: dict[str, list[np.ndarray]]) -> metrics.Sums:
    return {name: list(map(torch.tensor, parts)) for name, parts in sums.items()}


def _as_arrays(sums: metrics.Sums) -> dict[str, list[np.ndarray]]:
    return {name: [part.numpy() for part in parts] for name, parts in sums.items()}


@torch.no_grad()
def predict(
    context: Context, index: int, name: str, before: ShardProgress, seconds: float
) -> ShardProgress:
    """Add a blob of float64 rows: the source's row, the window's start, the predictions."""
    model = context.model(name)
    shard = context.dataset.shard(index)
    output = uuid.uuid4().hex
    units = shard.training(None)
    done = before.units
    with (context.dataset.folder / output).open("wb") as file:
        for batch in _batches(context, model, shard, units[done:], seconds):
            span = slice(done, done + len(batch))
            done = span.stop
            file.write(
                np.column_stack([shard.places[span], shard.offsets[span], model(batch)]).data
            )
    return ShardProgress(done, done == len(units), blobs=[*before.blobs, output])


def _batches(
    context: Context, model: Model, shard: Shard, units: np.ndarray, seconds: float
) -> Iterator[Batch]:
    """Yield at least one batch, and more until the time is up."""
    cost = sum(member.cost() for member in model.networks)
    size = context.dataset.batch_within(_BATCH_MULTIPLY_ADDS, cost)
    deadline = time.monotonic() + seconds
    for batch in shard.batches(units, size):
        context.check()
        yield batch
        if time.monotonic() > deadline:
            return
