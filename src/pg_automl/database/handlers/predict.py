"""`automl_predict`, `automl_embed` and `automl_evaluate`: a model applied to a whole table."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, WrongType
from pg_automl.common.layout import Notice
from pg_automl.database.handlers.options import (
    THRESHOLD,
    checked_level,
    checked_within,
    read_options,
)
from pg_automl.database.interface import Database, Row
from pg_automl.database.names import type_sql
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.packing import TableSource
from pg_automl.database.sources.related.scoring import with_related
from pg_automl.database.sources.roles import SignalArguments, key_of, prediction_layout
from pg_automl.database.sources.since import newest_rows
from pg_automl.database.sources.time_columns import as_trained, moment
from pg_automl.database.tables import models
from pg_automl.database.tables.destination import Destination, Sink
from pg_automl.database.tables.functions import Functions
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.predicting import (
    Evaluate,
    MetricValue,
    ModelDescription,
    NextPredictions,
    OpenModel,
    OutputColumn,
    Predict,
)
from pg_automl.tasks import task_named

_STREAM_OPTIONS = {
    "since": Parameter(object),
    "stride": Parameter(int, low=1),
    "horizon": Parameter(int, low=1),
    "level": Parameter(float),
    "within": Parameter(float),
}
_TEXT_OPTIONS = dict.fromkeys(("by", "labels", "as_of"), Parameter(str))


def automl_predict(db: Database, **arguments: Any) -> int:
    return _write(db, "automl_predict", **arguments)


def automl_embed(db: Database, **arguments: Any) -> int:
    return _write(db, "automl_embed", **arguments)


def automl_evaluate(db: Database, **arguments: Any) -> list[Row]:
    """Return the measures except `log_loss`, which nearly always repeats `loss`."""
    return [row for row in measures(db, **arguments) if not row["metric"].endswith("log_loss")]


def measures(
    db: Database,
    model_table: str | None,
    source_table: str | None,
    id_col: str | None,
    mst_key: int | None,
    options: Any,
    after: float | None = None,
    **signal: str | None,
) -> list[Row]:
    given = read_options(options, THRESHOLD | _STREAM_OPTIONS | _TEXT_OPTIONS)
    as_of = given.pop("as_of")
    if given["class"] is not None and given["threshold"] is None:
        raise InvalidParameter("the option class says what threshold is about, and needs it")
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, mst_key)
    source = Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        request = replace(_evaluation(db, model_table, opened, given), after=after)
        by = source.single("by", given["by"])
        source = with_related(db, source, opened.layout, model, as_of)
        labels = source.single("labels", given["labels"])
        signals = SignalArguments(**signal)
        send_rows(db, connection, opened, source, id_col, signals, model, by, labels)
        reply = connection.call(request)
    db.notify(*reply.notices)
    if by:
        return _by_group(reply.values)
    return [{"metric": v.metric, "class": v.part, "value": v.value} for v in reply.values]


def _by_group(values: list[MetricValue]) -> list[Row]:
    """The group takes the column `class`, so a class or one of several targets joins the metric."""
    several = len({value.part for value in values} - {None}) > 1
    return [
        {
            "metric": value.metric if value.part is None else f"{value.metric}:{value.part}",
            "class": value.group,
            "value": value.value,
        }
        for value in values
        if several or value.part is None
    ]


def _evaluation(
    db: Database, model_table: str | None, opened: ModelDescription, given: dict[str, Any]
) -> Evaluate:
    task = task_named(opened.task)
    suitable = task.evaluation_options
    if suitable is None:
        require_function(model_table, opened, "automl_evaluate")
    assert suitable is not None
    time = opened.layout.time
    for key, value in given.items():
        if value is not None and (key not in suitable or (key == "since" and time is None)):
            raise InvalidParameter(f"the option {key} does not suit this model for {opened.task}")
    since = moment(db, time, given["since"]) if time and given["since"] is not None else None
    level = task.evaluation_level if given["level"] is None else checked_level(given["level"])
    within = None if given["within"] is None else checked_within(given["within"])
    return Evaluate(
        given["threshold"],
        given["class"],
        since,
        given["stride"],
        level,
        horizon=given["horizon"],
        within=within,
    )


def require_function(model_table: str | None, opened: ModelDescription, function: str) -> None:
    """Refuse a model that another SQL function applies."""
    suited = task_named(opened.task).function
    if suited != function:
        raise WrongType(f"'{model_table}' holds a model for {opened.task}", f"Use {suited}.")


def send_rows(
    db: Database,
    connection: Connection,
    opened: ModelDescription,
    source: Relation,
    id_col: str | None,
    signal: SignalArguments,
    scored: Relation | None = None,
    by: Attribute | None = None,
    labels: Attribute | None = None,
    where: str | None = None,
) -> None:
    """The model's features. Given the table of a model to be `scored`, its targets too."""
    trained = opened.layout
    layout, signals = prediction_layout(db, source, trained, id_col, signal)
    layout = as_trained(source, layout, trained, id_col)
    if scored and opened.custom_loss:
        Functions.of_model(db, scored.table).send(connection)
    if scored and task_named(opened.task).predicts_targets:
        targets = tuple(
            replace(t, kind="text" if t.name in opened.classes else "number")
            if t.kind != "array"
            else t
            for t in trained.targets
        )
        layout = replace(layout, targets=targets, event=trained.event)
    elif scored:
        known = [source.attribute(t.name) for t in trained.targets if source.has(t.name)]
        columns = [attribute.column for attribute in ([labels] if labels else known)]
        layout = replace(layout, targets=task_named(opened.task).labels(columns))
    if scored and trained.weight and source.has(trained.weight.name):
        layout = replace(layout, weight=trained.weight)
    key = key_of([by] if by else [])
    if key:
        layout = replace(layout, keys=(key,))
    packing.send(connection, TableSource(db, layout, source, None, signals, condition=where))


