"""`automl_detect`."""

from __future__ import annotations

from typing import Any

from pg_automl.database.handlers.options import checked_level
from pg_automl.database.handlers.predict import require_function, send_rows, write_predictions
from pg_automl.database.interface import Database
from pg_automl.database.relation import Relation
from pg_automl.database.sources.roles import SignalArguments
from pg_automl.database.sources.since import newest_rows
from pg_automl.database.tables import models
from pg_automl.database.tables.destination import Destination, Sink
from pg_automl.protocol.predicting import OpenModel, Predict


def automl_detect(
    db: Database, output_table: str | None, if_exists: str | None = None, **arguments: Any
) -> int:
    db.require_writable("automl_detect")
    return detect(db, Destination(db, output_table, if_exists), **arguments)


def detect(
    db: Database,
    output: Sink,
    model_table: str | None,
    source_table: str | None,
    level: float | None,
    id_col: str | None,
    since: str | None = None,
) -> int:
    level = None if level is None else checked_level(level)
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, None)
    source = Relation.named(db, source_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        require_function(model_table, opened, "automl_detect")
        output.check(model, opened.layout, source)
        newest = newest_rows(db, connection, source, opened.layout, since)
        send_rows(db, connection, opened, source, id_col, SignalArguments(), where=newest.condition)
        request = Predict(level, since=newest.since)
        return write_predictions(db, connection, output, connection.call(request))
