"""Shapley values of one row's features, against background rows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pg_automl.data.features.records import RawInputs
from pg_automl.inference.understanding.features import FeatureMap, batch_rows, rows_of

EXACT_FEATURES = 6
"""Up to here, trying every subset costs at most about five times as much as sampling."""
_SECONDS = 0.05
"""An explanation should feel instant."""
_MOST_ROWS = 128
"""More barely change the contributions."""
_FEWEST_ROWS = 4
"""Fewer give rough contributions, so a slow model may take `_PATIENT_SECONDS` for these."""
_PATIENT_SECONDS = 1.0


def background_size(features: int, seconds: float) -> int:
    """Return how many background rows a model can afford.

    `seconds` is its cost for a row, as counted from its weights. No clock is read, so a model is
    explained alike on every machine.
    """
    each = seconds * (2**features if features <= EXACT_FEATURES else 2 * features)
    rows = max(min(_SECONDS / each, _MOST_ROWS), min(_PATIENT_SECONDS / each, _FEWEST_ROWS), 1)
    return 1 << int(math.log2(rows))


def rebased(contributions: Tensor, old: float, new: float) -> Tensor:
    """Return the contributions from another baseline. The largest take most of the difference."""
    sizes = contributions.abs() if contributions.any() else torch.ones_like(contributions)
    return contributions + (old - new) * sizes / sizes.sum()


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
        self._predict = predict
        self._features = features
        self._row = row
        self._background = background
        self._prediction = prediction
        self._count = len(features.names)
        self._rows = len(background.scalars)

    def solve(self) -> tuple[Tensor, float]:
        """Return each feature's contribution, and the background's mean prediction."""
        nothing = torch.zeros(self._rows, self._count, dtype=torch.bool)
        baselines = self._worth(torch.arange(self._rows), lambda index: nothing[index])
        solve = self._exact if self._count <= EXACT_FEATURES else self._sampled
        return solve(baselines), float(baselines.mean())

    def _exact(self, baselines: Tensor) -> Tensor:
        """Try every subset of the features. A subset's number has a bit set for each member."""
        count = self._count
        subsets = torch.arange(2**count)
        bits = 2 ** torch.arange(count)
        members = (subsets[:, None] & bits).bool()
        proper = members[1:-1]
        others = torch.arange(self._rows).repeat(len(proper))
        found = self._worth(others, lambda index: proper[index // self._rows])
        whole = torch.tensor([self._prediction], dtype=torch.float64)
        worth = torch.cat([baselines.mean()[None], found.view(-1, self._rows).mean(1), whole])
        shares = [1 / (count * math.comb(count - 1, size)) for size in range(count)]
        weights = torch.tensor([*shares, 0], dtype=torch.float64)[members.sum(1)]
        gains = worth[subsets[:, None] | bits] - worth[:, None]
        return weights @ gains

    def _sampled(self, baselines: Tensor) -> Tensor:
        """Let the features join in one random order and in its reverse, for each background row.

        That is exact where no more than two of them interact.
        """
        steps = self._count - 1
        orders = np.tile(np.arange(self._count), (self._rows, 1))
        forward = torch.from_numpy(np.random.default_rng(0).permuted(orders, axis=1))
        ranks = torch.cat([forward, steps - forward])
        others = torch.arange(self._rows).repeat(2)
        between = self._worth(
            others.repeat_interleave(steps),
            lambda index: ranks[index // steps] <= (index % steps)[:, None],
        )
        first = baselines[others, None]
        last = torch.full_like(first, self._prediction)
        gains = torch.cat([first, between.view(-1, steps), last], 1).diff(dim=1)
        return gains.gather(1, ranks).mean(0)

    def _worth(self, others: Tensor, kept: Callable[[Tensor], Tensor]) -> Tensor:
        """Return a prediction for each of the background rows `others`.

        `kept` gives the row's own features in some of them, which on a wide table would not fit in
        memory all at once.
        """
        found = torch.empty(len(others), dtype=torch.float64)
        step = batch_rows(self._row, self._background)
        for start in range(0, len(others), step):
            index = torch.arange(start, min(start + step, len(others)))
            other = rows_of(self._background, others[index])
            found[index] = self._predict(self._features.mixed(kept(index), self._row, other))
        return found
