"""`automl_forecast`."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.database.handlers.options import checked_level
from pg_automl.database.handlers.predict import require_function, write_predictions
from pg_automl.database.interface import Database
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.time_columns import as_trained
from pg_automl.database.tables import models
from pg_automl.database.tables.destination import Destination, Sink
from pg_automl.protocol.predicting import OpenModel, Predict
from pg_automl.tasks.forecast.task import HORIZON


def automl_forecast(
    db: Database, output_table: str | None, if_exists: str | None = None, **arguments: Any
) -> int:
    db.require_writable("automl_forecast")
    return forecast(db, Destination(db, output_table, if_exists), **arguments)


def forecast(
    db: Database,
    output: Sink,
    model_table: str | None,
    source_table: str | None,
    horizon: int | None,
    level: float | None,
    future_table: str | None,
) -> int:
    request = Predict(checked_level(level), HORIZON.check("horizon", horizon))
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, None)
    source = Relation.named(db, source_table)
    future = None if future_table is None else Relation.named(db, future_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        require_function(model_table, opened, "automl_forecast")
        trained = opened.layout
        output.check(model, trained, source, future)
        names = ", ".join(f'"{feature.name}"' for feature in trained.features)
        if names:
            if future is None:
                raise InvalidParameter(
                    f"the model needs {names} for the steps ahead", "Give them in a future_table."
                )
        elif future and trained.series is None:
            raise InvalidParameter(
                "the model has no features and one series, so it takes no future_table"
            )
        layout = as_trained(source, trained, trained, None)
        packing.send(connection, packing.TableSource(db, layout, source, future, future=True))
        return write_predictions(db, connection, output, connection.call(request))
