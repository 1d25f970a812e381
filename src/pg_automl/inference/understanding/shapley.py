"""Shapley values of one row's features, against background rows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding.features import FeatureMap, rows_of, values_in_a_row

EXACT_FEATURES = 6
_SECONDS, _PATIENT_SECONDS = 0.05, 1.0
_FEWEST_ROWS, _MOST_ROWS = 4, 128
_BATCH_VALUES, _BATCH_ROWS = 1 << 19, 2048


def background_size(features: int, seconds: float) -> int:
    """The background rows that a model can afford, if it takes `seconds` to predict a row."""
    each = seconds * (2**features if features <= EXACT_FEATURES else 2 * features)
    rows = max(min(_SECONDS / each, _MOST_ROWS), min(_PATIENT_SECONDS / each, _FEWEST_ROWS), 1)
    return 1 << int(math.log2(rows))


class Game:
    """What is predicted when only some of a row's features are known.

    Each background row stands in for the rest in turn. Every one's contributions add up to the
    prediction less its own, so their means add up too.
    """

    def __init__(
        self,
        predict: Callable[[RawInputs], Tensor],
        features: FeatureMap,
        row: RawInputs,
        background: RawInputs,
        prediction: float,
    ) -> None:
        """`predict` gives one number for each row, and `prediction` for `row`."""
        self._predict, self._features, self._prediction = predict, features, prediction
        self._row, self._background = row, background
        self._count, self._rows = len(features.names), len(background.scalars)
        values = max(values_in_a_row(row), values_in_a_row(background))
        self._batch = min(max(_BATCH_VALUES // values, 1), _BATCH_ROWS)

    def solve(self) -> tuple[list[float], float]:
        """Each feature's contribution, and the baseline."""
        others = torch.arange(self._rows)
        nothing = torch.zeros(self._rows, self._count, dtype=torch.bool)
        baselines = self._worth(others, lambda index: nothing[index])
        solve = self._exact if self._count <= EXACT_FEATURES else self._sampled
        return solve(baselines).tolist(), float(baselines.mean())

    def _exact(self, baselines: Tensor) -> Tensor:
        count, subsets = self._count, torch.arange(2**self._count)
        members = (subsets[:, None] >> torch.arange(count) & 1).bool()
        proper = members[1:-1]
        others = torch.arange(self._rows).repeat(len(proper))
        found = self._worth(others, lambda index: proper[index // self._rows])
        whole = torch.tensor([self._prediction], dtype=torch.float64)
        worth = torch.cat([baselines.mean()[None], found.view(-1, self._rows).mean(1), whole])
        shares = [1 / (count * math.comb(count - 1, size)) for size in range(count)]
        weights = torch.tensor([*shares, 0], dtype=torch.float64)[members.sum(1)]
        gains = worth[subsets[:, None] | 1 << torch.arange(count)] - worth[:, None]
        return weights @ gains

    def _sampled(self, baselines: Tensor) -> Tensor:
        """For each background row, features join in one random order and in its reverse. That is
        exact where no more than two of them interact."""
        count, steps = self._count, self._count - 1
        orders = np.tile(np.arange(count), (self._rows, 1))
        ranks = torch.from_numpy(np.random.default_rng(0).permuted(orders, axis=1))
        ranks, others = torch.cat([ranks, steps - ranks]), torch.arange(self._rows).repeat(2)
        found = self._worth(
            others.repeat_interleave(steps),
            lambda index: ranks[index // steps] <= (index % steps)[:, None],
        )
        ends = baselines[others, None], torch.full_like(baselines[others, None], self._prediction)
        gains = torch.cat([ends[0], found.view(-1, steps), ends[1]], 1).diff(dim=1)
        return gains.gather(1, ranks).mean(0)

    def _worth(self, others: Tensor, kept: Callable[[Tensor], Tensor]) -> Tensor:
        """A prediction for each of `others`. `kept` gives the row's own features in some of them,
        which on a wide table would not fit in memory all at once."""
        found = torch.empty(len(others), dtype=torch.float64)
        for start in range(0, len(others), self._batch):
            index = torch.arange(start, min(start + self._batch, len(others)))
            other = rows_of(self._background, others[index])
            found[index] = self._predict(self._features.mixed(kept(index), self._row, other))
        return found
