"""A picture: a PNG or JPEG file in a bytea, brought to one size and scaled by channel."""

from __future__ import annotations

import heapq
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pg_automl.common.errors import Corrupt
from pg_automl.common.families import AUTO, families_that_read
from pg_automl.data.bytea import Blob, Blobs
from pg_automl.data.columns import Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.scaling import image_scaling
from pg_automl.data.values.pictures import as_bytes, pixels, upright

_SIDE = 64
"""A larger picture shrinks to as many pixels as a square of this side."""
_LONGEST_SIDE = 512
_SHORTEST_SIDE = 2
"""With `_LONGEST_SIDE`: even a thin strip must have a shape that a convolution can take."""
_SAMPLE = 100
"""Decoding is slow, and so many pictures settle a median size and a mean colour."""


class Picture(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return isinstance(column, Blobs)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        blobs = training_blobs(column, rows)
        refusal = why_no_pictures(blobs)
        if refusal:
            return Learnt(None, refusal)
        sample = sample_of(blobs)
        shape = _shape(column.name, sample)
        item = Input(column.name, "picture", shape, missing=1 - len(blobs) / int(rows.mask.sum()))
        values = np.reshape(cls(item, column.column).encode(sample), (len(sample), -1))
        # No level of a pixel is an outlier.
        scaling = image_scaling(lambda: [values], item.size, shape[2], False, clip=False)
        item = replace(item, center=scaling.center, scale=scaling.scale)
        readers = {AUTO, *families_that_read("image")}
        if rows.how.families and readers.isdisjoint(rows.how.families):
            return Learnt(item, f"an image, which {rows.how.family} cannot read")
        return Learnt(item, "constant" if len(sample) == 1 and not item.missing else None)

    def encode(self, values: Values) -> ArrayLike:
        if len(self.item.shape) != 3 or self.item.shape[2] not in (1, 3):
            raise Corrupt("this model has a picture of an impossible shape")
        height, width, channels = self.item.shape
        encoded = np.full((len(values), *self.item.shape), np.nan, np.float32)
        for place, value in enumerate(values):
            found = opened(self.item.name, value, max(height, width))
            if found:
                encoded[place] = pixels(found[0], height, width, channels)
        return encoded


def opened(column: str, value: Any, side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """Decode a value from any route as `upright` does. Return None for NULL."""
    what = f'"{column}"'
    if isinstance(value, Blob):
        what += f" of {value.column.name_of(value.row)}"
    file = as_bytes(what, value)
    return upright(what, file, side) if file else None


def training_blobs(column: Spooled, rows: TrainingRows) -> list[Blob]:
    values = column.values(0, len(rows.mask))
    return [blob for blob, trains in zip(values, rows.mask, strict=True) if trains and blob]


def why_no_pictures(blobs: list[Blob]) -> str | None:
    """In a column that is at least half pictures, the rest are errors."""
    if not blobs:
        return "all NULL"
    if 2 * sum(blob.is_picture for blob in blobs) < len(blobs):
        return "mostly not PNG or JPEG"
    return None


def sample_of(blobs: list[Blob]) -> list[Blob]:
    """Choose distinct pictures by their content, so that the order of rows changes nothing."""
    return heapq.nsmallest(_SAMPLE, dict.fromkeys(blobs), key=lambda blob: blob.digest)


def _shape(column: str, sample: list[Blob]) -> tuple[int, int, int]:
    """Return the median height and width, shrunk alike; and one channel where all are grey."""
    sizes = []
    colour = False
    for picture, size in filter(None, (opened(column, blob, _SIDE) for blob in sample)):
        sizes.append(size)
        colour = colour or np.ptp(pixels(picture, _SIDE, _SIDE, 3), axis=2).any()
    sides = np.median(sizes, axis=0)
    sides *= min(_SIDE / np.sqrt(sides.prod()), 1)
    height, width = np.clip(sides.round(), _SHORTEST_SIDE, _LONGEST_SIDE).astype(int).tolist()
    return height, width, 3 if colour else 1
