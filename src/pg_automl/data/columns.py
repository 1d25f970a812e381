"""Columns as they arrive: decoded, and appended to files so that no table need fit in memory."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pg_automl.common.errors import BadData, ProtocolError
from pg_automl.common.layout import CATEGORY_CHARACTERS, Column
from pg_automl.data.decoding import NULL_INTEGER, as_float32, read_column, read_rows
from pg_automl.data.values.documents import read_json
from pg_automl.data.values.scalars import as_number, as_truth
from pg_automl.protocol.wire import Buffer

_WAITING_BYTES = 64 << 10
"""What each column may hold back from its file: 100 MB for the widest table."""
_BLOCK_VALUES = 1 << 20
"""Arrays are copied in blocks of a few megabytes."""
_BLOCK_ROWS = 10_000
"""So many rows are decoded at once, to pick some of them out."""
Values = np.ndarray | Sequence[Any]
"""Some rows of a column: floats, with NaN for what is missing; or Python's values, with None."""


class DiskArray:
    """An array on disk that grows at its end.

    Small appends wait in memory: a wide table has a file for each column, and few rows in a chunk.
    """

    def __init__(self, path: Path, dtype: type | np.dtype) -> None:
        self._path = path
        self.dtype = np.dtype(dtype)
        self.size = 0
        self._waiting = bytearray()
        self._on_disk = False

    @property
    def path(self) -> Path:
        """The path of a file that holds all of it."""
        if self._waiting or not self._on_disk:
            self._write(b"")
        return self._path

    def append(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values, self.dtype)
        data = values.reshape(-1).view(np.uint8).data
        if len(self._waiting) + len(data) > _WAITING_BYTES:
            self._write(data)
        else:
            self._waiting += data
        self.size += values.size

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        stop = self.size if stop is None else stop
        if not self._on_disk:
            return np.frombuffer(self._waiting, self.dtype)[start:stop].copy()
        return np.fromfile(self.path, self.dtype, stop - start, offset=start * self.dtype.itemsize)

    def _write(self, data: Buffer) -> None:
        with self._path.open("ab") as file:  # `tofile` would hide errno
            file.writelines((self._waiting, data))
        self._waiting = bytearray()
        self._on_disk = True


class Spooled:
    """One column of a spool. A subclass for each way in which a column travels holds its rows."""

    dtype: type

    def __init__(self, column: Column, path: Path) -> None:
        self.column = column
        self.name = column.name
        self.disk = DiskArray(path, self.dtype)

    def append(self, buffer: Buffer, rows: int) -> None:
        self.disk.append(read_column(buffer, rows))

    def values(self, start: int, stop: int) -> Values:
        """Return the rows as a column kind takes them."""
        return self.numbers(start, stop)

    def at(self, rows: np.ndarray, check: Callable[[], None] = lambda: None) -> list[Any]:
        """Return the `values` of some rows, in that order. `check` raises to abandon it."""
        found: list[Any] = [None] * len(rows)
        blocks = rows // _BLOCK_ROWS
        for block in np.unique(blocks).tolist():
            check()
            places = np.flatnonzero(blocks == block)
            start = int(rows[places].min())
            values = self.values(start, int(rows[places].max()) + 1)
            for place, row in zip(places.tolist(), (rows[places] - start).tolist(), strict=True):
                found[place] = values[row]
        return found

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return the rows as float64, with NaN for what is missing."""
        raise BadData(f'column "{self.name}" ({self.column.type}) does not hold numbers')

    def finite_numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """As `numbers`, with NaN for an infinity too, which is no use as a target or a time."""
        numbers = self.numbers(start, stop)
        return np.where(np.isinf(numbers), np.nan, numbers)

    def labels(self) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the sorted distinct values, or -1 for NULL; and those values."""
        raise BadData(f'column "{self.name}" ({self.column.type}) cannot hold classes or names')

    def texts(self, start: int = 0, stop: int | None = None) -> list[str | None]:
        raise BadData(f'column "{self.name}" ({self.column.type}) cannot identify rows')


