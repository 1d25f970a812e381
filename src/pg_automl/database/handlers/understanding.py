"""`automl_feature_importance`, `automl_drift` and `automl_curve`. They work in a view."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pg_automl.common.errors import InvalidParameter, counted
from pg_automl.database.handlers.options import THRESHOLD, read_options
from pg_automl.database.handlers.predict import send_rows
from pg_automl.database.interface import Database, Row
from pg_automl.database.relation import Relation
from pg_automl.database.sources.related.scoring import with_related
from pg_automl.database.sources.roles import SignalArguments
from pg_automl.database.sources.time_columns import moment
from pg_automl.database.tables import models
from pg_automl.hyperparameters.metrics import metric_named, rankable
from pg_automl.hyperparameters.parameters import Parameter
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.predicting import ModelDescription, OpenModel
from pg_automl.protocol.understanding import (
    CompareRows,
    DrawCurve,
    ShuffleFeatures,
    StoredImportance,
)

_SIGNAL = ("signal_table", "signal_key", "signal_order")
_SOURCE = {
    "mst_key": Parameter(int),
    **dict.fromkeys(("id_col", "as_of", *_SIGNAL), Parameter(str)),
}
_SHUFFLING = {
    "metric": Parameter(str),
    "repeats": Parameter(int, 5, low=2, high=100),
    "max_rows": Parameter(int, 2000, low=2),
    **_SOURCE,
}
_DRIFT = {
    "significance": Parameter(float, 0.001, low=0, high=1),
    "min_distance": Parameter(float, 0.05, low=0, high=1),
    "prediction": Parameter(bool, False),
    **_SOURCE,
}
_CURVE = {"class": THRESHOLD["class"], "since": Parameter(object), **_SOURCE}


def automl_feature_importance(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> list[Row]:
    given = read_options(options, _SHUFFLING)
    metric = given["metric"] and rankable(metric_named(given["metric"]))
    about_rows = set(options or ()) - {"mst_key"}
    if source_table is None and about_rows:
        raise InvalidParameter(f"the option {min(about_rows)} needs a source_table")
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, given["mst_key"])
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        if source_table is None:
            reply = connection.call(StoredImportance())
            kind = "held-out row"
        else:
            source = Relation.named(db, source_table)
            _send(db, connection, opened, model, source, given, scored=True)
            request = ShuffleFeatures(metric, given["repeats"], given["max_rows"])
            reply = connection.call(request)
            kind = "row"
    db.notify(*reply.notices, f"the change in {reply.metric}, on {counted(reply.rows, kind)}")
    return list(map(asdict, reply.features))


def automl_drift(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> list[Row]:
    given = read_options(options, _DRIFT)
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, given["mst_key"])
    source = Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob, needs_profile="automl_drift"))
        _send(db, connection, opened, model, source, given, scored=False)
        request = CompareRows(given["significance"], given["min_distance"], given["prediction"])
        found = connection.call(request)
    return list(map(asdict, found))


def automl_curve(
    db: Database, model_table: str | None, source_table: str | None, options: Any
) -> list[Row]:
    given = read_options(options, _CURVE)
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, given["mst_key"])
    source = Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        since = None
        if given["since"] is not None:
            if opened.layout.time is None:
                raise InvalidParameter("the option since is for a model of a stream")
            since = moment(db, opened.layout.time, given["since"])
        _send(db, connection, opened, model, source, given, scored=True)
        curve = connection.call(DrawCurve(given["class"], since))
    db.notify(*curve.notices)
    if given["class"] is None:
        db.notify(f'the curve is that of the class "{curve.positive}"')
    return list(map(asdict, curve.points))


def _send(
    db: Database,
    connection: Connection,
    opened: ModelDescription,
    model: Relation,
    source: Relation,
    given: dict[str, Any],
    scored: bool,
) -> None:
    signal = SignalArguments(**{name: given[name] for name in _SIGNAL})
    source = with_related(db, source, opened.layout, model, given["as_of"])
    send_rows(db, connection, opened, source, given["id_col"], signal, model if scored else None)
