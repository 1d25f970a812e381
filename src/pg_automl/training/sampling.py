"""A bounded sample of a split's rows, and room to keep what a learner makes of it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from pg_automl.common.seeds import derive
from pg_automl.data.dataset import Dataset, Shard
from pg_automl.data.shards import Manifest
from pg_automl.models.batch import Batch
from pg_automl.training.phases import share_of

_MOST_SHARDS = 64
"""About 2 GB, which is sent to every segment that samples."""
_MEMO_BYTES = 256 << 20
"""Room for a few folds' rows in the smallest segment."""


def sampled_shards(manifest: Manifest) -> range:
    """Return the shards that a sample is drawn from.

    Rows are dealt to shards at random, so the first ones are a fair sample of the rest.
    """
    return range(min(len(manifest.shards), _MOST_SHARDS))


class Sample:
    """At most `most` rows, drawn evenly from the shards: the same for every run of a split."""

    def __init__(
        self, dataset: Dataset, seed: int, split: int | None, most: int, held_out: bool = False
    ) -> None:
        self._dataset = dataset
        self._seed = seed
        self._split = split
        self._held_out = held_out
        shards = [dataset.manifest.shards[index] for index in sampled_shards(dataset.manifest)]
        counts = [s.held_out(split) if held_out else s.training(split) for s in shards]
        self._counts = [share_of(counts, index, most) for index in range(len(counts))]

    def __len__(self) -> int:
        return sum(self._counts)

    def batches(self) -> Iterator[Batch]:
        """Yield the rows in the shards' order. One shard is in memory at a time."""
        for shard, units in self._units():
            yield from shard.batches(units, self._dataset.scoring_batch)

    def places(self) -> np.ndarray:
        """Which rows these are, in the order of `batches`."""
        return np.concatenate([np.zeros(0, np.int64), *(s.places[u] for s, u in self._units())])

    def _units(self) -> Iterator[tuple[Shard, np.ndarray]]:
        for index, count in enumerate(self._counts):
            if not count:
                continue
            shard = self._dataset.shard(index)
            units = (shard.held_out if self._held_out else shard.training)(self._split)
            if count < len(units):
                random = np.random.default_rng(derive(self._seed, "sample", index))
                units = np.sort(random.permutation(units)[:count])
            yield shard, units


class Memo:
    """What one fit's learners keep on a segment between slices. No result may depend on it."""

    def __init__(self, budget: int = _MEMO_BYTES) -> None:
        self._budget = budget
        self._held: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get(self, key: Hashable) -> Any:
        if key not in self._held:
            return None
        self._held.move_to_end(key)
        return self._held[key][0]

    def put(self, key: Hashable, value: Any, size: int) -> None:
        """What was used longest ago makes room for `size` bytes. The newest always stays."""
        self._held.pop(key, None)
        while self._held and size + sum(held for _, held in self._held.values()) > self._budget:
            self._held.popitem(last=False)
        self._held[key] = value, size