class Numbers(Spooled):
    dtype = np.float64

    def append_texts(self, buffer: Buffer, rows: int) -> None:
        """Append rows of a validation table that has text where the source has numbers."""
        read = as_truth if self.column.kind == "boolean" else as_number
        self.disk.append(np.array([read(self.name, text) for text in read_texts(buffer, rows)]))

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self.disk.read(start, stop)


class Integers(Spooled):
    dtype = np.int64

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        values = self.disk.read(start, stop)
        return np.where(values == NULL_INTEGER, np.nan, values)

    def labels(self) -> tuple[np.ndarray, list[str]]:
        size = self.disk.size
        blocks = [(at, min(at + _BLOCK_VALUES, size)) for at in range(0, size, _BLOCK_VALUES)]
        distinct = np.unique(np.hstack([np.unique(self.disk.read(*block)) for block in blocks]))
        nulls = int(distinct[0] == NULL_INTEGER)
        codes = np.empty(size, np.int32)
        for start, stop in blocks:
            codes[start:stop] = np.searchsorted(distinct, self.disk.read(start, stop)) - nulls
        return codes, list(map(str, distinct[nulls:].tolist()))

    def texts(self, start: int = 0, stop: int | None = None) -> list[str | None]:
        values = self.disk.read(start, stop).tolist()
        return [None if value == NULL_INTEGER else str(value) for value in values]


class Documents(Spooled):
    """Any JSON values, held as the chunks that brought them."""

    dtype = np.uint8

    def __init__(self, column: Column, path: Path) -> None:
        super().__init__(column, path)
        self._first_rows = [0]
        self._offsets = [0]

    def append(self, buffer: Buffer, rows: int) -> None:
        self.disk.append(np.frombuffer(buffer, np.uint8))
        self._first_rows.append(self._first_rows[-1] + rows)
        self._offsets.append(self.disk.size)

    def values(self, start: int, stop: int) -> list[Any]:
        firsts = self._first_rows
        found = []
        for at in range(bisect.bisect(firsts, start) - 1, bisect.bisect_left(firsts, stop)):
            buffer = self.disk.read(*self._offsets[at : at + 2]).data
            try:
                chunk = read_texts(buffer, firsts[at + 1] - firsts[at])
            except RecursionError:
                raise BadData(
                    f'"{self.name}" has JSON that is too deeply nested',
                    "Exclude it, or unpack it in a view.",
                ) from None
            found += chunk[max(start - firsts[at], 0) : stop - firsts[at]]
        return found


