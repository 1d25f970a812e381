"""A boolean, as 0 or 1."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.data.columns import Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows, each_distinct
from pg_automl.data.values.scalars import as_truth


class Boolean(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return column.column.kind == "boolean"

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        return cls.learn_scalars(Input(column.name, "boolean"), column, rows)

    def encode(self, values: Values) -> ArrayLike:
        if isinstance(values, np.ndarray):
            return values
        return each_distinct(lambda value: as_truth(self.item.name, value), values)
