"""Categories as numbers that a tree can split on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.models.trees.tensors import Trees, require, require_finite, require_indices

CATEGORY_PARAMETERS = {
    # So many of a column's commonest categories also get a 0/1 column each.
    "max_cat_to_onehot": Parameter(int, 0, low=0, high=256),
    # A category's mean target counts so many extra rows at the overall mean.
    "cat_smooth": Parameter(float, 10.0, low=1e-3),
}
MEAN_COLUMNS = 4
"""The most columns that one categorical column's mean targets take.

More targets than this are projected on the principal axes in which the categories differ most.
"""


class CategoryTables(NamedTuple):
    """Each encoded column is a table, with a number for every code of one categorical column."""

    sources: Tensor
    """(encoded columns,) int32: the categorical column that each reads."""
    tables: Tensor
    """float32: the tables, end to end."""

    @staticmethod
    def none() -> CategoryTables:
        return CategoryTables(torch.zeros(0, dtype=torch.int32), torch.zeros(0))

    @staticmethod
    def join(parts: Sequence[CategoryTables]) -> CategoryTables:
        return CategoryTables(*map(torch.cat, zip(*parts, strict=True)))

    def check(self, counts: Sequence[int]) -> None:
        """Raise `Corrupt` unless these tables suit columns with `counts` codes."""
        kinds = self.sources.dtype, self.sources.dim(), self.tables.dtype
        require(kinds == (torch.int32, 1, torch.float32), "Its categories are of another kind.")
        require_indices("categorical column", self.sources, len(counts))
        size = int(self._sizes(counts).sum())
        require(self.tables.shape == (size,), "Its categories' sizes disagree.")
        require_finite(self.tables)

    def encoder(self, counts: Sequence[int]) -> Callable[[Tensor], Tensor]:
        """Return a map from codes, (rows, categorical columns), to (rows, encoded columns)."""
        if not len(self.sources):
            return lambda codes: torch.zeros(codes.shape[0], 0)
        sizes = self._sizes(counts)
        sources = self.sources.long()
        starts = sizes.cumsum(0) - sizes

        def encode(codes: Tensor) -> Tensor:
            places = codes.gather(1, sources.expand(codes.shape[0], -1)) + starts
            return self.tables.index_select(0, places.flatten()).view_as(places)

        return encode

    def coarsened(self, counts: Sequence[int], trees: Trees, first: int) -> CategoryTables:
        """Return tables that give the same paths down `trees`, and tell no more than that.

        The exact mean of a rare category would be a row's target, as would the difference between
        two folds' means. So each value moves up to the next threshold of its column. `first` is
        the trees' index of the first encoded column.
        """
        if not len(self.sources):
            return self
        is_split = ~trees.is_leaf()
        features = trees.features[is_split].numpy()
        order = np.argsort(features)
        bounds = np.searchsorted(features[order], first + np.arange(len(self.sources)))
        # The first piece holds the thresholds of the columns before `first`.
        _, *by_column = np.split(trees.thresholds[is_split].numpy()[order], bounds)
        exact = self.tables.split(self._sizes(counts).tolist())
        tables = []
        for table, used in zip(exact, by_column, strict=True):
            thresholds = np.unique(used)
            # A value beyond the last threshold needs a stand-in that is beyond it too.
            above_all = 2 * np.abs(thresholds).max(initial=0) + 1
            steps = np.append(thresholds, above_all).astype(np.float32)
            tables.append(torch.from_numpy(steps[np.searchsorted(thresholds, table.numpy())]))
        return CategoryTables(self.sources, torch.cat(tables))

    def _sizes(self, counts: Sequence[int]) -> Tensor:
        return torch.tensor(counts, dtype=torch.int64)[self.sources]
