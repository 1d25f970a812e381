"""What a compiled function computes: sums of lines, tables and trees, over a `Batch`'s inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pg_automl.models.trees.categories import CategoryTables
from pg_automl.models.trees.tensors import Trees

_CURVE_SIZE = 3
"""A size counts terms: leaves, slopes and tables. A curve's SQL is as long as three of them."""
_CODES_IN_A_TERM = 32
"""The server parses so many numbers of a table in the time that it takes for a term."""


def table_size(codes: int) -> int:
    return 1 + codes // _CODES_IN_A_TERM


class Polyline(NamedTuple):
    """A piecewise-linear function of one number, which is flat beyond its knots."""

    knots: np.ndarray
    values: np.ndarray


class Lookup(NamedTuple):
    """A number for each code of one categorical column."""

    source: int
    table: np.ndarray


class Fork(NamedTuple):
    """A row goes left unless its column is above the threshold. A child that is an int is a leaf.

    The columns are the numbers, and then the member's lookups.
    """

    column: int
    threshold: float
    left: Fork | int
    right: Fork | int


@dataclass
class DecisionTree:
    root: Fork | int
    leaves: np.ndarray

    def forks(self) -> Iterator[Fork]:
        waiting = [self.root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Fork):
                yield node
                waiting += [node.left, node.right]

    def reached(self, columns: np.ndarray) -> np.ndarray:
        """Return each row's leaf, given (columns, rows)."""
        found = np.empty(columns.shape[1], np.min_scalar_type(len(self.leaves)))
        waiting = [(self.root, np.arange(len(found)))]
        while waiting:
            node, rows = waiting.pop()
            if isinstance(node, Fork):
                above = columns[node.column][rows] > node.threshold
                waiting += [(node.left, rows[~above]), (node.right, rows[above])]
            else:
                found[rows] = node
        return found


@dataclass
class LinearScore:
    """The sum of a constant, and of a term for some of the numbers, categories and units."""

    base: float = 0.0
    slopes: dict[int, float] = field(default_factory=dict)
    curves: dict[int, Polyline] = field(default_factory=dict)
    tables: list[Lookup] = field(default_factory=list)
    unit_slopes: dict[int, float] = field(default_factory=dict)

    @property
    def size(self) -> int:
        tables = sum(table_size(len(table)) for _, table in self.tables)
        return len(self.slopes) + _CURVE_SIZE * len(self.curves) + tables + len(self.unit_slopes)

    def predict(self, numbers: np.ndarray, codes: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Each argument is (columns, rows)."""
        total = np.full(numbers.shape[1], self.base)
        for number, slope in self.slopes.items():
            total += slope * numbers[number]
        for number, curve in self.curves.items():
            total += np.interp(numbers[number], curve.knots, curve.values)
        for source, table in self.tables:
            total += table[codes[source]]
        for unit, slope in self.unit_slopes.items():
            total += slope * units[unit]
        return total


@dataclass
class ScoreFormula:
    """One member's outputs before their link: each is a linear score, and the sum of some trees."""

    scores: list[LinearScore]
    forests: list[list[DecisionTree]]
    lookups: list[Lookup] = field(default_factory=list)
    units: list[LinearScore] = field(default_factory=list)
    """A hidden layer. Each unit is its score, or zero where that is negative."""

    @property
    def size(self) -> int:
        leaves = sum(len(tree.leaves) for forest in self.forests for tree in forest)
        return leaves + sum(score.size for score in (*self.scores, *self.units))

    def columns(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return what the trees split on. All three are (columns, rows)."""
        return np.vstack([numbers, *(table[codes[source]] for source, table in self.lookups)])

    def predict(self, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return (outputs, rows), given (columns, rows) of each."""
        none = np.empty(0)
        units = np.array([unit.predict(numbers, codes, none).clip(0) for unit in self.units])
        outputs = np.array([score.predict(numbers, codes, units) for score in self.scores])
        columns = self.columns(numbers, codes)
        for output, forest in zip(outputs, self.forests, strict=True):
            for tree in forest:
                output += tree.leaves[tree.reached(columns)]
        return outputs


class CompiledMember(NamedTuple):
    formula: ScoreFormula
    share: float = 1.0
    """Of the prediction."""
    uses_softplus: bool = False


def decision_trees(trees: Trees, group: int) -> list[DecisionTree]:
    """Return the boosted trees that add to one output."""
    lefts = trees.lefts.tolist()
    features = trees.features.tolist()
    thresholds = trees.thresholds.tolist()
    values = np.zeros(len(lefts))
    values[trees.is_leaf().numpy()] = trees.leaves[:, 0].numpy()

    def subtree(node: int, leaves: list[int]) -> Fork | int:
        if lefts[node] == node:
            leaves.append(node)
            return len(leaves) - 1
        left = subtree(lefts[node], leaves)
        right = subtree(lefts[node] + 1, leaves)
        return Fork(features[node], thresholds[node], left, right)

    found = []
    for root in trees.roots[trees.groups == group].tolist():
        leaves: list[int] = []
        top = subtree(root, leaves)
        found.append(DecisionTree(top, values[leaves]))
    return found


def lookups_of(categories: CategoryTables, counts: tuple[int, ...]) -> list[Lookup]:
    sources = categories.sources.tolist()
    tables = categories.tables.split([counts[source] for source in sources]) if sources else ()
    return [Lookup(source, table.numpy()) for source, table in zip(sources, tables, strict=True)]
