"""The arguments of a stream: its series, its time and its step."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from pg_automl.common.errors import InvalidParameter, WrongType, shown
from pg_automl.common.layout import DATE_TYPES, Column, Layout, Notice, Preparation
from pg_automl.common.limits import MAX_HORIZON, MAX_WINDOW, check_limit
from pg_automl.common.streams import DAY, SECOND, Step
from pg_automl.database.interface import Database
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.roles import RoleArguments, key_of, require_kind
from pg_automl.database.sources.zone import session_zone
from pg_automl.hyperparameters.parameters import Parameter

HORIZON = Parameter(int, low=1)
_NUMERIC = ("number", "integer")
_WINDOW_FAMILIES = {"signal_net", "intervals"}
_FAMILIES = {"auto", "baseline", "linear", "trees", "mlp", "gaussian_process", "module"}
_INTERVAL = """
SELECT 12 * pg_catalog.date_part('year', i) + pg_catalog.date_part('month', i) AS months,
       pg_catalog.date_part('epoch', i) AS seconds,
       pg_catalog.date_trunc('month', i) = i AS whole
FROM (SELECT $1::pg_catalog.interval) given(i)
"""


@dataclass(frozen=True)
class StreamArguments(RoleArguments):
    time_col: str | None = None
    series_col: str | None = None
    horizon: int | None = None
    time_step: str | None = None


def with_stream(
    db: Database, source: Relation, given: StreamArguments, layout: Layout, how: Preparation
) -> tuple[Layout, Preparation]:
    time = source.single("time_col", given.time_col)
    series = source.listed("series_col", given.series_col)
    own_task = how.task in ("forecast", "anomaly")
    streams = bool(time and (series or how.window_size or own_task))
    _check(given, how, streams)
    if own_task:
        layout = _for_task(db, source, layout, how, {time, *series})
    if time is None:
        return layout, how
    named = {attribute.name for attribute in (time, *series)}
    if len(named) <= len(series) or named & {target.name for target in layout.targets}:
        raise InvalidParameter("time_col, series_col and target must name different columns")
    _require_time(time)
    zone = layout.zone or (session_zone(db) if time.base == "timestamptz" else None)
    layout = replace(layout, time=time.column, series=key_of(series), zone=zone)
    if not streams:
        return layout, how
    if not layout.chosen:  # a new series must be served as well as a known one
        names = {attribute.name for attribute in series}
        layout = replace(layout, features=tuple(c for c in layout.features if c.name not in names))
    step = None if given.time_step is None else _step(db, time, given.time_step)
    return replace(layout, id=None), replace(how, horizon=given.horizon, time_step=step)


def as_trained(source: Relation, layout: Layout, trained: Layout, id_col: str | None) -> Layout:
    """`layout` with a model's series and time, found again by name. They stand in for an id."""
    if trained.time is None:
        return layout
    time = source.attribute(trained.time.name)
    _require_time(time)
    if (time.kind == "time") != (trained.time.kind == "time"):
        raise WrongType(f'time_col "{time.name}" must be {trained.time.type}, not {time.type}')
    alike = (time.base == "timestamptz") == (trained.time.base == "timestamptz")
    series = list(map(source.attribute, trained.series.names if trained.series else ()))
    return replace(
        layout, time=time.column if alike else trained.time, series=key_of(series),
        zone=trained.zone, id=layout.id if id_col else None,
    )  # fmt: skip


def moment(db: Database, time: Column, given: Any) -> float:
    """The option `since`, as the service counts times."""
    if time.kind != "time":
        return _number("since", given)
    if not isinstance(given, str):
        raise InvalidParameter(f"since must be a date or a time, not {shown(given)}")
    kind = "timestamptz" if time.base == "timestamptz" else "timestamp"
    seconds = db.value(f"SELECT pg_catalog.date_part('epoch', $1::pg_catalog.{kind})", given)
    return float(round(_number("since", seconds) * SECOND))


