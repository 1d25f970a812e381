"""Writing a stored model as the body of a function: exactly, or else by distilling it."""

from __future__ import annotations

from dataclasses import dataclass

from pg_automl.common.errors import BadData, WrongState
from pg_automl.common.layout import Notice
from pg_automl.data.shards import Manifest
from pg_automl.inference.compiling.answer import Answer
from pg_automl.inference.compiling.exact import exact_members
from pg_automl.inference.compiling.formula import CompiledMember, Formula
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
    session.put(_Compilation(answer, request.max_terms, members))
    result = "text" if answer.is_label else "float8"
    return FunctionOutline(result, answer.meaning, members is not None)  # type: ignore[arg-type]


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
        body = function_body(model.card, answer, plan.members, temperature, request.arguments)
        return WrittenFunction(body, scores, ())

    notices = list(shard(session, False))
    student, unseen = distilling.distil(session, model, opened.name, answer, plan.max_terms)
    if request.test_rows is None:
        assert score is not None
        predictions = student_predictions(answer, student, unseen)
        scores = answer.estimated(score, unseen.predictions, predictions)
        notices.append(_ESTIMATED)
    else:
        scores = _measured(session, answer, student, request.test_rows)
    body = function_body(model.card, answer, [CompiledMember(student)], 1.0, request.arguments)
    return WrittenFunction(body, scores, tuple(notices))


def _measured(
    session: Session, answer: Answer, student: Formula | None, test_rows: bytes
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
