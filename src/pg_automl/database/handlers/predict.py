"""`automl_predict`, `automl_embed` and `automl_evaluate`: a model applied to a whole table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, WrongType, shown
from pg_automl.common.layout import Notice, distinct_names
from pg_automl.database.interface import Database, Row, Table
from pg_automl.database.names import new_table, type_sql
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packing import TableSource
from pg_automl.database.sources.roles import SignalArguments, prediction_layout
from pg_automl.database.tables import feeding, models
from pg_automl.database.tables.functions import Functions
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.predicting import (
    Evaluate,
    NextPredictions,
    OpenModel,
    OutputColumn,
    Predict,
)


def automl_predict(db: Database, **arguments: Any) -> int:
    return _write(db, False, **arguments)


def automl_embed(db: Database, **arguments: Any) -> int:
    return _write(db, True, **arguments)


def automl_evaluate(
    db: Database,
    model_table: str | None,
    source_table: str | None,
    id_col: str | None,
    mst_key: int | None,
    options: Any,
    **signal: str | None,
) -> list[Row]:
    if options:
        raise InvalidParameter(f"automl_evaluate has no options, and was given {shown(options)}")
    model = models.model_table(db, model_table)
    blob, source = models.read_model(db, model, mst_key), Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        trained = opened.layout
        if opened.custom_loss:
            Functions.of_model(db, model.table).send(connection)
        layout, signals = prediction_layout(db, source, trained, id_col, SignalArguments(**signal))
        if opened.task != "embedding":
            targets = tuple(
                replace(t, kind="text" if t.name in opened.classes else "number")
                if t.kind != "array" else t
                for t in trained.targets
            )  # fmt: skip
            layout = replace(layout, targets=targets)
        if trained.weight and source.has(trained.weight.name):
            layout = replace(layout, weight=trained.weight)
        packing.send(connection, TableSource(db, layout, source, None, signals))
        reply = connection.call(Evaluate())
    db.notify(*reply.notices)
    return [{"metric": v.metric, "class": v.part, "value": v.value} for v in reply.values]


def _write(
    db: Database,
    embedding: bool,
    model_table: str | None,
    source_table: str | None,
    output_table: str | None,
    id_col: str | None,
    mst_key: int | None,
    **signal: str | None,
) -> int:
    db.require_writable("automl_embed" if embedding else "automl_predict")
    blob = models.read_model(db, models.model_table(db, model_table), mst_key)
    source, output = Relation.named(db, source_table), new_table(db, output_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        if (opened.task == "embedding") != embedding:
            other = "automl_predict" if embedding else "automl_embed"
            raise WrongType(f"'{model_table}' holds a model for {opened.task}", f"Use {other}.")
        trained = opened.layout
        layout, signals = prediction_layout(db, source, trained, id_col, SignalArguments(**signal))
        if layout.id is None:
            db.notify("the source has no id column, so rows are numbered in the order read")
        packing.send(connection, TableSource(db, layout, source, None, signals))
        return write_predictions(db, connection, output, connection.call(Predict()))


def write_predictions(
    db: Database, connection: Connection, output: Table, described: list[OutputColumn]
) -> int:
    names = distinct_names(column.name for column in described)
    columns = [
        replace(column, name=name, type=type_sql(db, column.type))
        for name, column in zip(names, described, strict=True)
    ]
    notices: list[Notice] = []
    counts = []

    def chunks() -> Iterator[feeding.Texts]:
        chunk = connection.call(NextPredictions())
        while chunk.count:
            connection.send(NextPredictions())  # the service formats the next while this is written
            counts.append(chunk.count)
            yield [text.decode() for text in chunk.texts]
            chunk = connection.receive(NextPredictions)
        notices.extend(chunk.notices)

    feeding.create(db, output, columns, chunks())
    db.notify(*notices)
    return sum(counts)
