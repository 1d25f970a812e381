"""From a spool to the buffers of a packed table, in MADlib's layout."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from pg_automl.common.errors import BadData, shown
from pg_automl.common.limits import MAX_ROW_VALUES, check_limit
from pg_automl.data.columns import Arrays, Spooled
from pg_automl.data.spool import Spool

_MAX_BUFFER_BYTES = 1_000_000_000
"""A PostgreSQL value holds at most a gigabyte."""
_BLOCK_VALUES = 1 << 21
"""A column is read a few megabytes at a time."""


def common_shape(spool: Spool, column: Spooled) -> tuple[int, ...]:
    """Return the shape that an array column has in every row."""
    assert isinstance(column, Arrays)
    shapes = list(column.shapes)
    if len(shapes) > 1 or not shapes[0]:
        code = 1 if shapes[0] else 0
        row = spool.name_of(int((column.shape_codes == code).argmax()))
        other = f"has shape {list(shapes[code])}, not {list(shapes[0])}"
        found = other if shapes[code] else "is NULL or empty"
        raise BadData(f'"{column.name}" of {row} {found}', "Leave such rows out with a view.")
    check_limit(f'the size of "{column.name}"', math.prod(shapes[0]), MAX_ROW_VALUES)
    return shapes[0]


class _Values:
    """An array column, divided by a constant."""

    def __init__(self, spool: Spool, column: Spooled, divisor: float, may_shrink: bool) -> None:
        self._disk = column.disk
        self._divisor = np.float32(divisor)
        self.size = math.prod(common_shape(spool, column))
        for start in range(0, self._disk.size, _BLOCK_VALUES):
            block = self._divided(
                self._disk.read(start, min(start + _BLOCK_VALUES, self._disk.size))
            )
            finite = np.isfinite(block)
            if not finite.all():
                row = spool.name_of((start + int(finite.argmin())) // self.size)
                raise BadData(f'"{column.name}" of {row} has a NULL, NaN or infinite element')
            may_shrink = may_shrink and bool((block == block.clip(-32768, 32767).round()).all())
        self.dtype = np.dtype("<i2" if may_shrink else "<f4")

    def _divided(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return values.astype(np.float32, copy=False) / self._divisor

    def take(self, rows: np.ndarray) -> np.ndarray:
        mapped = np.memmap(self._disk.path, self._disk.dtype, "r").reshape(-1, self.size)
        return self._divided(mapped[rows]).astype(self.dtype, copy=False)


class _Classes:
    """A scalar column, one-hot."""

    dtype = np.dtype("<i2")

    def __init__(self, column: Spooled, labels: Sequence[str | None]) -> None:
        codes, seen = column.labels()
        present: list[str | None] = [*seen, None] if (codes < 0).any() else [*seen]
        places = {label: index for index, label in reversed(list(enumerate(labels)))}
        if places.get(None):
            del places[None]  # padding: a NULL class comes first
        unseen = [label for label in present if label not in places]
        if unseen:
            label = "NULL" if unseen[0] is None else shown(unseen[0])
            raise BadData(f'"{column.name}" has the class {label}, which the training rows lack')
        self._places = np.array([places[label] for label in present])[codes]
        self.size = len(labels)

    def take(self, rows: np.ndarray) -> np.ndarray:
        hot = np.zeros((len(rows), self.size), self.dtype)
        hot[np.arange(len(rows)), self._places[rows]] = 1
        return hot


def buffers(
    spool: Spool,
    labels: Sequence[Sequence[str | None]],
    divisor: float,
    size: int,
    seed: int | None,
) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the row count and the columns of each buffer; shuffled, if there is a seed.

    `labels` has each target's classes, or none for an array. An array of whole numbers becomes
    int16 as in MADlib, and any other stays float32.
    """
    columns: list[_Values | _Classes] = [
        _Values(spool, column, divisor, False) for column in spool.features.values()
    ]
    for column, classes in zip(spool.targets, labels, strict=True):
        columns.append(_Classes(column, classes) if classes else _Values(spool, column, 1, True))
    row_bytes = sum(column.size * column.dtype.itemsize for column in columns)
    check_limit("the size of a buffer", size * row_bytes, _MAX_BUFFER_BYTES, "Lower buffer_size.")
    order = np.arange(spool.rows)
    if seed is not None:
        np.random.default_rng(seed).shuffle(order)
    for start in range(0, spool.rows, size):
        rows = order[start : start + size]
        yield len(rows), [column.take(rows).tobytes() for column in columns]
