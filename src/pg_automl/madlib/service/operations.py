"""What MADlib's calls need beyond a search: packing, imported models, their forms of output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from pg_automl.common.errors import BadData, InvalidParameter
from pg_automl.common.layout import Column
from pg_automl.common.limits import MAX_CLASSES, check_limit
from pg_automl.data.columns import Arrays
from pg_automl.data.encoder import Encoder, Target
from pg_automl.data.kinds.vector import tensor_input
from pg_automl.data.spool import Spool
from pg_automl.data.targets import given_target
from pg_automl.inference import formatting
from pg_automl.inference.model import MemberCard, ModelCard, pack_model
from pg_automl.inference.starting import member_with, model_card
from pg_automl.madlib.requests import (
    MeasureLoss,
    NextBuffer,
    OpenKerasModel,
    Pack,
    PackedBuffer,
    PredictRanks,
    Survey,
    Surveyed,
)
from pg_automl.madlib.service.buffers import buffers, common_shape
from pg_automl.models.keras import signature
from pg_automl.protocol.predicting import OutputColumn
from pg_automl.service import inference
from pg_automl.service.operations import predicting
from pg_automl.service.operations.predicting import Opened, Predictions
from pg_automl.service.session import Session, handles
from pg_automl.tasks.keys import ids_of
from pg_automl.tasks.supervised.preparing import task_of_targets
from pg_automl.tasks.workflow import PredictedBlock


@dataclass
class _Buffers:
    remaining: Iterator[tuple[int, list[bytes]]]


@handles(Survey)
def survey(session: Session, request: Survey) -> Surveyed:
    spool = _with_rows(session)
    columns = []
    for column in (*spool.features.values(), *spool.targets):
        if isinstance(column, Arrays):
            columns.append(replace(column.column, shape=common_shape(spool, column)))
            continue
        codes, labels = column.labels()
        check_limit(f'the number of classes in "{column.name}"', len(labels), MAX_CLASSES)
        columns.append(
            replace(column.column, labels=(*([None] if (codes < 0).any() else []), *labels))
        )
    return Surveyed(spool.rows, columns)


@handles(Pack)
def pack(session: Session, request: Pack) -> None:
    arguments = request.labels, request.divisor, request.size, request.seed
    session.put(_Buffers(buffers(session.get(Spool), *arguments)))


@handles(NextBuffer)
def next_buffer(session: Session, request: NextBuffer) -> PackedBuffer:
    rows, columns = next(session.get(_Buffers).remaining, (0, []))
    return PackedBuffer(rows, columns)


@handles(OpenKerasModel)
def open_keras_model(session: Session, request: OpenKerasModel) -> None:
    architecture = request.architecture
    blob = request.weights
    card = model_card(blob)
    if card and not card.encoder.tensors:
        raise InvalidParameter(
            "these weights were trained on rows that pg_automl had scaled",
            "Predict from their model table, which keeps the scaling.",
        )
    spool = _with_rows(session)
    inputs = tuple(
        tensor_input(name, common_shape(spool, column), request.divisor)
        for name, column in spool.features.items()
    )
    widths = signature(architecture.params, [item.shape for item in inputs]).outputs
    targets = _own_targets(widths, request.outputs, request.class_values)
    encoder = Encoder(task_of_targets(targets), inputs, targets, tensors=True)
    weights = member_with(architecture, encoder.schema, blob).state()
    blob = pack_model(ModelCard(encoder, spool.layout, (MemberCard(architecture),)), [weights])
    session.put(Opened(session, blob))


@handles(MeasureLoss)
def measure_loss(session: Session, request: MeasureLoss) -> dict[str, float]:
    opened = session.get(Opened)
    wanted = request.metrics
    _with_rows(session)
    predicting.shard(session, request.use_gpus)
    found = opened.model.scorer(wanted).measures(
        inference.score(session, opened.name, 0, wanted, True)
    )
    if not math.isfinite(found["loss"]):
        raise BadData("the model's loss on these rows is not finite")
    return found


@handles(PredictRanks)
def predict_ranks(session: Session, request: PredictRanks) -> list[OutputColumn]:
    opened = session.get(Opened)
    spool = session.get(Spool)
    encoder = opened.model.encoder
    id_column = spool.layout.id
    assert id_column
    predicting.shard(session, request.use_gpus)

    def outputs(block: PredictedBlock) -> tuple[int, list[formatting.Output]]:
        rows, columns = formatting.ranked_outputs(
            encoder, block.predictions, request.top, request.threshold
        )
        ids = ids_of(spool, block.rows[rows])
        columns = columns if request.ranks else columns[:-1]
        return len(rows), [formatting.id_output(id_column, ids), *columns]

    chunks = map(outputs, opened.predictions(spool))
    session.put(Predictions(chunk for chunk in chunks if chunk[0]))
    _, empty = outputs(PredictedBlock.empty(opened.model))
    return [output.description for output in empty]


def _with_rows(session: Session) -> Spool:
    spool = session.get(Spool)
    if not spool.rows:
        raise BadData("the source table has no rows")
    return spool


def _own_targets(
    widths: tuple[int, ...], count: int, class_values: list[list[str | None]] | None
) -> tuple[Target, ...]:
    if count != len(widths):
        raise InvalidParameter(
            f"dependent_count is {count}, and the model has {len(widths)} outputs"
        )
    if class_values is not None and len(class_values) != count:
        raise InvalidParameter(f"class_values has {len(class_values)} rows for {count} outputs")
    targets = []
    for index, width in enumerate(widths):
        labels = list(class_values[index]) if class_values else []
        while len(labels) > width and labels[-1] is None:  # an SQL array's rows are equally long
            labels.pop()
        if labels and len(labels) != width and (len(labels), width) != (2, 1):
            raise InvalidParameter(
                f"class_values has {len(labels)} values for an output of width {width}"
            )
        name = "dependent_var" if count == 1 else f"dependent_var_{index}"
        targets.append(given_target(Column(name, "text", "text", (width,), tuple(labels))))
    return tuple(targets)
