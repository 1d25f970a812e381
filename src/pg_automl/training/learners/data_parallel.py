"""One cohort on several segments, each of which finds the gradient of a part of every batch.

Only the leader has the loop, the optimizers and the checkpoints. Its helpers keep nothing between
steps, so every recipe works as it does alone, and any helper can take another's place.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, distributed

from pg_automl.data.dataset import Dataset, Shard
from pg_automl.models import whole_batch
from pg_automl.models.batch import Batch
from pg_automl.search.jobs import Job
from pg_automl.search.plan import Plan
from pg_automl.training.learners.gradient import Cohort, reseed
from pg_automl.training.sampling import Memo

_LEAST_PART = 2
"""Rows. A smaller batch is left to the leader."""


class SharedCohort(Cohort):
    """It needs torch's default process group, in which the leader has rank 0."""

    uses_kernel = False

    def __init__(self, plan: Plan, jobs: Sequence[Job], dataset: Dataset, memo: Memo) -> None:
        super().__init__(plan, jobs, dataset, memo)
        self._rank = distributed.get_rank()
        self._size = distributed.get_world_size()
        self._introduced = False
        self._shard = -1
        self._units = np.empty(0, np.int64)

    def assist(self) -> None:
        """Do a helper's whole part, and return once the leader has called `dismiss`."""
        shard: Shard | None = None
        while True:
            index, rows, seed = self._broadcast([0] * 3)
            if index < 0:
                return
            if shard is None or index != self._shard:
                self._shard = index
                shard = self._dataset.shard(index)
            self._units = np.array(self._broadcast([0] * rows))
            reseed(self._device, seed)
            self._contribute(self._part(shard))

    @classmethod
    def dismiss(cls, device: torch.device) -> None:
        distributed.broadcast(torch.full((3,), -1, device=device), 0)

    def _batches(self, shard: int, units: np.ndarray, size: int) -> Iterator[Batch]:
        self._shard = shard
        rows = self._dataset.shard(shard)
        for start in range(0, len(units), size):
            self._units = units[start : start + size]
            yield self._part(rows)

    def _capturable(self) -> bool:
        return False

    def _differentiate(self, batch: Batch, seed: int | None) -> Tensor:
        if len(batch) == len(self._units):
            return super()._differentiate(batch, seed)
        assert seed is not None
        self._broadcast([self._shard, len(self._units), seed])
        self._broadcast(self._units.tolist())
        return self._contribute(batch)

    def _contribute(self, batch: Batch) -> Tensor:
        for tensor in self._changed():
            distributed.broadcast(tensor, 0)
        with whole_batch.part_of(self._own(), len(self._units)):
            losses = super()._differentiate(batch, None).detach()
        distributed.reduce(self._gradient, 0)
        if self._wants_losses:
            distributed.reduce(losses, 0)
        return losses

    def _changed(self) -> list[Tensor]:
        """Return what a helper must be told.

        At first that is also what the optimizer never changes.
        """
        found = [self._flat, *(run.loss_scale for run in self.runs if run.loss_scale is not None)]
        for network in () if self._introduced else (run.network for run in self.runs):
            frozen = (weight.data for weight in network.parameters() if not weight.requires_grad)
            found += itertools.chain(frozen, network.buffers())
        self._introduced = True
        return found

    def _own(self) -> range:
        rows = len(self._units)
        rank = self._rank
        size = self._size
        if rows < _LEAST_PART * size:
            return range(rows)
        return range(rows * rank // size, rows * (rank + 1) // size)

    def _part(self, shard: Shard) -> Batch:
        own = self._own()
        return next(shard.batches(self._units[own.start : own.stop], len(own), training=True))

    def _broadcast(self, numbers: list[int]) -> list[int]:
        """Return the leader's numbers. A helper gives as many, of any value."""
        told = torch.tensor(numbers).to(self._device, non_blocking=True)
        distributed.broadcast(told, 0)
        return told.tolist() if self._rank else numbers
