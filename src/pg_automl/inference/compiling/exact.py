"""The members that a function can hold as they are: boosted trees and linear models."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.formula import (
    CompiledMember,
    LinearScore,
    Lookup,
    Polyline,
    ScoreFormula,
    decision_trees,
    lookups_of,
)
from pg_automl.inference.model import Model
from pg_automl.models.linear.network import LinearNetwork
from pg_automl.models.trees.forest import Forest

_LEAST_SLOPE = 1e-30
"""A bin that is flatter is one of those left over, which give zeros."""


def exact_members(model: Model, answer: Answer, max_terms: int) -> list[CompiledMember] | None:
    """Return None if a member is of another sort, or if together they have too many terms."""
    members = []
    room = max_terms
    total = sum(card.weight for card in model.card.members)
    for member, card, postprocessor in zip(
        model.networks, model.card.members, model.postprocessors, strict=True
    ):
        head = postprocessor.heads[answer.place]
        if not (head.link == "softmax" if answer.target.labels else head.standardised):
            return None
        if isinstance(member, LinearNetwork):
            formula = _of_linear(member, answer)
        elif isinstance(member, Forest) and _is_plain(member, room):
            formula = _of_forest(member, answer)
        else:
            return None
        room -= formula.size
        if room < 0:
            return None
        members.append(CompiledMember(formula, card.weight / total, head.uses_softplus))
    return members


def _is_plain(forest: Forest, most_leaves: int) -> bool:
    is_small = len(forest.trees.leaves) <= most_leaves * forest.group_count
    return is_small and not forest.averaged and forest.width == forest.schema.numbers


def _of_forest(forest: Forest, answer: Answer) -> ScoreFormula:
    outputs = range(answer.span.start, answer.span.stop)
    return ScoreFormula(
        [LinearScore(float(forest.base[output])) for output in outputs],
        [decision_trees(forest.trees, output) for output in outputs],
        lookups_of(forest.categories, forest.schema.categories),
    )


def _of_linear(network: LinearNetwork, answer: Answer) -> ScoreFormula:
    weights = network.weight[:, answer.span].double().numpy()
    biases = network.bias[answer.span].double().numpy()
    if answer.target.labels:  # only differences count, so the first class needs no terms
        weights = weights - weights[:, :1]
        biases = biases - biases[0]
    scores = [_score(network, own, bias) for own, bias in zip(weights.T, biases, strict=True)]
    return ScoreFormula(scores, [[] for _ in scores])


def _score(network: LinearNetwork, weights: np.ndarray, bias: float) -> LinearScore:
    """Gather a column's bins into one curve, and its flags into one table."""
    schema = network.schema
    starts, slopes, means = network.bins.lines.double().numpy()
    of_numbers, of_bins, of_flags = np.split(weights, np.cumsum([schema.numbers, len(starts)]))
    score = LinearScore(float(bias - means @ of_bins))
    score.slopes = {at: weight for at, weight in enumerate(of_numbers.tolist()) if weight}
    columns = network.bins.columns.numpy()
    is_used = (np.abs(slopes) > _LEAST_SLOPE) & (of_bins != 0)
    for column in np.unique(columns[is_used]).tolist():
        own = is_used & (columns == column)
        knots = np.unique([starts[own], starts[own] + 1 / slopes[own]])
        values = ((knots[:, None] - starts[own]) * slopes[own]).clip(0, 1) @ of_bins[own]
        score.curves[column] = Polyline(knots, values)
    flags = defaultdict(list)
    one_hot = network.one_hot
    for source, *flag in zip(
        one_hot.columns.tolist(), one_hot.codes.tolist(), of_flags, strict=True
    ):
        flags[source].append(flag)
    for source, pairs in flags.items():
        codes, own_weights = zip(*pairs, strict=True)
        if any(own_weights):
            table = np.bincount(codes, own_weights, schema.categories[source])
            score.tables.append(Lookup(source, table))
    return score
