"""PostgreSQL's binary arrays as numpy arrays. `core.layout.Encoding` describes the forms."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

import numpy as np

from pg_automl.core.errors import ProtocolError
from pg_automl.core.wire import Buffer

NULL_INTEGER = np.iinfo(np.int64).min
_HEAD = struct.Struct(">iiI")
_ELEMENTS = {700: ">f4", 701: ">f8", 20: ">i8", 23: ">i4", 1114: ">i8", 1184: ">i8"}
_CELLS = {oid: np.dtype([("size", ">i4"), ("value", code)]) for oid, code in _ELEMENTS.items()}


def read_arrays(buffer: Buffer) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
    """The shape and the flat, big-endian values of each array in `buffer`."""
    offset = 0
    while offset < len(buffer):
        try:
            rank, has_nulls, element = _HEAD.unpack_from(buffer, offset)
            shape = struct.unpack_from(f">{2 * rank}i", buffer, offset + _HEAD.size)[::2]
            offset += _HEAD.size + 8 * rank
            if min(shape, default=1) < 1:
                raise ValueError
            count = math.prod(shape) if shape else 0
            cells = np.frombuffer(buffer, _CELLS[element], count, offset)
        except (struct.error, KeyError, ValueError, OverflowError):
            raise ProtocolError("a chunk holds a malformed array") from None
        if has_nulls and (cells["size"] < 0).any():  # the flag outlives the array's last NULL
            raise ProtocolError("a chunk holds an array with NULLs")
        offset += cells.nbytes
        yield shape, cells["value"]


def read_column(buffer: Buffer, rows: int) -> np.ndarray:
    """One array with a value per row."""
    arrays = [values for _, values in read_arrays(buffer)]
    if len(arrays) != 1 or len(arrays[0]) != rows:
        raise ProtocolError(f"a column of a chunk does not have its {rows} rows")
    return arrays[0]


def as_float32(values: np.ndarray) -> np.ndarray:
    """Too large a number becomes infinite, which counts as missing from here on."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
