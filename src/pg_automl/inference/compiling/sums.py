"""A `ScoreFormula` in SQL.

A function's first call and each later statement cost in proportion to its expressions, and whole
numbers make the shortest ones. So a tree compares a column's rank among the thresholds, and its
leaves are in fixed point.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pg_automl.inference.compiling.body import FunctionBody
from pg_automl.inference.compiling.formula import (
    DecisionTree,
    Fork,
    LinearScore,
    Polyline,
    ScoreFormula,
)
from pg_automl.inference.compiling.literals import integers, number, numbers, rounded_numbers

_TERMS = 25
"""In one statement. A longer sum is a deeper expression, which takes more of the server's stack."""
_LEAF_STEPS = 2**26
"""The largest sum of a statement's trees, in its unit. float32 has a quarter as many."""


class FormulaWriter:
    """Members share the variables for the numbers, and only those that some member reads."""

    def __init__(
        self, body: FunctionBody, scaled: Sequence[str], categories: Sequence[str]
    ) -> None:
        self._body = body
        self._scaled = scaled
        self._categories = categories
        self._numbers: dict[int, str] = {}

    def write(self, formula: ScoreFormula) -> list[str]:
        """Return a variable for each of its outputs."""
        units = []
        for unit in formula.units:
            units.append(self._sum("unit", self._terms(unit, [])))
            self._body.add(f"{units[-1]} := greatest({units[-1]}, 0);")
        outputs = [self._sum("score", self._terms(score, units)) for score in formula.scores]
        tests = self._tests(formula)
        for output, forest in zip(outputs, formula.forests, strict=True):
            for start in range(0, len(forest), _TERMS):
                self._add_trees(output, forest[start : start + _TERMS], tests)
        return outputs

    def _number(self, column: int) -> str:
        if column not in self._numbers:
            self._numbers[column] = self._body.assign("x", "float8", self._scaled[column])
        return self._numbers[column]

    def _terms(self, score: LinearScore, units: list[str]) -> list[str]:
        terms = [number(score.base)]
        terms += [f"{number(slope)} * {self._number(at)}" for at, slope in score.slopes.items()]
        terms += [_curve(curve, self._number(at)) for at, curve in score.curves.items()]
        for source, table in score.tables:
            terms.append(f"({rounded_numbers(table)})[{self._categories[source]}]")
        terms += [f"{number(slope)} * {units[at]}" for at, slope in score.unit_slopes.items()]
        return terms

    def _sum(self, stem: str, terms: list[str]) -> str:
        total = self._body.assign(stem, "float8", " + ".join(terms[:_TERMS]))
        for start in range(_TERMS, len(terms), _TERMS):
            self._body.add(f"{total} := {total} + {' + '.join(terms[start : start + _TERMS])};")
        return total

    def _tests(self, formula: ScoreFormula) -> dict[tuple[int, float], str]:
        """Return, by column and threshold, the condition under which a row goes left."""
        by_column = defaultdict(set)
        for tree in (tree for forest in formula.forests for tree in forest):
            for fork in tree.forks():
                by_column[fork.column].add(fork.threshold)
        tests = {}
        for column, used in sorted(by_column.items()):
            thresholds = np.array(sorted(used), np.float32)
            if column < len(self._scaled):
                # A float8 rounds to a float32 above the threshold from halfway to the next one on.
                halfway = (thresholds + np.nextafter(thresholds, np.inf).astype(np.float64)) / 2
                value = f"width_bucket({self._number(column)}, {numbers(halfway)})"
            else:
                source, table = formula.lookups[column - len(self._scaled)]
                ranks = np.searchsorted(thresholds, table)
                value = f"({integers(ranks)})[{self._categories[source]}]"
            rank = self._body.assign("r", "int4", value)
            for place, threshold in enumerate(thresholds.tolist(), start=1):
                tests[column, threshold] = f"{rank} < {place}"
        return tests

    def _add_trees(
        self, output: str, trees: list[DecisionTree], tests: dict[tuple[int, float], str]
    ) -> None:
        unit = sum(np.abs(tree.leaves).max() for tree in trees) / _LEAF_STEPS or 1.0
        cases = [
            _case(tree.root, np.rint(tree.leaves / unit).astype(int).tolist(), tests)
            for tree in trees
        ]
        total = "\n    + ".join(cases)
        self._body.add(f"{output} := {output} + {number(unit)} * (\n    {total});")


def _case(node: Fork | int, leaves: list[int], tests: dict[tuple[int, float], str]) -> str:
    branches = []
    while isinstance(node, Fork):
        test = tests[node.column, node.threshold]
        branches.append(f"WHEN {test} THEN {_case(node.left, leaves, tests)}")
        node = node.right
    return f"CASE {' '.join(branches)} ELSE {leaves[node]} END" if branches else str(leaves[node])


def _curve(curve: Polyline, value: str) -> str:
    slopes = np.diff(curve.values) / np.diff(curve.knots)
    bases = curve.values[:-1] - slopes * curve.knots[:-1]
    piece = f"width_bucket({value}, {numbers(curve.knots)}) + 1"
    base = f"({numbers([curve.values[0], *bases, curve.values[-1]])})[{piece}]"
    return f"({base} + ({numbers([0, *slopes, 0])})[{piece}] * {value})"
