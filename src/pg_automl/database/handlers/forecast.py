"""`automl_forecast`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.layout import Layout
from pg_automl.common.limits import MAX_QUANTILES, check_limit
from pg_automl.database.handlers.options import checked_level
from pg_automl.database.handlers.predict import require_function, write_predictions
from pg_automl.database.interface import Database
from pg_automl.database.names import identifiers
from pg_automl.database.relation import Relation
from pg_automl.database.sources import packing
from pg_automl.database.sources.time_columns import as_trained, moment
from pg_automl.database.tables import models
from pg_automl.database.tables.destination import Destination, Sink
from pg_automl.protocol.connection import Connection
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
    quantiles: list[Any] | None,
    cumulative: bool | None,
    total_by: str | None,
    since: str | None,
) -> int:
    if since is not None and (cumulative or total_by is not None or future_table is not None):
        raise InvalidParameter(
            "since cannot be given with cumulative, total_by or future_table",
            "It sets each step's forecast beside what came, and reads the source's own features.",
        )
    request = Predict(
        checked_level(level),
        HORIZON.check("horizon", horizon),
        quantiles=_checked_quantiles(quantiles),
        cumulative=bool(cumulative),
    )
    model = models.model_table(db, model_table)
    blob = models.read_model(db, model, None)
    source = Relation.named(db, source_table)
    future = None if future_table is None else Relation.named(db, future_table)
    with db.connect() as connection:
        opened = connection.call(OpenModel(blob))
        require_function(model_table, opened, "automl_forecast")
        trained = opened.layout
        output.check(model, trained, source, future)
        request = replace(request, total_by=_kept_columns(trained, total_by))
        if since is None:
            send_series(db, connection, trained, source, future)
        else:
            layout = as_trained(source, trained, trained, None)
            assert layout.time
            request = replace(request, since=moment(db, layout.time, since))
            packing.send(connection, packing.TableSource(db, layout, source))
        return write_predictions(db, connection, output, connection.call(request))


def send_series(
    db: Database, connection: Connection, trained: Layout, source: Relation, future: Relation | None
) -> Layout:
    """Send the history and the steps ahead, and return the columns as they were read."""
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
    return layout


def _checked_quantiles(given: list[Any] | None) -> tuple[float, ...]:
    check_limit("the number of quantiles", len(given or ()), MAX_QUANTILES)
    for share in given or ():
        if not (isinstance(share, int | float) and 0 < share < 1):
            raise InvalidParameter(
                f"a quantile must be between 0 and 1, not {'NULL' if share is None else share}",
                "For the 95th percentile, write quantiles => '{0.95}'.",
            )
    return tuple(dict.fromkeys(given or ()))


def _kept_columns(trained: Layout, total_by: str | None) -> tuple[str, ...] | None:
    if total_by is None:
        return None
    names = identifiers("total_by", total_by, ",") if total_by.strip() else []
    keys = trained.series.names if trained.series else []
    for name in names:
        if name not in keys:
            raise InvalidParameter(
                f'total_by names "{name}", which is not one of the model\'s series columns',
                f"Those are: {', '.join(keys) or 'none'}. For the grand total, write ''.",
            )
    return tuple(dict.fromkeys(names))
