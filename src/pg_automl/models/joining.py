"""Predicting with many trained networks in one pass for each shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from pg_automl.models.batch import Batch

Joint = Callable[[Batch], Tensor]
"""Gives (networks, rows, outputs)."""
_Network = TypeVar("_Network")


def by_shape(
    networks: Sequence[_Network],
    shape: Callable[[_Network], Hashable],
    together: Callable[[Sequence[_Network]], Joint],
) -> Joint:
    """Runs the networks that have one `shape` `together`, and answers in the order given."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, network in enumerate(networks):
        groups[shape(network)].append(index)
    passes = [together([networks[index] for index in group]) for group in groups.values()]
    if len(passes) == 1:
        return passes[0]
    order = torch.tensor([index for group in groups.values() for index in group]).argsort()
    return lambda batch: torch.cat([run(batch) for run in passes])[order]