def _check(given: StreamArguments, how: Preparation, streams: bool) -> None:
    windowed = how.window_size if how.task != "embedding" else None
    forecasts = how.task == "forecast"
    needs = {"series_col": given.series_col, "time_step": given.time_step, "a forecast": forecasts}
    if given.time_col is None and (name := next((n for n in needs if needs[n]), None)):
        hint = "Name the column that orders the readings: time_col => '...'."
        raise InvalidParameter(f"{name} needs time_col", hint)
    if forecasts != (given.horizon is not None):
        raise InvalidParameter(
            "task => 'forecast' and horizon go together", "horizon is the steps to forecast."
        )
    if given.time_col and how.task == "embedding":
        raise InvalidParameter("an embedding takes no time_col", "Its signals have signal_order.")
    if given.time_step is not None and not streams:
        raise InvalidParameter("time_step is for a stream", "Add series_col, or window_size.")
    check_limit("horizon", HORIZON.check("horizon", given.horizon) or 0, MAX_HORIZON)
    check_limit("window_size", windowed or 0, MAX_WINDOW, "A longer time_step reaches further.")
    if not streams and how.task != "anomaly":
        return
    if given.signal_table is not None:
        raise InvalidParameter("signal_table cannot be given for a stream, or for anomalies")
    whole_windows = how.task not in ("forecast", "anomaly") and how.wants_signal
    if others := set(how.families) - (_WINDOW_FAMILIES if whole_windows else _FAMILIES):
        beside = " beside a family that reads whole windows" if whole_windows else ""
        raise InvalidParameter(
            f"family {shown(min(others))} cannot do this task{beside}",
            "Use linear, trees, mlp or gaussian_process; or leave family out. For a class or a "
            "number, signal_net and intervals can take their place.",
        )


def _for_task(
    db: Database, source: Relation, layout: Layout, how: Preparation, taken: set[Attribute | None]
) -> Layout:
    """A forecast has no features unless they are named, and a detector has only numbers."""
    for name, value in {"weight_col": layout.weight, "pretrained": how.pretrained}.items():
        if value:
            raise InvalidParameter(f"task '{how.task}' takes no {name}")
    if how.validation_split == 0:
        raise InvalidParameter(f"task '{how.task}' needs held-out rows, for its level")
    features = [a for a in (source.attribute(c.name) for c in layout.features) if a not in taken]
    if how.task == "forecast":
        for target in layout.targets:
            require_kind(source.attribute(target.name), "target", _NUMERIC, "a number")
        features = features if layout.chosen else []
        for feature in features:
            kinds = (*_NUMERIC, "boolean", "text")
            require_kind(feature, "feature", kinds, "a number, a boolean or text in a forecast")
        targets = tuple(replace(target, kind="number") for target in layout.targets)
        return replace(layout, features=tuple(a.column for a in features), targets=targets)
    if layout.targets:
        raise InvalidParameter(
            "task 'anomaly' takes no target", "With labels, fit a classification instead."
        )
    usable = [feature for feature in features if feature.kind in (*_NUMERIC, "boolean")]
    if others := [feature for feature in features if feature not in usable]:
        if layout.chosen:
            require_kind(others[0], "feature", _NUMERIC, "a number or a boolean for anomalies")
        reasons = (f"{other.name} (type {other.type})" for other in others)
        db.notify(Notice(f"left out: {', '.join(reasons)}", left_out=True))
    if not usable:
        raise InvalidParameter("there is no number or boolean to find anomalies in")
    return replace(layout, features=tuple(feature.column for feature in usable))


def _require_time(time: Attribute) -> None:
    if time.base not in DATE_TYPES or time.kind != "time":
        require_kind(time, "time_col", _NUMERIC, "a date, a timestamp or a number")


def _step(db: Database, time: Attribute, text: str) -> Step:
    if time.kind != "time":
        size, unit, whole = _number("time_step", text), "number", int(time.kind == "integer")
    elif (found := db.query(_INTERVAL, text)[0])["months"]:
        if not found["whole"]:
            raise InvalidParameter(f"time_step {shown(text)} mixes months with shorter units")
        size, unit, whole = found["months"], "month", 1
    else:
        size, unit = round(_number("time_step", found["seconds"]) * SECOND), "microsecond"
        whole = DAY if time.base == "date" else 1
    if size <= 0:
        raise InvalidParameter(f"time_step must be above zero, not {shown(text)}")
    if whole and size % whole:
        raise InvalidParameter(f'"{time.name}" is {time.type}, and cannot take steps of {text}')
    return Step(float(size), unit)  # type: ignore[arg-type]


def _number(what: str, given: Any) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidParameter(f"{what} must be a finite number here, not {shown(given)}")
    return number
