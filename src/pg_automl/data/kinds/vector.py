"""A vector: a numeric array of one shape, scaled by element."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pg_automl.common.errors import BadData, WrongType, shown
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.columns import Arrays, Spooled, Values
from pg_automl.data.decoding import as_float32
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.scaling import Blocks, Scaling, vector_scaling
from pg_automl.data.values.parsing import is_blank
from pg_automl.data.values.scalars import is_null

_LARGE_OFFSET = 256
"""In spreads. Beyond it, float32 keeps fewer than five digits of what varies."""
_FLOAT32_SCALES = (1e-20, 1e20)
"""Outside them, scaling in float32 could overflow."""


class Vector(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return isinstance(column, Arrays)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Arrays)
        if not any(column.shapes):
            return Learnt(None, "all NULL")
        item = Input(column.name, "vector", max(column.shapes))
        item, scaling = cls.learn_array(
            item, column, rows, lambda blocks: vector_scaling(blocks, item.size)
        )
        item = replace(item, flagged=scaling.incomplete)
        return Learnt(item, "constant" if scaling.constant else None)

    @classmethod
    def learn_array(
        cls, item: Input, column: Arrays, rows: TrainingRows, learn: Callable[[Blocks], Scaling]
    ) -> tuple[Input, Scaling]:
        """The scaling is of the values as shards will hold them: in float32, unless `wide`."""
        check_limit(f'the size of "{item.name}"', item.size, MAX_ROW_VALUES)

        def scaling_of(wide: bool) -> Scaling:
            kind = cls(replace(item, wide=wide), column.column)
            return learn(lambda: rows.encoded(column, kind))

        wide = column.disk.dtype == np.float64
        scaling = scaling_of(wide)
        if wide and not _needs_float64(scaling):
            wide = False
            scaling = replace(scaling_of(False), outlier=scaling.outlier)
        blocks = rows.encoded(column, cls(replace(item, wide=wide), column.column))
        missing = sum(int(np.isnan(block).sum()) for block in blocks) if scaling.incomplete else 0
        share = missing / (item.size * int(rows.mask.sum()))
        return replace(rows.scaled(item, scaling), wide=wide, missing=share), scaling

    def encode(self, values: Values) -> ArrayLike:
        if not isinstance(values, np.ndarray):
            values = np.array(list(map(self._row, values)))
        return values if self.item.wide else as_float32(values)

    def _row(self, value: Any) -> np.ndarray:
        item = self.item
        values = as_array(item.label, value)
        if not values.size:
            return np.full(item.shape, np.nan)
        # A key's arrays may have differed in length in training too.
        if item.path is not None and item.flagged and values.ndim == 1 and values.size < item.size:
            return np.pad(values, (0, item.size - values.size), constant_values=np.nan)
        if values.shape != item.shape:
            raise BadData(
                f'"{item.label}" has shape {list(values.shape)}, '
                f"and the model takes {list(item.shape)}"
            )
        return values


def as_array(name: str, value: Any) -> np.ndarray:
    """Return it as float64, with NaN for what is missing. NULL is empty."""
    try:
        # A driver gives pgvector's types as their text, or as the classes of its Python package.
        if isinstance(value, str) and value.lstrip().startswith("["):
            value = as_float32(np.array(json.loads(value), np.float64))
        elif isinstance(value, str) and is_blank(value):
            value = None
        elif hasattr(value, "to_numpy"):
            value = value.to_numpy()
        return _floats([] if is_null(value) else value)
    except (TypeError, ValueError):
        raise WrongType(f'feature "{name}" must be a numeric array, not {shown(value)}') from None


def _floats(values: Any) -> np.ndarray:
    try:
        return np.array(values, np.float64)
    except OverflowError:  # a whole number too large for a float; its text reads as infinite
        texts = np.array(values, object).astype(str)
        return np.where(texts == "None", "nan", texts).astype(np.float64)


def tensor_input(name: str, shape: tuple[int, ...], divisor: float) -> Input:
    """Describe an input that is only divided by a constant: Keras weights expect no more."""
    check_limit(f'the size of "{name}"', math.prod(shape), MAX_ROW_VALUES)
    return Input(name, "vector", shape, (0.0,), (divisor,))


def _needs_float64(scaling: Scaling) -> bool:
    center = np.abs(scaling.center)
    scale = np.array(scaling.scale)
    extreme = (scale < _FLOAT32_SCALES[0]) | (scale > _FLOAT32_SCALES[1])
    return bool((extreme | (center > _LARGE_OFFSET * scale)).any())
