"""PostgreSQL's binary arrays as numpy arrays. `common.layout.Encoding` describes the forms."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

import numpy as np

from pg_automl.common.errors import ProtocolError
from pg_automl.protocol.wire import Buffer

NULL_INTEGER = np.iinfo(np.int64).min
_ELEMENTS = {700: "f4", 701: "f8", 20: "i8", 23: "i4", 1114: "i8", 1184: "i8"}
"""By the OID of float4, float8, int8, int4, timestamp and timestamptz."""
_STORED_CELLS = {oid: np.dtype([("value", f"<{code}")]) for oid, code in _ELEMENTS.items()}
_SENT_CELLS = {
    oid: np.dtype([("size", ">i4"), ("value", f">{code}")]) for oid, code in _ELEMENTS.items()
}
_STORED_HEAD = struct.Struct("<iiI")
_SENT_HEAD = struct.Struct(">iiI")
_LENGTH_WORD = 4
"""A stored array's offsets count its length word, which does not travel."""
_NULLS = "a chunk holds an array with NULLs"


class _Array(NamedTuple):
    shape: tuple[int, ...]
    head: int
    """The bytes before its cells."""
    cells: np.ndarray
    """Flat, with a field "value"."""


def read_rows(buffer: Buffer) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The shape of each array in `buffer`, and all their values end to end."""
    first = _read(buffer, 0)
    size = first.head + first.cells.nbytes
    if not len(buffer) % size:
        rows = np.frombuffer(buffer, np.uint8).reshape(-1, size)
        # Mostly all are alike, and then none needs to be looked at alone.
        if (rows[:, : first.head] == rows[0, : first.head]).all():
            cells = _without_nulls(rows[:, first.head :].view(first.cells.dtype))
            return [first.shape] * len(rows), _native(cells["value"]).ravel()
    arrays = [first]
    offset = size
    while offset < len(buffer):
        array = _read(buffer, offset)
        arrays.append(array)
        offset += array.head + array.cells.nbytes
    values = np.concatenate([array.cells["value"] for array in arrays])
    return [array.shape for array in arrays], _native(values)


def read_column(buffer: Buffer, rows: int) -> np.ndarray:
    """One array with a value per row."""
    return _column(buffer, (rows,))


def read_order(buffer: Buffer, rows: int) -> np.ndarray:
    """A column; or pairs as complex numbers, which numpy orders by one part and then the other."""
    if len(_read(buffer, 0).shape) == 1:
        return read_column(buffer, rows)
    return _column(buffer, (rows, 2)).astype(np.float64).view(np.complex128)


def _column(buffer: Buffer, shape: tuple[int, ...]) -> np.ndarray:
    array = _read(buffer, 0)
    if array.head + array.cells.nbytes != len(buffer) or len(array.cells) != math.prod(shape):
        raise ProtocolError(f"a column of a chunk does not have its {shape[0]} rows")
    return array.cells["value"]


def as_float32(values: np.ndarray) -> np.ndarray:
    """Too large a number becomes infinite, and is later pulled in to its edge."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _native(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32 if values.itemsize == 4 else np.float64)


def _read(buffer: Buffer, offset: int) -> _Array:
    """The element's type reads sensibly in one byte order only, which tells the two forms apart."""
    try:
        stored = _STORED_HEAD.unpack_from(buffer, offset)[2] in _ELEMENTS
        shape, head, cell = (_stored_head if stored else _sent_head)(buffer, offset)
        if min(shape, default=1) < 1:
            raise ValueError
        cells = np.frombuffer(buffer, cell, math.prod(shape) if shape else 0, offset + head)
    except (struct.error, KeyError, ValueError, OverflowError):
        raise ProtocolError("a chunk holds a malformed array") from None
    return _Array(shape, head, _without_nulls(cells))


def _stored_head(buffer: Buffer, offset: int) -> tuple[tuple[int, ...], int, np.dtype]:
    rank, data_offset, element = _STORED_HEAD.unpack_from(buffer, offset)
    shape = struct.unpack_from(f"<{rank}i", buffer, offset + _STORED_HEAD.size)
    head = _STORED_HEAD.size + 8 * rank
    if data_offset:  # a bitmap of NULLs, which outlives the array's last NULL
        bitmap = np.frombuffer(buffer, np.uint8, -(-math.prod(shape) // 8), offset + head)
        if not np.unpackbits(bitmap, count=math.prod(shape), bitorder="little").all():
            raise ProtocolError(_NULLS)
        head = max(data_offset - _LENGTH_WORD, head)
    return shape, head, _STORED_CELLS[element]


def _sent_head(buffer: Buffer, offset: int) -> tuple[tuple[int, ...], int, np.dtype]:
    rank, _, element = _SENT_HEAD.unpack_from(buffer, offset)
    shape = struct.unpack_from(f">{2 * rank}i", buffer, offset + _SENT_HEAD.size)[::2]
    return shape, _SENT_HEAD.size + 8 * rank, _SENT_CELLS[element]


def _without_nulls(cells: np.ndarray) -> np.ndarray:
    if "size" in (cells.dtype.names or ()) and (cells["size"] < 0).any():
        raise ProtocolError(_NULLS)
    return cells
