"""An image or a text, as the features that a backbone gives it."""

from __future__ import annotations

import collections
import concurrent.futures
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from pg_automl.common import serial
from pg_automl.common.errors import BadData, Corrupt, WrongType, shown
from pg_automl.common.layout import TEXT_CHARACTERS
from pg_automl.data.columns import Arrays, Spooled, Values
from pg_automl.data.encoder import Input
from pg_automl.data.kinds.base import Kind, Learnt, TrainingRows
from pg_automl.data.kinds.picture import opened
from pg_automl.data.kinds.vector import as_array
from pg_automl.data.scaling import vector_scaling
from pg_automl.data.values.parsing import is_blank
from pg_automl.data.values.pictures import pixels
from pg_automl.data.values.scalars import is_null
from pg_automl.models.pretrained.backbone import Backbone

SIDES = 112, 224
"""Backbones are trained on the larger. A small image takes the smaller, which is quicker."""
_pool = concurrent.futures.ThreadPoolExecutor(1)
_ahead = 0
"""The rows that a caller may have queued on `_pool`. With none, it computes them itself."""


def use_threads(count: int) -> None:
    """Compute so many rows at once, over all callers. Otherwise each caller computes its own."""
    global _pool, _ahead
    _pool = concurrent.futures.ThreadPoolExecutor(count, "backbone")
    _ahead = 2 * count


def on_threads(function: Callable[[Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
    return _pool.map(function, parts)


@dataclass(frozen=True)
class Extraction:
    """How a column's values become features: the state of its `Input`."""

    name: str
    digest: str
    """Of the backbone."""
    side: int = 0
    """An image is stretched to a square of this many pixels a side."""
    shape: tuple[int, ...] = ()
    """Of an image that is an array."""
    black: float = 0.0
    """With `white`: the range of such an array."""
    white: float = 255.0


class Extracted(Arrays):
    """In a fit's spool, the features that stand in for a column, so that they are computed once."""

    def __init__(self, kind: Pretrained, path: Path) -> None:
        super().__init__(kind.column, path)
        self.item = kind.item


class Pretrained(Kind):
    @classmethod
    def recognises(cls, column: Spooled, rows: TrainingRows) -> bool:
        return isinstance(column, Extracted)

    @classmethod
    def learn(cls, column: Spooled, rows: TrainingRows) -> Learnt:
        assert isinstance(column, Extracted)
        filled = np.diff(column.offsets)[rows.mask] > 0
        if not filled.any():
            return Learnt(None, "all NULL")
        item = replace(column.item, shape=max(column.shapes))
        kind = cls(item, column.column)
        # A rare feature is no outlier.
        scaling = vector_scaling(lambda: rows.encoded(column, kind), item.size, clip=False)
        item = replace(item, flagged=not filled.all(), missing=1 - float(filled.mean()))
        return Learnt(rows.scaled(item, scaling), "constant" if scaling.constant else None)

    @functools.cached_property
    def extraction(self) -> Extraction:
        return serial.load(Extraction, self.item.state)

    def encode(self, values: Values) -> ArrayLike:
        if isinstance(values, np.ndarray) and values.ndim == 2:  # from an `Extracted`
            return values
        encoded = np.full((len(values), self.item.size), np.nan, np.float32)
        for row, found in zip(encoded, self.features(values, len(values) > 1), strict=True):
            if found is not None and found.shape != row.shape:
                raise Corrupt("this model does not fit its pretrained network")
            row[:] = np.nan if found is None else found
        return encoded

    def features(self, values: Iterable[Any], many: bool = True) -> Iterator[np.ndarray | None]:
        """In order, with None for NULL. A single row does not queue behind those of a fit."""
        backbone = Backbone.in_use(self.extraction.digest)
        inputs = map(self.read, values)

        def compute(given: Any) -> np.ndarray | None:
            return None if given is None else backbone.features(given)

        if not (many and _ahead):
            yield from map(compute, inputs)
            return
        pending: collections.deque[concurrent.futures.Future] = collections.deque()
        for given in inputs:
            pending.append(_pool.submit(compute, given))
            if len(pending) > _ahead:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    def read(self, value: Any) -> np.ndarray | str | None:
        """What the backbone takes, or None for NULL."""
        return self._pixels(value) if self.extraction.side else self._text(value)

    def _text(self, value: Any) -> str | None:
        if isinstance(value, str):
            value = value[:TEXT_CHARACTERS].strip()
            return None if is_blank(value) else value
        if is_null(value):
            return None
        raise WrongType(f'feature "{self.item.name}" must be text, not {shown(value)}')

    def _pixels(self, value: Any) -> np.ndarray | None:
        side = self.extraction.side
        if side not in SIDES:
            raise Corrupt("this model has a picture of an impossible shape")
        if self.extraction.shape:
            return self._of_array(value)
        found = opened(self.item.name, value, side)
        return pixels(found[0], side, side, 3) if found else None

    def _of_array(self, value: Any) -> np.ndarray | None:
        how = self.extraction
        values = as_array(self.item.name, value)
        if np.isnan(values).all():
            return None
        if values.shape != how.shape:
            raise BadData(
                f'"{self.item.name}" has shape {list(values.shape)}, '
                f"and the model takes {list(how.shape)}"
            )
        levels = np.nan_to_num((values - how.black) / (how.white - how.black), nan=0.5).clip(0, 1)
        planes = levels.reshape(*how.shape[:2], -1).transpose(2, 0, 1)
        planes = levels if Input("", "image", how.shape).channels_first else planes
        colours = [Image.fromarray(255 * plane.astype(np.float32)) for plane in planes[:3]]
        stacked = np.dstack([pixels(colour, how.side, how.side, 1) for colour in colours])
        return np.broadcast_to(stacked, (how.side, how.side, 3))
