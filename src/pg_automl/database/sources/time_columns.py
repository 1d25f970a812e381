"""The arguments of a stream: its series, its time and its step."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any, Literal

from pg_automl.common.errors import InvalidParameter, WrongType, shown
from pg_automl.common.layout import DATE_TYPES, Column, Layout, Preparation
from pg_automl.common.time_steps import DAY, SECOND, Step
from pg_automl.database.interface import Database
from pg_automl.database.relation import Attribute, Relation
from pg_automl.database.sources.roles import key_of, require_kind
from pg_automl.database.sources.zone import session_zone
from pg_automl.tasks.task import NUMERIC, Task, TaskArguments

_WHOLE = re.compile(r"\s*[-+]?\d{1,18}\s*|\s*[1-8]\d{18}\s*")
"""A whole number that a bigint holds."""
_WHOLE_NUMERIC = re.compile(r"numeric\((\d+),0\)")
_FLOAT_DIGITS = 15
_NAMES_UNIT = re.compile(r"(?i)\d\s*(?:year|mon|week|day|hour|min|sec)")
"""An interval. It suits a column of numbers too, if they turn out to spell dates."""
_INTERVAL = """
SELECT 12 * pg_catalog.date_part('year', i) + pg_catalog.date_part('month', i) AS months,
       pg_catalog.date_part('epoch', i) AS seconds,
       pg_catalog.date_trunc('month', i) = i AS whole
FROM (SELECT $1::pg_catalog.interval) given(i)
"""


def with_time(
    db: Database,
    source: Relation,
    task: Task,
    given: TaskArguments,
    layout: Layout,
    how: Preparation,
) -> tuple[Layout, Preparation]:
    """Add the time and the series to a fit's layout, and what is said of its steps to `how`."""
    time = source.single("time_col", given.time_col)
    series = source.listed("series_col", given.series_col)
    if time is None:
        if series or given.time_step:
            raise InvalidParameter(
                f"{'series_col' if series else 'time_step'} needs time_col",
                "Name the column that orders the readings: time_col => '...'.",
            )
        return layout, how
    named = {attribute.name for attribute in (time, *series)}
    if len(named) <= len(series) or named & {target.name for target in layout.targets}:
        raise InvalidParameter("time_col, series_col and target must name different columns")
    _require_time(time)
    zone = layout.zone or (session_zone(db) if time.base == "timestamptz" else None)
    layout = replace(layout, time=_time_column(time), series=key_of(series), zone=zone)
    if not task.is_stream(layout, how):
        if given.time_step is not None:
            raise InvalidParameter("time_step is for a stream", "Add series_col, or window_size.")
        return layout, how
    if not layout.chosen:  # a new series must be served as well as a known one
        names = {attribute.name for attribute in series}
        layout = replace(layout, features=tuple(c for c in layout.features if c.name not in names))
    step = None if given.time_step is None else _step(db, time, given.time_step)
    how = replace(
        how,
        horizon=given.horizon,
        time_step=step,
        missing_steps=given.missing_steps and given.missing_steps.lower(),
        holidays=given.holidays,
    )
    return replace(layout, id=None), how


def as_trained(source: Relation, layout: Layout, trained: Layout, id_col: str | None) -> Layout:
    """Return `layout` with a model's series and time, found by name. They stand in for an id."""
    if trained.time is None:
        return layout
    time = source.attribute(trained.time.name)
    _require_time(time)
    if (time.kind == "time") != (trained.time.kind == "time"):
        raise WrongType(f'time_col "{time.name}" must be {trained.time.type}, not {time.type}')
    alike = (time.base == "timestamptz") == (trained.time.base == "timestamptz")
    series = list(map(source.attribute, trained.series.names if trained.series else ()))
    return replace(
        layout,
        time=_time_column(time) if alike else trained.time,
        series=key_of(series),
        zone=trained.zone,
        id=layout.id if id_col else None,
    )


def moment(db: Database, time: Column, given: Any) -> int | float:
    """Return the option `since` as the service counts times."""
    if time.kind != "time":
        number = _number("since", given)
        return int(given) if _WHOLE.fullmatch(str(given)) else number
    if not isinstance(given, str):
        raise InvalidParameter(f"since must be a date or a time, not {shown(given)}")
    kind = "timestamptz" if time.base == "timestamptz" else "timestamp"
    seconds = db.value(f"SELECT pg_catalog.date_part('epoch', $1::pg_catalog.{kind})", given)
    return round(_number("since", seconds) * SECOND)


def _time_column(time: Attribute) -> Column:
    """A `numeric` of whole numbers is read as a `bigint`, if float64 would round them."""
    declared = _WHOLE_NUMERIC.fullmatch(time.type)
    if declared and int(declared[1]) > _FLOAT_DIGITS:
        return replace(time.column, kind="integer")
    return time.column


def _require_time(time: Attribute) -> None:
    if time.base not in DATE_TYPES or time.kind != "time":
        require_kind(time, "time_col", NUMERIC, "a date, a timestamp or a number")


def _step(db: Database, time: Attribute, text: str) -> Step:
    """Read the argument `time_step`."""
    unit: Literal["number", "microsecond", "month"]
    if time.kind != "time" and not _NAMES_UNIT.search(text):
        unit = "number"
        size = _number("time_step", text)
        resolution = 1 if time.kind == "integer" else None
    else:
        interval = db.query(_INTERVAL, text)[0]
        if interval["months"] and not interval["whole"]:
            raise InvalidParameter(f"time_step {shown(text)} mixes months with shorter units")
        unit = "month" if interval["months"] else "microsecond"
        size = interval["months"] or round(_number("time_step", interval["seconds"]) * SECOND)
        resolution = DAY if time.base == "date" and unit == "microsecond" else None
    if size <= 0:
        raise InvalidParameter(f"time_step must be above zero, not {shown(text)}")
    if resolution and size % resolution:
        raise InvalidParameter(f'"{time.name}" is {time.type}, and cannot take steps of {text}')
    return Step(float(size), unit)


def _number(what: str, given: Any) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidParameter(f"{what} must be a finite number here, not {shown(given)}")
    return number
