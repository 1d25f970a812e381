"""A date, a time of day or an interval, in seconds; or ISO dates typed into a text column."""

from __future__ import annotations

import datetime
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common.errors import WrongType, shown
from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows, each_distinct
from pg_automl.data.values.parsing import holds_dates, is_missing, parse_date
from pg_automl.data.values.scalars import Moment, as_number, epoch, is_null


class Time(Kind):
    """SQL sends a column that had a time type as seconds, since only it knows the time zone.

    The state of one that was text says whether it was `zoned`: had offsets from UTC.
    `features.dates` adds its cycles and gaps.
    """

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not rows.may_parse(column):
            return column.column.kind == "time"
        assert isinstance(column, Texts)
        found, notices = holds_dates(column.name, rows.counts(column))
        rows.notices.extend(notices)
        return found

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        state = {}
        if isinstance(column, Texts):
            dates = filter(None, map(parse_date, rows.counts(column)))
            state["zoned"] = any(date.tzinfo for date in dates)
        zoned = state.get("zoned", column.column.time_type == "timestamptz")
        zone = rows.spool.layout.zone if zoned else None
        return cls.learn_scalars(Input(column.name, "time", state=state, zone=zone), column, rows)

    def encode(self, values: Values) -> ArrayLike:
        return values if isinstance(values, np.ndarray) else each_distinct(self._seconds, values)

    def _seconds(self, value: Any) -> float:
        was_text = "zoned" in self.item.state
        if type(value) is float and not was_text:
            return value
        if is_null(value):
            return math.nan
        if isinstance(value, str) and is_missing(value):
            return as_number(self.item.name, value)
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = value.astype(f"{value.dtype.char}8[us]").item()
        moment = parse_date(value) if isinstance(value, str) else value
        if moment is None and was_text:
            return math.nan
        if isinstance(moment, int | np.number) and not (was_text or isinstance(moment, bool)):
            return as_number(self.item.name, moment)
        if not isinstance(moment, Moment) or not self._suits(moment):
            wanted = self.column.time_type or "a date"
            raise WrongType(f'feature "{self.item.name}" must be {wanted}, not {shown(value)}')
        on_the_clock = self.column.time_type in ("date", "timestamp")
        if isinstance(moment, datetime.datetime) and (
            on_the_clock or self.item.state.get("zoned") is False
        ):
            moment = moment.replace(tzinfo=None)  # as a cast to timestamp does
        seconds, zone = epoch(moment), self.item.zone
        if zone and not getattr(moment, "tzinfo", None):
            return seconds - zone.offset_at(seconds - zone.offset_at(seconds))
        return seconds

    def _suits(self, moment: Moment) -> bool:
        """A date is no duration. Release 0.1.0 did not record the type under a domain."""
        if self.column.kind == "time" and not self.column.time_type:
            return True
        duration = self.column.time_type in ("time", "timetz", "interval")
        return duration != isinstance(moment, datetime.date)
