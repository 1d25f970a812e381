"""A number: of any numeric type, or typed into a text column."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.data.columns import Spooled, Texts, Values
from pg_automl.data.decoding import as_float32
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows, each_distinct
from pg_automl.data.values.parsing import number_style, parse_number
from pg_automl.data.values.scalars import as_number


class Number(Kind):
    """The state of one that was text holds its `decimal` mark."""

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not rows.may_parse(column):
            return column.column.kind in ("number", "integer")
        assert isinstance(column, Texts)
        decimal, notices = number_style(column.name, rows.counts(column))
        rows.notices.extend(notices)
        return decimal is not None

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        state = {}
        if isinstance(column, Texts):
            state["decimal"] = number_style(column.name, rows.counts(column))[0]
        return cls.learn_scalars(Input(column.name, "number", state=state), column, rows)

    def encode(self, values: Values) -> ArrayLike:
        return values if isinstance(values, np.ndarray) else each_distinct(self._number, values)

    def _number(self, value: Any) -> float:
        if type(value) is float:
            return value
        if not isinstance(value, str):
            return as_number(self.item.name, value)
        if "decimal" not in self.item.state:
            exact = as_number(self.item.name, value)
            # A `real` prints only the digits that tell it from the next.
            return float(as_float32(np.array(exact))) if self.column.base == "float4" else exact
        # What people type is never all numbers, and the training rows must stay predictable.
        number = parse_number(value, "," if self.item.state["decimal"] == "," else ".")
        return math.nan if number is None else number
