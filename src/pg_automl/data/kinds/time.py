"""A date, a time of day or an interval, in seconds; or dates typed into a text column."""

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
from pg_automl.data.values.conventions import ambiguous_date, date_order, holds_dates
from pg_automl.data.values.parsing import date_readings, is_word, parse_special
from pg_automl.data.values.scalars import Moment, as_number, epoch, is_null


class Time(Kind):
    """SQL sends a column that had a time type as seconds, since only it knows the time zone.

    The state of one that was text says whether it was `zoned` (had offsets from UTC), the `order`
    of its day and month, and whether it had `words` for NULL.
    `features.dates` adds its cycles and gaps.
    """

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not rows.may_parse(column):
            return column.column.kind == "time"
        assert isinstance(column, Texts)
        return holds_dates(column.name, rows.counts(column), rows.notices)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        state: dict[str, Any] = {}
        if isinstance(column, Texts):
            readings = map(date_readings, rows.counts(column))
            state["zoned"] = any(date.tzinfo for each in readings for date in each.values())
            state["order"] = date_order(column.name, rows.spellings(column))
            state["words"] = rows.has_words(column)
        zoned = state.get("zoned", column.column.time_type == "timestamptz")
        zone = rows.spool.layout.zone if zoned else None
        return cls.learn_scalars(Input(column.name, "time", state=state, zone=zone), column, rows)

    def encode(self, values: Values) -> ArrayLike:
        return values if isinstance(values, np.ndarray) else each_distinct(self._seconds, values)

    def _seconds(self, value: Any) -> float:
        if is_null(value):
            return math.nan
        if isinstance(value, str):
            return self._seconds_of_text(value)
        if isinstance(value, np.datetime64 | np.timedelta64):
            value = value.astype(f"{value.dtype.char}8[us]").item()
        is_number = isinstance(value, float | int | np.number) and not isinstance(value, bool)
        if is_number and "zoned" not in self.item.state:
            return as_number(self.item.label, value)
        if not isinstance(value, Moment) or not self._suits(value):
            raise self._no_time(value)
        return self._seconds_of_moment(value)

    def _seconds_of_text(self, text: str) -> float:
        readings = date_readings(text)
        if not readings:
            special = parse_special(text)
            if special is not None:
                return special
            if self.item.state.get("words") and is_word(text):
                return math.nan
            raise self._no_time(text)
        order = self.item.state.get("order")
        if order is None and len(set(readings.values())) > 1:
            raise ambiguous_date(self.item.label, text)
        if order and order not in readings:  # the rows beside it would be misread in silence
            raise self._other_order(text, order)
        moment = readings[order] if order else next(iter(readings.values()))
        if not self._suits(moment):
            raise self._no_time(text)
        return self._seconds_of_moment(moment)

    def _seconds_of_moment(self, moment: Moment) -> float:
        on_the_clock = self.column.time_type in ("date", "timestamp")
        on_the_clock = on_the_clock or self.item.state.get("zoned") is False
        if isinstance(moment, datetime.datetime) and on_the_clock:
            moment = moment.replace(tzinfo=None)  # as a cast to timestamp does
        seconds = epoch(moment)
        zone = self.item.zone
        if zone and not getattr(moment, "tzinfo", None):
            return seconds - zone.offset_at(seconds - zone.offset_at(seconds))
        return seconds

    def _other_order(self, text: str, order: str) -> WrongType:
        usual = "day" if order == "DMY" else "month"
        return WrongType(
            f'the dates of "{self.item.label}" have the {usual} first, and {shown(text)} has not',
            "Convert the column with to_date(), giving 'DD/MM/YYYY' or 'MM/DD/YYYY'.",
        )

    def _no_time(self, value: Any) -> WrongType:
        wanted = self.column.time_type or "a date"
        return WrongType(f'feature "{self.item.label}" must be {wanted}, not {shown(value)}')

    def _suits(self, moment: Moment) -> bool:
        """A date is no duration. Where the type in training is not known, either will do."""
        if self.column.kind == "time" and not self.column.time_type:
            return True
        duration = self.column.time_type in ("time", "timetz", "interval")
        return duration != isinstance(moment, datetime.date)