class Texts(Spooled):
    """A text column, held as a code for each row.

    A feature has a `capacity`. Past so many distinct values, new ones have the code of NULL, and
    a code stands for only the start of a long text. `values` still gives all of each.
    """

    dtype = np.int32

    def __init__(self, column: Column, path: Path, capacity: float = math.inf) -> None:
        super().__init__(column, path)
        self.codes: dict[str, int] = {}
        self.capacity = capacity
        self.overflow = 0
        self._values: list[str | None] = []
        self._uncoded: Documents | None = None
        """The last rows, from the first chunk that overflowed or had a long text."""
        self._coded_rows = 0

    def append(self, buffer: Buffer, rows: int) -> None:
        values = read_texts(buffer, rows)
        distinct = dict.fromkeys(values)
        cut = self.capacity < math.inf and any(map(_is_long, distinct))
        if cut:
            values = [v[:CATEGORY_CHARACTERS] if isinstance(v, str) else v for v in values]
            distinct = dict.fromkeys(values)
        for value in distinct:
            if value is None or value in self.codes:
                continue
            if len(self.codes) < self.capacity:
                self.codes[value] = len(self.codes)
            else:
                self.overflow += 1
        self.disk.append(lookup(self.codes, values))
        if self.fully_coded and not cut:
            self._coded_rows += rows
            return
        self._uncoded = self._uncoded or Documents(self.column, self.disk.path.with_suffix(".json"))
        self._uncoded.append(buffer, rows)

    def append_codes(self, codes: np.ndarray) -> None:
        self.disk.append(codes)
        self._coded_rows += len(codes)

    @property
    def fully_coded(self) -> bool:
        return not self.overflow and not self._uncoded

    def values(self, start: int, stop: int) -> list[Any]:
        coded = self._coded_rows
        values = self.texts(start, min(stop, coded)) if start < coded else []
        if self._uncoded and stop > coded:
            values += self._uncoded.values(max(start - coded, 0), stop - coded)
        return values

    def numbers(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        numbers = [as_number(self.name, text) for text in [*self.codes, None]]
        return np.array(numbers)[self.disk.read(start, stop)]

    def labels(self) -> tuple[np.ndarray, list[str]]:
        distinct = sorted(self.codes, key=str)
        return self.recoding(distinct)[self.disk.read()], distinct

    def texts(self, start: int = 0, stop: int | None = None) -> list[str | None]:
        self._values = self._values or [*self.codes, None]
        return [self._values[code] for code in self.disk.read(start, stop).tolist()]

    def counts(self, rows: np.ndarray | slice) -> dict[str, int]:
        """Count the `rows` that hold each text, for the texts that have a code."""
        codes = self.disk.read()[rows]
        counts = np.bincount(codes[codes >= 0], minlength=len(self.codes)).tolist()
        return {text: counts[code] for text, code in self.codes.items() if counts[code]}

    def recoding(self, vocabulary: list[str] | tuple[str | None, ...]) -> np.ndarray:
        """Index it with codes for each value's place in `vocabulary`, or -1."""
        places = {value: index for index, value in enumerate(vocabulary) if value is not None}
        return lookup(places, [*self.codes, None])


class Arrays(Spooled):
    """Every row's values end to end. A NULL or empty array has the shape ()."""

    dtype = np.float32

    def __init__(self, column: Column, path: Path) -> None:
        super().__init__(column, path)
        self.shapes: dict[tuple[int, ...], int] = {}
        """The distinct shapes, each with its code."""
        self._codes: list[np.ndarray] = []
        self._offsets: np.ndarray | None = None

    def append(self, buffer: Buffer, rows: int) -> None:
        shapes, values = read_rows(buffer)
        if len(shapes) != rows:
            raise ProtocolError(f'column "{self.name}" of a chunk does not have its {rows} rows')
        if not self.disk.size:
            self.disk.dtype = values.dtype  # float8 keeps its digits until it has been centred
        self.append_flat(shapes, values)

    def append_flat(self, shapes: list[tuple[int, ...]], values: np.ndarray) -> None:
        codes = [self.shapes.setdefault(shape, len(self.shapes)) for shape in shapes]
        self._codes.append(np.array(codes, np.int32))
        self._offsets = None
        self.disk.append(values)

    def append_matrix(self, rows: np.ndarray) -> None:
        code = self.shapes.setdefault(rows.shape[1:], len(self.shapes))
        self._codes.append(np.full(len(rows), code, np.int32))
        self._offsets = None
        self.disk.append(rows)

    @property
    def shape_codes(self) -> np.ndarray:
        if len(self._codes) > 1:
            self._codes = [np.concatenate(self._codes)]
        return self._codes[0]

    @property
    def offsets(self) -> np.ndarray:
        """Where each row's values start, and where the last ends."""
        if self._offsets is None:
            sizes = np.array([math.prod(shape) if shape else 0 for shape in self.shapes])
            self._offsets = np.concatenate([[0], np.cumsum(sizes[self.shape_codes])])
        return self._offsets

    def keep_shapes_of(self, rows: np.ndarray) -> None:
        """Make NULL the arrays of any shape that none of `rows` has."""
        shapes = list(self.shapes)
        codes = self.shape_codes
        offsets = self.offsets
        old = self.disk
        kept = np.bincount(codes[rows], minlength=len(shapes)) > 0
        if all(kept[code] or not shape for code, shape in enumerate(shapes)):
            return
        self.shapes = {}
        self._codes = []
        self.disk = DiskArray(old.path.with_suffix(".kept"), old.dtype)
        step = max(_BLOCK_VALUES // int(np.diff(offsets).max()), 1)
        for start in range(0, len(codes), step):
            block = codes[start : start + step]
            ends = offsets[start : start + step + 1]
            values = old.read(ends[0], ends[-1])[np.repeat(kept[block], np.diff(ends))]
            self.append_flat([shapes[code] if kept[code] else () for code in block], values)
        old.path.unlink()

    def values(self, start: int, stop: int) -> Values:
        """Return the rows of a column whose arrays all have one shape."""
        shape = max(self.shapes)
        if not shape:
            return [None] * (stop - start)
        return self.matrix(start, stop, math.prod(shape)).reshape(-1, *shape)

    def matrix(self, start: int, stop: int, size: int) -> np.ndarray:
        """Rows that all have `size` values or none; NaN for what is missing."""
        offsets = self.offsets[start : stop + 1]
        values = self.disk.read(offsets[0], offsets[-1]).reshape(-1, size)
        if len(values) == stop - start:
            return values
        matrix = np.full((stop - start, size), np.nan, values.dtype)
        matrix[np.diff(offsets) > 0] = values
        return matrix


class PackedArrays(Arrays):
    """A column of a packed table."""

    factor = 1.0
    """Undoes the table's normalizing_const, so that a model learns the units of unpacked rows."""

    def append(self, buffer: Buffer, rows: int) -> None:
        values = _unpack(self.column, buffer, rows)
        self.append_flat([self.column.shape] * rows, as_float32(values * self.factor))


class PackedClasses(Spooled):
    """The classes of a packed table."""

    dtype = np.int32

    def append(self, buffer: Buffer, rows: int) -> None:
        hot = _unpack(self.column, buffer, rows)
        if not ((hot.sum(axis=1) == 1) & (np.count_nonzero(hot, axis=1) == 1)).all():
            raise BadData(f'packed column "{self.name}" has a row that is not one-hot')
        self.disk.append(hot.argmax(axis=1))

    def labels(self) -> tuple[np.ndarray, list[Any]]:
        return self.disk.read(), list(self.column.labels)


def _is_long(value: Any) -> bool:
    return isinstance(value, str) and len(value) > CATEGORY_CHARACTERS


def _unpack(column: Column, buffer: Buffer, rows: int) -> np.ndarray:
    size = math.prod(column.shape)
    for dtype in map(np.dtype, ("<f4", "<i2")):
        if len(buffer) == rows * size * dtype.itemsize > 0:
            return np.frombuffer(buffer, dtype).reshape(rows, size)
    raise ProtocolError(f'column "{column.name}" of a chunk does not have its {rows} rows')


def _packed(column: Column, path: Path) -> Spooled:
    return PackedClasses(column, path) if column.labels else PackedArrays(column, path)


BY_ENCODING: dict[str, Callable[[Column, Path], Spooled]] = {
    "numbers": Numbers,
    "integers": Integers,
    "json": Texts,
    "documents": Documents,
    "arrays": Arrays,
    "packed": _packed,
}


def read_texts(buffer: Buffer, rows: int) -> list[str | None]:
    values = read_json(bytes(buffer))
    if not isinstance(values, list) or len(values) != rows:
        raise ProtocolError(f"a column of a chunk does not have its {rows} rows")
    return values


def lookup(codes: dict[str, int], values: list[str | None]) -> np.ndarray:
    """Return each value's code, or -1."""
    return np.array([codes.get(value, -1) for value in values], np.int32)  # type: ignore[arg-type]
