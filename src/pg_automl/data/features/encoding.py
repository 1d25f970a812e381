"""The one place that encodes rows, whether they come from a spool or from memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pg_automl.common.layout import Column, Layout
from pg_automl.data.columns import Values
from pg_automl.data.encoder import Encoder
from pg_automl.data.kinds import kind_named

Fields = dict[str, np.ndarray]
"""(rows, values) for each of `Encoder.fields`: unscaled, with NaN for what is missing."""


class RowEncoder:
    def __init__(self, encoder: Encoder, layout: Layout, legacy: bool = False) -> None:
        columns = {column.name: column for column in layout.features}
        self.kinds = {
            item.name: kind_named(item.kind)(
                item, columns.get(item.name) or Column(item.name, "number"), legacy
            )
            for item in encoder.inputs
        }
        self._fields = [
            (field, dtype, size, [(self.kinds[i.name], i.size) for i in encoder.in_field(field)])
            for field, (dtype, size) in encoder.fields.items()
        ]

    def encode(self, rows: int, values_of: Callable[[str], Values]) -> Fields:
        """All but the signal. `values_of` gives a column's values by its name."""
        fields: Fields = {}
        for field, dtype, width, kinds in self._fields:
            block, at = np.empty((rows, width), dtype), 0
            for kind, size in kinds:
                encoded = kind.encode(values_of(kind.item.name))
                if kind.item.shape:
                    block[:, at : at + size] = np.reshape(encoded, (rows, size))
                else:
                    block[:, at] = encoded
                at += size
            fields[field] = block
        return fields
