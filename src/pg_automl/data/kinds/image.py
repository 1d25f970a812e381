"""An image: a 3-D array, or a nearly square 2-D one, scaled by channel."""

from __future__ import annotations

from pg_automl.common.errors import BadData
from pg_automl.data.columns import Arrays, Spooled
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Learnt, TrainingRows
from pg_automl.data.kinds.vector import Vector
from pg_automl.data.scaling import Blocks, Scaling, image_scaling

_SHORTEST_SIDE = 16
"""A narrower 2-D array is likelier to be readings by channels."""


class Image(Vector):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        shapes = list(filter(None, column.shapes)) if isinstance(column, Arrays) else []
        if len(shapes) > 1 and len(shapes[0]) > 2:
            raise BadData(
                f'"{column.name}" holds images of shapes {list(shapes[0])} and {list(shapes[1])}',
                "Bring them to one size.",
            )
        if len(shapes) != 1 or len(shapes[0]) not in (2, 3) or rows.how.wants_vectors:
            return False
        shape = shapes[0]
        if len(shape) == 3 or "cnn" in rows.how.families:
            return True
        near_square = min(shape) >= _SHORTEST_SIDE and max(shape) <= 2 * min(shape)
        return near_square and not rows.how.wants_signal

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Arrays)
        item = Input(column.name, "image", max(column.shapes))

        def by_channel(blocks: Blocks) -> Scaling:
            channels = item.image_shape[0]
            return image_scaling(blocks, item.size, channels, item.channels_first)

        learnt, scaling = cls.learn_array(item, column, rows, by_channel)
        return Learnt(learnt, "constant" if scaling.constant else None)
