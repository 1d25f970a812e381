"""Writing a stored model as the body of a function: exactly, or else by distilling it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from pg_automl.common.errors import BadData, WrongState
from pg_automl.common.layout import Notice
from pg_automl.data.shards import Manifest
from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.exact import exact_members
from pg_automl.inference.compiling.formula import CompiledMember, ScoreFormula
from pg_automl.inference.compiling.function import function_body
from pg_automl.inference.compiling.inputs import check_inputs
from pg_automl.inference.understanding.samples import ShardRows
from pg_automl.models import blobs
from pg_automl.protocol.compiling import (
    FunctionOutline,
    FunctionScores,
    OutlineFunction,
    SampleRows,
    WriteFunction,
    WrittenFunction,
)
from pg_automl.service import distilling, feature_importance
from pg_automl.service.operations.predicting import Opened, shard
from pg_automl.service.session import Session, handles
from pg_automl.training.distilling.teaching import student_predictions

_MOST_TEST_ROWS = 50_000
"""Both are scored on the same rows, so this tells their errors apart to well under 1%."""
_ESTIMATED = Notice(
    "the function is distilled from the model; its score is estimated from how far the two differ"
    " on made-up rows, and the option test_table would measure it"
)


@dataclass
class _Compilation:
    answer: Answer
    max_terms: int
    max_loss: float
    members: list[CompiledMember] | None
    """None where the model must be distilled."""


@handles(OutlineFunction)
def outline_function(session: Session, request: OutlineFunction) -> FunctionOutline:
    model = session.get(Opened).model
    check_inputs(model.encoder, model.card.layout)
    answer = Answer.of(model, request.target, request.positive)
    members = exact_members(model, answer, request.max_terms)
    if members is None and not request.has_test_rows and answer.held_out_score(model) is None:
        raise WrongState(
            f"this model must be distilled, and has no held-out {answer.metric} to judge that by",
            "Pass the option test_table, with rows that it has not learnt from.",
        )
    session.put(_Compilation(answer, request.max_terms, request.max_loss, members))
    exact = members is not None
    return FunctionOutline("text" if answer.is_label else "float8", answer.meaning, exact)


@handles(SampleRows)
def sample_rows(session: Session, request: SampleRows) -> bytes:
    encoder = session.get(Opened).model.encoder
    shard(session, False)
    manifest = session.workload.manifest
    if not manifest.shards:
        raise BadData("the test table has no rows")
    most = min(_MOST_TEST_ROWS, feature_importance.rows_that_fit(encoder))
    sample = ShardRows(session.store.folder, manifest, session.check).sample(most)
    return session.store.path(feature_importance.store_rows(session, encoder, sample)).read_bytes()


@handles(WriteFunction)
def write_function(session: Session, request: WriteFunction) -> WrittenFunction:
    opened = session.get(Opened)
    model = opened.model
    plan = session.get(_Compilation)
    answer = plan.answer
    score = answer.held_out_score(model)
    if plan.members is not None:
        scores = FunctionScores(answer.metric, score, score, 0.0)
        if request.test_rows is not None:
            opened.distribute(Manifest(model.encoder, ()), False)
            scores = _measured(session, answer, None, request.test_rows)
        temperature = model.card.temperature
        write = partial(function_body, model.card, answer, plan.members, temperature)
        return WrittenFunction(tuple(map(write, request.forms)), scores, ())

    notices = list(shard(session, False))
    student, estimate = _student(session, plan, score)
    if request.test_rows is None:
        assert estimate
        scores = estimate
        notices.append(_ESTIMATED)
    else:
        scores = _measured(session, answer, student, request.test_rows)
    write = partial(function_body, model.card, answer, [CompiledMember(student)], 1.0)
    return WrittenFunction(tuple(map(write, request.forms)), scores, tuple(notices))


def _student(
    session: Session, plan: _Compilation, score: float | None
) -> tuple[ScoreFormula, FunctionScores | None]:
    """Return one of half the terms if that loses at most half of what it may, since it is quicker.

    Test rows have no part in that choice, so without a held-out `score` it gets all the terms.
    """
    opened = session.get(Opened)
    answer = plan.answer
    taught, unseen = distilling.teach_mixtures(session, opened.model, opened.name, answer)
    if score is None:
        return distilling.learn(session, opened.model, answer, taught, plan.max_terms), None
    for terms in (plan.max_terms // 2, plan.max_terms):
        student = distilling.learn(session, opened.model, answer, taught, terms)
        predictions = student_predictions(answer, student, unseen)
        estimate = answer.estimated(score, unseen.predictions, predictions)
        if estimate.added <= plan.max_loss / 2:
            break
    return student, estimate


def _measured(
    session: Session, answer: Answer, student: ScoreFormula | None, test_rows: bytes
) -> FunctionScores:
    """Without a student, the function is the model."""
    opened = session.get(Opened)
    taught = distilling.teach(session, opened.name, answer, session.store.write(test_rows))
    stored = blobs.unpack("sample", test_rows)
    column = sum(
        other.head.target_columns for other in opened.model.encoder.targets[: answer.place]
    )
    predictions = student_predictions(answer, student, taught) if student else taught.predictions
    actual = stored["targets"][:, column].numpy()
    return answer.measured(actual, stored["weight"].numpy(), taught.predictions, predictions)
