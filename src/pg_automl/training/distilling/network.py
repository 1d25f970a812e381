"""The smooth part of a student: a linear model beside one small hidden layer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pg_automl.inference.compiling.formula import LinearScore, Lookup
from pg_automl.training.trees.objectives import Objective

_STEPS = 3000
"""With `_BATCH_ROWS`, about ten passes over the rows, in a second or two."""
_BATCH_ROWS = 256
_LEARNING_RATE = 0.02
_LEAST_SCALE = 0.25
"""A flag that is rarely set is not blown up."""


class _Layer(nn.Module):
    """Maps numbers and categories to some `LinearScore`s."""

    def __init__(
        self, numbers: int, counts: Sequence[int], spreads: Tensor, random: torch.Generator
    ) -> None:
        """Each score starts with about its own of `spreads`."""
        super().__init__()
        self._counts = list(counts)
        self._starts = torch.tensor([0, *counts]).cumsum(0)[:-1]
        spreads = spreads / math.sqrt(numbers + len(counts))
        self.slopes = nn.Parameter(spreads * torch.randn(numbers, len(spreads), generator=random))
        self.tables = nn.Parameter(torch.zeros(sum(counts), len(spreads)))
        self.bases = nn.Parameter(torch.zeros(len(spreads)))

    def forward(self, numbers: Tensor, codes: Tensor) -> Tensor:
        scores = torch.addmm(self.bases, numbers, self.slopes)
        if not self._counts:
            return scores
        return scores + nn.functional.embedding_bag(codes + self._starts, self.tables, mode="sum")

    def scores(self, center: Tensor, scale: Tensor) -> list[LinearScore]:
        """Return them for numbers that have not had `center` and `scale` taken out."""
        slopes = self.slopes.detach().double() / scale[:, None]
        bases = self.bases.detach() - center.double() @ slopes
        tables = self.tables.detach().split(self._counts) if self._counts else ()
        return [
            LinearScore(
                base,
                dict(enumerate(slopes[:, output].tolist())),
                tables=[Lookup(at, table[:, output].numpy()) for at, table in enumerate(tables)],
            )
            for output, base in enumerate(bases.tolist())
        ]


@torch.enable_grad()
def learn_network(
    numbers: np.ndarray,
    codes: np.ndarray,
    counts: Sequence[int],
    objective: Objective,
    units: int,
    check: Callable[[], object],
) -> tuple[list[LinearScore], list[LinearScore]]:
    """Return the outputs' scores and the hidden units', given (columns, rows) of each input."""
    random = torch.Generator().manual_seed(0)
    outputs = len(objective.targets)
    inputs = torch.from_numpy(numbers.T.copy())
    categories = torch.from_numpy(codes.T.copy())
    center = inputs.mean(0)
    scale = torch.from_numpy(numbers.std(1).clip(_LEAST_SCALE))
    inputs.sub_(center).div_(scale)
    spreads = torch.cat([torch.zeros(outputs), torch.ones(units)])
    layer = _Layer(len(numbers), counts, spreads, random)
    layer.bases.data[:outputs] = torch.from_numpy(objective.start())
    top = nn.Parameter(0.1 * torch.randn(units, outputs, generator=random))
    optimizer = torch.optim.Adam([*layer.parameters(), top], _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LEARNING_RATE, total_steps=_STEPS, pct_start=0.1, cycle_momentum=False
    )
    for rows in torch.randint(len(inputs), (_STEPS, _BATCH_ROWS), generator=random):
        check()
        direct, hidden = layer(inputs[rows], categories[rows]).split([outputs, units], 1)
        scores = torch.addmm(direct, hidden.relu(), top)
        places = rows.numpy()
        batch = type(objective)(objective.targets[:, places], objective.weights[:, places])
        slopes, _ = batch.derivatives(scores.detach().numpy().T)
        optimizer.zero_grad()
        scores.backward(torch.from_numpy(slopes.T.astype(np.float32)) / _BATCH_ROWS)
        optimizer.step()
        schedule.step()
    found = layer.scores(center, scale)
    for score, slopes_of_units in zip(found, top.detach().T.tolist(), strict=False):
        score.unit_slopes = dict(enumerate(slopes_of_units))
    return found[:outputs], found[outputs:]
