"""Piecewise-linear encoding of numbers, with edges where the target changes.

A feed-forward network learns thresholds and narrow peaks slowly, which is where boosted trees beat
it. This hands it the splits that a tree would make (after Gorishniy, Rubachev and Babenko, "On
Embeddings for Numerical Features in Tabular Deep Learning", NeurIPS 2022).
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pg_automl.common.schema import Head
from pg_automl.models.batch import Batch

_MOST_ROWS = 50_000
"""More rows would not move an edge, and each column is sorted."""
_MOST_CELLS = 512
"""The places at which a column may be split, as in a histogram of boosted trees."""
_MOST_RESPONSES = 32
"""Each cell keeps a running total of each response, so their number is bounded."""
_FEWEST_IN_BIN = 5
"""A narrower bin would fit noise, and its edges would be nearly all the values."""


class Bins(nn.Module):
    """(rows, `count`): how far each row is through each bin, from 0 to 1, less the mean of that.

    The bins go to the columns that need them most. Any that are left over give zeros, or with
    `fill` halve the bins that hold most rows.
    """

    columns: Tensor
    lines: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("columns", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("lines", torch.zeros(3, count))  # start, slope, mean

    @staticmethod
    def side_by_side(parts: Sequence[Bins]) -> Bins:
        whole = Bins(0)
        whole.columns = torch.cat([part.columns for part in parts])
        whole.lines = torch.cat([part.lines for part in parts], 1)
        return whole

    def forward(self, numbers: Tensor) -> Tensor:
        start, slope, mean = self.lines
        return ((numbers.index_select(1, self.columns) - start) * slope).clamp(0, 1) - mean

    def same_as(self, other: Bins) -> bool:
        return torch.equal(self.columns, other.columns) and torch.equal(self.lines, other.lines)

    def place(
        self, batches: Iterable[Batch], heads: Sequence[Head], fill: bool = False
    ) -> Iterator[None]:
        """Place the bins, and yield after each column."""
        numbers, targets = _sample(batches)
        responses, freedom = _responses(targets, heads)
        columns = []
        for values in numbers.numpy().T:
            columns.append(_Column(values, responses))
            yield
        # A split's gain is about chi-squared where the column says nothing about the target.
        least_gain = freedom + 4 * math.sqrt(2 * freedom)
        _split(columns, len(self.columns), least_gain, fill)
        bins = [
            (index, low, 1 / (high - low))
            for index, column in enumerate(columns)
            for low, high in itertools.pairwise(sorted(column.edges))
        ]
        found = torch.tensor(bins).reshape(-1, 3).T
        self.lines.zero_()
        self.columns[: len(bins)] = found[0]
        self.lines[:2, : len(bins)] = found[1:]
        self.lines[2] = self(numbers.to(self.lines.device)).mean(0)


class _Column:
    """One column's distinct values, or runs of them, with running totals of rows and responses."""

    def __init__(self, values: np.ndarray, responses: np.ndarray) -> None:
        order = np.argsort(values)
        # Rounding keeps two edges from lying so close that the slope between them overflows.
        self.values = values[order].astype(np.float64).round(6)
        starts = np.flatnonzero(np.diff(self.values, prepend=-np.inf))
        starts = starts[:: math.ceil(len(starts) / _MOST_CELLS)]
        self.rows = np.append(starts, len(values))
        cells = np.add.reduceat(responses[order], starts)
        self.totals = np.concatenate([np.zeros_like(cells[:1]), cells.cumsum(0)])
        self.edges: set[float] = set()

    def best_split(self, first: int, last: int) -> tuple[float, int]:
        """Return the fall in squared error, and the cell, of the best split of `first:last`."""
        if last - first < 2 or len(self.rows) <= 3:  # a flag gains nothing from bins
            return 0.0, first
        rows = self.rows[first + 1 : last]
        totals = self.totals[first + 1 : last]
        left = rows - self.rows[first]
        right = self.rows[last] - rows
        gap = (totals - self.totals[first]) / left[:, None]
        gap -= (self.totals[last] - totals) / right[:, None]
        gains = np.square(gap).sum(1) * left * right / (left + right)
        gains *= np.minimum(left, right) >= _FEWEST_IN_BIN
        return float(gains.max()), first + 1 + int(gains.argmax())

    def even_split(self, first: int, last: int) -> tuple[float, int]:
        """Return the smaller side's share of all rows, and the cell, of the most even split."""
        rows = self.rows[first:last]
        smaller = np.minimum(rows - rows[0], self.rows[last] - rows)
        smaller *= (smaller >= _FEWEST_IN_BIN) & (len(self.rows) > 3)
        return float(smaller.max() / self.rows[-1]), first + int(smaller.argmax())

    def edges_at(self, cell: int) -> set[float]:
        """Return the edges of a split before `cell`: a step beside a common value, or a bend."""
        row = self.rows[cell]
        values = self.values
        below = values[row - 1]
        above = values[row]
        common = below == values[row - _FEWEST_IN_BIN] or above == values[row + _FEWEST_IN_BIN - 1]
        return {values[0], values[-1], *((below, above) if common else ((below + above) / 2,))}


def _split(columns: Sequence[_Column], bins: int, least_gain: float, fill: bool) -> None:
    """Grow a tree on each column, always by the best split of any, until the bins are spent."""
    queue: list[tuple[float, int, int, int, int]] = []

    def consider(index: int, first: int, last: int) -> None:
        gain, cell = columns[index].best_split(first, last)
        if gain <= least_gain:
            gain, cell = columns[index].even_split(first, last) if fill else (0, first)
        if gain:
            heapq.heappush(queue, (-gain, index, first, cell, last))

    for index, column in enumerate(columns):
        consider(index, 0, len(column.rows) - 1)
    while queue:
        _, index, first, cell, last = heapq.heappop(queue)
        column = columns[index]
        edges = column.edges | column.edges_at(cell)
        bins -= len(edges) - max(len(column.edges), 1)
        if bins < 0:
            return
        column.edges = edges
        consider(index, first, cell)
        consider(index, cell, last)


def _sample(batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    numbers = []
    targets = []
    rows = 0
    for batch in batches:
        assert batch.targets is not None
        numbers.append(batch.numbers.cpu())
        targets.append(batch.targets.cpu())
        rows += len(batch)
        if rows >= _MOST_ROWS:
            break
    return torch.cat(numbers)[:_MOST_ROWS], torch.cat(targets)[:_MOST_ROWS]


def _responses(targets: Tensor, heads: Sequence[Head]) -> tuple[np.ndarray, int]:
    """Return the targets as centred columns, and their degrees of freedom.

    A missing one is the mean.
    """
    parts = []
    freedom = 0
    widths = [head.target_columns for head in heads]
    for head, values in zip(heads, targets.split(widths, 1), strict=True):
        if head.kind == "class":
            width = min(head.width, _MOST_RESPONSES)  # further classes share columns
            part = (values % width == torch.arange(width)).float()
            part = part.masked_fill(values.isnan(), torch.nan)
            variance = part.nanmean(0)  # as in Pearson's test
            freedom += width - 1
        else:
            part = values[:, :_MOST_RESPONSES]
            variance = (part - part.nanmean(0)).square().nanmean(0)
            freedom += part.shape[1]
        parts.append(((part - part.nanmean(0)) / variance.sqrt()).nan_to_num(0, 0, 0))
    return torch.cat(parts, 1).double().numpy(), freedom