def _write(
    db: Database,
    function: str,
    output_table: str | None,
    if_exists: str | None = None,
    **arguments: Any,
) -> int:
    db.require_writable(function)
    return predict(db, function, Destination(db, output_table, if_exists), **arguments)


def predict(
    db: Database,
    function: str,
    output: Sink,
    model_table: str | None,
    source_table: str | None,
    id_col: str | None,
    mst_key: int | None,
    level: float | None = None,
    as_of: str | None = None,
    since: str | None = None,
    within: float | None = None,
    **signal: str | None,
) -> int:
    level = None if level is None else checked_level(level)
    within = None if within is None else checked_within(within)
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, mst_key)
    source = Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob, "an interval" if level else None))
        require_function(model_table, opened, function)
        if within is not None and not task_named(opened.task).takes_events:
            raise WrongType(f"within is for a model with event_col, not one for {opened.task}")
        trained = opened.layout
        layout, signals = prediction_layout(db, source, trained, id_col, SignalArguments(**signal))
        layout = as_trained(source, layout, trained, id_col)
        output.check(model, trained, source, signals)
        source = with_related(db, source, trained, model, as_of)
        if layout.id is None and layout.time is None:
            db.notify("the source has no id column, so rows are numbered in the order read")
        newest = newest_rows(db, connection, source, trained, since)
        rows = TableSource(db, layout, source, None, signals, condition=newest.condition)
        packing.send(connection, rows)
        request = Predict(level, since=newest.since, within=within)
        return write_predictions(db, connection, output, connection.call(request))


def write_predictions(
    db: Database, connection: Connection, output: Sink, described: list[OutputColumn]
) -> int:
    columns = [replace(column, type=type_sql(db, column.type)) for column in described]
    notices: list[Notice] = []
    counts = []

    def chunks() -> Iterator[list[str]]:
        chunk = connection.call(NextPredictions())
        while chunk.count:
            connection.send(NextPredictions())  # the service formats the next while this is written
            counts.append(chunk.count)
            yield [text.decode() for text in chunk.texts]
            chunk = connection.receive(NextPredictions)
        notices.extend(chunk.notices)

    output.write(columns, chunks())
    db.notify(*notices)
    return sum(counts)
