"""A whole function's body: its inputs, its members, and from their sums to its answer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pg_automl.data.encoder import Target
from pg_automl.inference.compiling import literals
from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.body import FunctionBody
from pg_automl.inference.compiling.formula import CompiledMember
from pg_automl.inference.compiling.inputs import read_inputs
from pg_automl.inference.compiling.literals import number
from pg_automl.inference.compiling.scaling import scaled_numbers
from pg_automl.inference.compiling.sums import FormulaWriter
from pg_automl.inference.model import ModelCard
from pg_automl.protocol.compiling import FunctionArgument

_LEAST_EXPONENT = -300
"""PostgreSQL raises an error where `exp` underflows. This leaves room for a few products."""


def function_body(
    card: ModelCard,
    answer: Answer,
    members: Sequence[CompiledMember],
    temperature: float,
    arguments: Sequence[FunctionArgument],
) -> str:
    body = FunctionBody()
    by_column = {argument.column: argument for argument in arguments}
    read = read_inputs(body, card.encoder, card.layout, by_column)
    writer = FormulaWriter(body, scaled_numbers(body, card.encoder, read), read.categories)
    if not answer.target.labels:
        total = body.assign("mean", "float8", "0")
        for member in members:
            (score,) = writer.write(member.formula)
            _to_own_units(body, score, answer.target, member.uses_softplus)
            body.add(f"{total} := {total} + {number(member.share)} * {score};")
        body.add(f"RETURN {total};")
        return body.text()
    count = len(members[0].formula.scores)
    chances = _zeros(body, count)
    for member in members:
        _add_softmax(body, chances, writer.write(member.formula), member.share)
    if temperature != 1:
        powers = [f"ln({chances}[{at + 1}]) / {number(temperature)}" for at in range(count)]
        chances = _zeros(body, count)
        _add_softmax(body, chances, powers, 1.0)
    if answer.positive is None:
        _return_label(body, chances, answer)
    else:
        # A student of one class's probability has two scores, whatever the model has.
        place = answer.positive if count == len(answer.target.labels) else 1
        body.add(f"RETURN {chances}[{place + 1}];")
    return body.text()


def _to_own_units(body: FunctionBody, score: str, target: Target, uses_softplus: bool) -> None:
    """Do to a variable what a `HeadPostprocessor` does."""
    body.add(f"{score} := {score} * {number(target.scale[0])} + {number(target.center[0])};")
    factor = target.balance
    if target.log:
        top = math.asinh(target.log.greatest / target.log.unit)
        inside = f"least(greatest({score}, {number(-top)}), {number(top)})"
        straight = f"{number(target.log.greatest)} * ({score} - {inside})"
        body.add(f"{score} := {number(target.log.unit)} * sinh({inside}) + {straight};")
        factor *= target.log.correction
    body.add(f"{score} := {number(factor)} * {score};")
    if uses_softplus:
        width = number(max(min(target.center[0], target.scale[0]), 1e-30))
        bend = f"ln(1 + exp(greatest(-abs({score} / {width}), {_LEAST_EXPONENT})))"
        body.add(f"{score} := greatest({score}, 0) + {width} * {bend};")
    elif target.nonnegative:
        body.add(f"{score} := greatest({score}, 0);")


def _zeros(body: FunctionBody, count: int) -> str:
    return body.assign("chances", "float8[]", literals.numbers([0] * count))


def _add_softmax(body: FunctionBody, chances: str, scores: list[str], share: float) -> None:
    body.add(f"""
DECLARE
    odds float8[] := {literals.array(scores, "float8")};
    top float8 := greatest({", ".join(scores)});
    total float8 := 0;
BEGIN
    FOR i IN 1..{len(scores)} LOOP
        odds[i] := exp(greatest(odds[i] - top, {_LEAST_EXPONENT}));
        total := total + odds[i];
    END LOOP;
    FOR i IN 1..{len(scores)} LOOP
        {chances}[i] := {chances}[i] + {number(share)} * odds[i] / total;
    END LOOP;
END;
""")


def _return_label(body: FunctionBody, chances: str, answer: Answer) -> None:
    """Choose as the model's `Decision` does."""
    decision = answer.decision
    count = len(answer.target.labels)
    if decision.threshold is not None:
        own = f"{chances}[{(decision.positive or 0) + 1}]"
        body.add(f"{own} := CASE WHEN {own} >= {number(decision.threshold)} THEN 2 ELSE -1 END;")
    elif decision.weights:
        weighed = [f"{chances}[{at + 1}] * {number(w)}" for at, w in enumerate(decision.weights)]
        body.add(f"{chances} := {literals.array(weighed, 'float8')};")
    best = f"greatest({', '.join(f'{chances}[{at + 1}]' for at in range(count))})"
    body.add(f"RETURN ({literals.texts(answer.target.parts)})[array_position({chances}, {best})];")
