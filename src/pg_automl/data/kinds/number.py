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
from pg_automl.data.values.conventions import decimal_mark, holds_numbers
from pg_automl.data.values.parsing import is_word
from pg_automl.data.values.scalars import as_number, only_reading


class Number(Kind):
    """If it was text, its state has its `decimal` mark, and whether it had `words` for NULL.

    It is `ungrouped` if no value had a point or a comma between thousands.
    """

    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not rows.may_parse(column):
            return column.column.kind in ("number", "integer")
        assert isinstance(column, Texts)
        return holds_numbers(column.name, rows.counts(column), rows.notices)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        state: dict[str, Any] = {}
        if isinstance(column, Texts):
            spellings = rows.spellings(column)
            state["decimal"] = decimal_mark(column.name, spellings, units_matter=False)
            separator = _thousands_mark(state["decimal"])
            state["ungrouped"] = not any(separator in text for text in spellings)
            state["words"] = rows.has_words(column)
        return cls.learn_scalars(Input(column.name, "number", state=state), column, rows)

    def encode(self, values: Values) -> ArrayLike:
        return values if isinstance(values, np.ndarray) else each_distinct(self._number, values)

    def _number(self, value: Any) -> float:
        if type(value) is float:
            return value
        is_text = isinstance(value, str)
        if is_text and self.item.state.get("words") and is_word(value):
            return math.nan
        if is_text and self.item.state.get("ungrouped"):
            self._check_mark(value)
        number = as_number(self.item.label, value, self.item.state.get("decimal"))
        if is_text and self.column.base == "float4":
            # A `real` prints only the digits that tell it from the next.
            return float(as_float32(np.array(number)))
        return number

    def _check_mark(self, text: str) -> None:
        """After '12,5', the point of '1.250' may be a new decimal mark or a new separator."""
        if _thousands_mark(self.item.state["decimal"]) in text:
            only_reading(self.item.label, text)


def _thousands_mark(decimal: str) -> str:
    return "," if decimal == "." else "."
