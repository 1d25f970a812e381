"""`automl_promote` and `automl_rollback`: publishing only what is better, and undoing it."""

from __future__ import annotations

from typing import Any

from pg_automl.common.errors import BadData, InUse, InvalidParameter, WrongType, shown, suggest
from pg_automl.database.handlers import publish
from pg_automl.database.handlers.predict import measures
from pg_automl.database.interface import Database, Row, Table, quote
from pg_automl.database.lifecycle import catalog, history
from pg_automl.database.relation import Relation
from pg_automl.database.tables import models
from pg_automl.database.tables.checks import migrate
from pg_automl.hyperparameters.metrics import direction, metric_named
from pg_automl.protocol.predicting import ModelDescription, OpenModel
from pg_automl.tasks import task_named

_WEIGHTED = "weighted_"
_OF_ALARMS = {"precision": -1, "recall": -1, "f1": -1, "false_alarm_rate": 1}
"""A detector's measures that are no objective of a search, with 1 where lower is better."""
_SCALED_ERRORS = ("mase", "wape")
"""They are no objectives of a search, and lower is better."""
_COMPARABLE = ("log_loss", "rmse", "brier", "reconstruction_error", "average_precision")
"""In place of `loss`, which is on a scale of each fit's own."""
Scores = dict[str, float | None]


def automl_promote(
    db: Database,
    model_table: str | None,
    as_table: str | None,
    test_table: str | None,
    metric: str | None = None,
    min_gain: Any = None,
    options: Any = None,
) -> list[Row]:
    db.require_writable("automl_promote")
    if isinstance(min_gain, str):  # NaN and the infinities reach a handler as text
        raise InvalidParameter(f"min_gain must be a finite number, not {shown(min_gain)}")
    metric = None if metric is None else _canonical(metric)
    source = models.model_table(db, model_table)
    blob = models.read_model(db, source, None)
    rows = Relation.named(db, test_table)
    test = rows.table
    serving = publish.serving_table(db, as_table)
    contested = serving if serving and publish.check_successor(db, serving.table, blob) else None
    terms = {"options": options}
    if contested and isinstance(options, dict | None):
        rivals = [_opened(db, each) for each in (blob, models.read_model(db, contested, None))]
        terms = _fair_terms(rivals, rows, options or {})
    candidate = _scores(db, source.table, test, **terms)
    incumbent = _scores(db, contested.table, test, **terms) if contested else None
    if models.read_model(db, source, None) != blob:
        raise InUse(
            f'"{source.table.name}" changed while it was being scored',
            "Wait for its search to end, as automl_wait does.",
        )
    metric = metric or _default_metric(db, source.table, candidate, incumbent or candidate)
    new = _score(candidate, metric, test)
    old = None if incumbent is None else _score(incumbent, metric, test)
    plain = metric.removeprefix(_WEIGHTED)
    better = 1 if plain.startswith(_SCALED_ERRORS) else direction(plain)
    better = _OF_ALARMS.get(metric, better)
    promoted = old is None or better * (old - new) > (min_gain or 0)
    if promoted:
        publish.put(db, source, None, blob, as_table, force=False)
    return [{"promoted": promoted, "metric": metric, "candidate": new, "incumbent": old}]


def automl_rollback(db: Database, as_table: str | None) -> None:
    db.require_writable("automl_rollback")
    serving = Relation.named(db, as_table)
    if not publish.is_serving(serving):
        raise WrongType(f'"{serving.table.name}" was not made by automl_publish')
    migrate(db, serving.table, "serving")
    db.query(f"SELECT FROM {serving.table} FOR UPDATE")
    history.restore(db, serving)
    origin = "pg_catalog.concat(published_from, ' at ', published_at)"
    restored = db.value(f"SELECT {origin} FROM {serving.table}")
    db.notify(f'"{serving.table.name}" now holds the model that was published from {restored}')


def _canonical(metric: str) -> str:
    if metric.lower() in _OF_ALARMS:
        return metric.lower()
    measure, colon, part = metric.partition(":")
    if measure.lower().removeprefix(_WEIGHTED) in _SCALED_ERRORS:
        return measure.lower() + colon + part
    prefix = _WEIGHTED * metric.lower().startswith(_WEIGHTED)
    return prefix + metric_named(metric[len(prefix) :])


def _opened(db: Database, blob: bytes) -> ModelDescription:
    with db.connect() as connection:
        return connection.call(OpenModel(blob))


def _fair_terms(
    rivals: list[ModelDescription], test: Relation, options: dict[str, Any]
) -> dict[str, Any]:
    """Forecasts are compared on the steps that both forecast, and that neither has learnt from.
    Detectors are compared on the same faults."""
    if "labels" in (task_named(rivals[0].task).evaluation_options or ()):
        return {"options": _with_labels(rivals, test, options)}
    streams = [rival.stream for rival in rivals if rival.stream and rival.stream.horizon]
    if len(streams) < len(rivals):
        return {"options": options}
    ends = [stream.last_time for stream in streams if stream.last_time is not None]
    horizon = min(stream.horizon for stream in streams)
    return {"options": {"horizon": horizon} | options, "after": max(ends, default=None)}


def _with_labels(
    rivals: list[ModelDescription], test: Relation, options: dict[str, Any]
) -> dict[str, Any]:
    """Use the target of either. With none, faults are planted in the columns that both read."""
    targets = [t.name for rival in rivals for t in rival.layout.targets if test.has(t.name)]
    if options.get("labels") or targets:
        return options | {"labels": options.get("labels") or quote(targets[0])}
    new, old = ([column.name for column in rival.layout.features] for rival in rivals)
    if new != old:
        raise InvalidParameter(
            "detectors of different columns can only be compared on known faults",
            "Name a boolean column in the option labels, or use automl_publish.",
        )
    return options


def _scores(
    db: Database, model: Table, test: Table, options: Any = None, after: float | None = None
) -> Scores:
    rows = measures(db, str(model), str(test), None, None, options, after)
    return {
        row["metric"] + ("" if row["class"] is None else f":{row['class']}"): row["value"]
        for row in rows
    }


def _default_metric(db: Database, model: Table, candidate: Scores, incumbent: Scores) -> str:
    objective = catalog.provenance(db, model, None)["objective"]
    wanted = (objective, *_COMPARABLE) if objective != "loss" else _COMPARABLE
    metric = next((name for name in wanted if name in candidate), "loss")
    if metric == "log_loss" and any(n.startswith("tp:") for n in candidate.keys() - incumbent):
        metric = "accuracy"  # the incumbent's loss leaves out the rows of a class that it lacks
    weighted = _WEIGHTED + metric
    return weighted if weighted in candidate and weighted in incumbent else metric


def _score(scores: Scores, metric: str, test: Table) -> float:
    if metric not in scores:
        known = (name for name in scores if not name.startswith(("baseline_", "threshold")))
        raise InvalidParameter(
            f"automl_evaluate gives no {shown(metric)} for this model", suggest(metric, known)
        )
    score = scores[metric]
    if score is None:
        raise BadData(
            f'{metric} has no value on the rows of "{test.name}"',
            "They may be too few, or all of one class. Nothing was published.",
        )
    return score
