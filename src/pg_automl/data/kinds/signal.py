"""A signal: array columns of readings, which side by side are the channels of the model's one.

Its length varies and may exceed memory, so shards hold it apart from the rows, and it is scaled as
a whole: see `data.sources`.
"""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.data.columns import Arrays, Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.kinds.image import Image
from pg_automl.data.kinds.vector import as_array
from pg_automl.data.sources import channels_of


class Signal(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        if not isinstance(column, Arrays) or not any(column.shapes):
            return False
        if column not in rows.spool.features.values():  # a key of a JSON column
            return False
        if _can_only_be_signal(column, rows):
            return True
        if not rows.how.wants_signal or rows.spool.layout.readings:
            return False
        # Arrays of one fixed length are then the signal's channels: the longest such.
        arrays = [
            other
            for other in rows.spool.features.values()
            if isinstance(other, Arrays) and any(other.shapes) and not Image.recognises(other, rows)
        ]
        longest = max(max(other.shapes)[0] for other in arrays)
        taken = any(_can_only_be_signal(other, rows) for other in arrays)
        return not taken and max(column.shapes)[0] == longest

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        """It has the commonest number of channels, so that an error names the odd row out."""
        assert isinstance(column, Arrays)
        widths = np.array([channels_of(shape) for shape in column.shapes])[column.shape_codes]
        width = int(np.bincount(widths[widths > 0]).argmax())
        return Learnt(Input(column.name, "signal", (width,)))

    def encode(self, values: Values) -> list[np.ndarray]:
        """Return each value as (readings, channels)."""
        name = self.item.name
        width = self.item.size
        signals = []
        for value in values:
            readings = as_array(name, value)
            if not readings.size:
                raise BadData(f'"{name}" has no readings')
            if channels_of(readings.shape) != width:
                raise BadData(
                    f'"{name}" has shape {list(readings.shape)}, '
                    f"and the signal has {counted(width, 'channel')}",
                    "A signal is a 1-D array, or a 2-D array of readings by channels.",
                )
            signals.append(readings.reshape(-1, width))
        return signals


def _can_only_be_signal(column: Arrays, rows: TrainingRows) -> bool:
    shapes = list(filter(None, column.shapes))
    return len(shapes) > 1 or (len(shapes[0]) == 2 and not rows.how.wants_vectors)
