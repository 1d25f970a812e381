"""Gather rows that arrive one at a time into chunks of columns.

SQL can aggregate a view's rows into chunks only after sorting or hashing them all, on disk. So each
row comes as a few byte strings, and they are rearranged here by slices, never cell by cell.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Iterator, Sequence

from pg_automl.common.layout import Encoding
from pg_automl.database.sources.fields import PackedField

_FIXED_WIDTH = ("numbers", "integers")
_FLOAT8_OID = 701
_WORD = 4
"""The bytes of each count, type and length in PostgreSQL's binary forms."""
_VECTOR_HEAD = struct.Struct(">iiIii")
"""Of `array_send`: dimensions, whether there are NULLs, the type, the length, the lower bound."""
_MATRIX_HEAD = struct.Struct(">iiIiiii")


def row_expression(fields: Sequence[PackedField], array_bytes: str) -> str:
    """Return SQL for a bytea[]: a record of the fixed-width fields, and then each other field."""
    fixed = ", ".join(field.value for field in fields if field.encoding in _FIXED_WIDTH)
    pieces = [f"pg_catalog.record_send(ROW({fixed}))"]
    pieces += [_piece(f, array_bytes) for f in fields if f.encoding not in _FIXED_WIDTH]
    return f"ARRAY[{', '.join(pieces)}]"


def transposed(rows: Sequence[Sequence[bytes]], encodings: Sequence[Encoding]) -> list[bytes]:
    """Return a buffer for each field, in the form that its encoding names."""
    columns = zip(*rows, strict=True)
    fixed = _arrays_of(next(columns))
    return [
        next(fixed) if encoding in _FIXED_WIDTH else _joined(next(columns), encoding)
        for encoding in encodings
    ]


def _piece(field: PackedField, array_bytes: str) -> str:
    if field.encoding == "blobs":
        return field.value
    if field.encoding == "arrays":
        return f"{array_bytes}({field.value})"
    if field.encoding == "pairs":
        return f"pg_catalog.substr(pg_catalog.array_send({field.value}), {_VECTOR_HEAD.size + 1})"
    text = f"COALESCE(pg_catalog.to_json({field.value})::pg_catalog.text, 'null')"
    return f"pg_catalog.convert_to({text}, 'UTF8')"


def _joined(pieces: Sequence[bytes], encoding: Encoding) -> bytes:
    if encoding == "blobs":
        return b"".join(len(piece).to_bytes(_WORD, "big") + piece for piece in pieces)
    if encoding == "arrays":
        return b"".join(pieces)
    if encoding == "pairs":
        return _MATRIX_HEAD.pack(2, 0, _FLOAT8_OID, len(pieces), 1, 2, 1) + b"".join(pieces)
    return b"[" + b",".join(pieces) + b"]"


def _arrays_of(records: Sequence[bytes]) -> Iterator[bytes]:
    """Yield each field of some records without NULLs, in the form of `array_send`.

    A record is a count, and then for each field its type, its length and its bytes. The last two
    are a cell of the array.
    """
    words = array("I", b"".join(records))
    record_words = len(records[0]) // _WORD
    place = 1
    while place < record_words:
        oid, length = struct.unpack_from(">Ii", records[0], place * _WORD)
        cell_words = 1 + length // _WORD
        cells = array("I", bytes(len(records) * cell_words * _WORD))
        for word in range(cell_words):
            cells[word::cell_words] = words[place + 1 + word :: record_words]
        yield _VECTOR_HEAD.pack(1, 0, oid, len(records), 1) + cells.tobytes()
        place += 1 + cell_words
