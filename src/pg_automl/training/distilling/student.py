"""A student of limited size: a small network, and boosted trees on what that misses.

A teacher's predictions have no noise, so the trees take large steps, and all their leaves are
fitted again as more are added. A forest of one size then comes much closer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pg_automl.inference.compiling.formula import (
    DecisionTree,
    LinearScore,
    ScoreFormula,
    decision_trees,
    lookups_of,
    table_size,
)
from pg_automl.training.distilling.network import learn_network
from pg_automl.training.trees.booster import Block, binned
from pg_automl.training.trees.encoding import CategoryEncoding, encode_column
from pg_automl.training.trees.objectives import Objective, Squared

_NETWORK_SHARE = 0.6
"""The most of the terms that the network takes."""
_MOST_UNITS = 32
"""A row pays for every term of a network, and for only one path through a tree."""
_MOST_LEAVES = 64
"""Of two forests with as many leaves, the one of fewer trees is quicker."""
_FEWEST_ROUNDS = 8
"""With many classes, trees are made smaller so that each class has this many."""
_BOOSTING = {"learning_rate": 0.4, "min_data_in_leaf": 20, "lambda_l2": 1.0, "max_delta_step": 2.0}
_STAGES = 4
"""The leaves are fitted again after each, in two passes."""
_BINS = 255
_ENCODING = CategoryEncoding(one_hot=4, smoothing=10.0)
_PRIOR_ROWS = 5.0
"""A leaf moves as if so many more rows were content with it."""
_LONGEST_STEP = 2.0
"""In log odds. Newton's step would overshoot where a probability is nearly 0 or 1."""

_Grown = tuple[int, DecisionTree, np.ndarray]
"""An output, one of its trees, and each row's leaf there."""


def learn_student(
    numbers: np.ndarray,
    codes: np.ndarray,
    counts: Sequence[int],
    directions: Sequence[int],
    objective: Objective,
    max_terms: int,
    check: Callable[[], object],
) -> ScoreFormula:
    """`numbers` and `codes` are (columns, rows), and `counts` has each column's number of codes.

    With `directions`, as in `Schema.monotone`, it is only trees, whose leaves stay as they grew.
    """
    outputs = len(objective.targets)
    per_score = len(numbers) + sum(map(table_size, counts))
    units = int(_NETWORK_SHARE * max_terms - outputs * per_score) // (per_score + outputs)
    scores = [LinearScore(base) for base in objective.start().tolist()]
    hidden: list[LinearScore] = []
    if per_score and units >= 0 and not directions:
        units = min(units, _MOST_UNITS)
        scores, hidden = learn_network(numbers, codes, counts, objective, units, check)
    formula = ScoreFormula(scores, [[] for _ in scores], units=hidden)
    centred = objective.targets - objective.targets.mean(1, keepdims=True)
    for source, count in enumerate(counts):
        weights = objective.weights[0]
        tables, _ = encode_column(source, codes[source], count, centred, weights, _ENCODING)
        formula.lookups += lookups_of(tables, tuple(counts))
    room = (max_terms - formula.size) // outputs
    _add_trees(formula, numbers, codes, directions, objective, room, check)
    return formula


def _add_trees(
    formula: ScoreFormula,
    numbers: np.ndarray,
    codes: np.ndarray,
    directions: Sequence[int],
    objective: Objective,
    room: int,
    check: Callable[[], object],
) -> None:
    """Give each output up to `room` leaves."""
    leaves = min(room // _FEWEST_ROUNDS, _MOST_LEAVES)
    columns = formula.columns(numbers, codes)
    if leaves < 2 or not len(columns):
        return
    table = binned(columns.T, _BINS)
    scores = formula.predict(numbers, codes).astype(np.float32)
    params: dict[str, Any] = {**_BOOSTING, "num_leaves": leaves}
    if directions:
        params["monotone_constraints"] = [*directions, *(0 for _ in formula.lookups)]
    grown: list[_Grown] = []
    for rounds in np.array_split(range(room // leaves), _STAGES):
        block = Block(table, objective, scores, params, 0)
        for _ in rounds:
            check()
            block.boost()
        scores = block.scores()
        trees = block.trees()
        for output, forest in enumerate(formula.forests):
            for tree in decision_trees(trees, output):
                forest.append(tree)
                grown.append((output, tree, tree.reached(columns)))
        for _ in range(0 if directions else 2):
            _refit_leaves(grown, objective, scores)


def _refit_leaves(grown: list[_Grown], objective: Objective, scores: np.ndarray) -> None:
    """Take a Newton step in each tree's leaves in turn, and keep `scores` up to date."""
    slopes, curvatures = objective.derivatives(scores)
    if not isinstance(objective, Squared):
        curvatures = np.maximum(curvatures, np.abs(slopes) / _LONGEST_STEP)
    prior = _PRIOR_ROWS * curvatures.mean()
    for output, tree, reached in grown:
        places = reached.astype(np.intp)
        pulls = np.bincount(places, slopes[output], len(tree.leaves))
        steps = -pulls / (np.bincount(places, curvatures[output], len(tree.leaves)) + prior)
        tree.leaves += steps
        moves = steps.astype(np.float32)[places]
        scores[output] += moves
        slopes[output] += curvatures[output] * moves
