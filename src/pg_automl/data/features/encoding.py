"""The one place that encodes rows, whether they come from a spool or from memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from pg_automl.common.layout import Column, Layout
from pg_automl.data.columns import Values
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.features.keys import holds_arrays, key_column
from pg_automl.data.kinds import kind_named
from pg_automl.data.values.documents import parsed, value_at

Fields = dict[str, np.ndarray]
"""(rows, values) for each of `Encoder.fields`: unscaled, with NaN for what is missing."""


class RowEncoder:
    def __init__(self, encoder: Encoder, layout: Layout) -> None:
        columns = {column.name: column for column in layout.features}
        self.kinds = [kind_named(i.kind)(i, _column(i, columns)) for i in encoder.inputs]
        """A kind for each input."""
        self._fields = [
            (field, dtype, size, [(k, k.item.size) for k in self.kinds if k.item.field == field])
            for field, (dtype, size) in encoder.fields.items()
        ]

    def encode(self, rows: int, values_of: Callable[[str], Values]) -> Fields:
        """Encode all but the signal. `values_of` gives a column's values by its name."""
        documents: dict[str, list[Any]] = {}

        def values(item: Input) -> Values:
            if item.path is None:
                return values_of(item.name)
            if item.name not in documents:
                documents[item.name] = [parsed(item.name, value) for value in values_of(item.name)]
            return own_values(item, documents[item.name])

        fields: Fields = {}
        for field, dtype, width, kinds in self._fields:
            block = np.empty((rows, width), dtype)
            at = 0
            for kind, size in kinds:
                encoded = kind.encode(values(kind.item))
                if kind.item.shape:
                    block[:, at : at + size] = np.reshape(encoded, (rows, size))
                else:
                    block[:, at] = encoded
                at += size
            fields[field] = block
        return fields


def own_values(item: Input, values: Values) -> Values:
    """Return its column's `values`; or, for a key of a JSON column, the values within them."""
    if item.path is None:
        return values
    return [value_at(parsed(item.name, value), item.path, holds_arrays(item)) for value in values]


def _column(item: Input, columns: dict[str, Column]) -> Column:
    if item.path is not None:
        return key_column(item.name, item.path, holds_arrays(item))
    return columns.get(item.name) or Column(item.name, "number")
