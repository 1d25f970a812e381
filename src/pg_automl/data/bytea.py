"""A bytea column in a spool. Its values may be large, so each is read only when it is needed."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pg_automl.common.errors import ProtocolError
from pg_automl.common.layout import PICTURE_SIGNATURES, Column
from pg_automl.data.columns import Documents
from pg_automl.protocol.wire import Buffer

_LENGTH = struct.Struct(">I")


class Blobs(Documents):
    def __init__(
        self, column: Column, path: Path, name_of: Callable[[int], str], check: Callable[[], None]
    ) -> None:
        """`check` is called before a value is read, and raises to abandon the work."""
        super().__init__(column, path)
        self.name_of = name_of
        self.check = check
        self._values: list[Blob | None] = []

    def append(self, buffer: Buffer, rows: int) -> None:
        view = memoryview(buffer)
        end = 0
        wanted = len(self._values) + rows
        while end + _LENGTH.size <= len(view) and len(self._values) < wanted:
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(view, end)[0]
            self._add(view[start:end], self.disk.size + start)
        if (end, len(self._values)) != (len(view), wanted):
            raise ProtocolError(f'column "{self.name}" of a chunk does not have its {rows} rows')
        self.disk.append(np.frombuffer(buffer, np.uint8))

    def _add(self, value: memoryview, offset: int) -> None:
        digest = hashlib.sha256(value).digest()[:16]
        is_picture = bytes(value[:8]).startswith(PICTURE_SIGNATURES)
        blob = Blob(digest, is_picture, self, len(self._values), offset, len(value))
        self._values.append(blob if value else None)

    def values(self, start: int, stop: int) -> list[Blob | None]:
        return self._values[start:stop]


@dataclass(frozen=True, slots=True)
class Blob:
    """A value that is not empty. Equal values have equal digests, and print alike."""

    digest: bytes
    is_picture: bool
    column: Blobs = field(repr=False, compare=False)
    row: int = field(repr=False, compare=False)
    offset: int = field(repr=False, compare=False)
    size: int = field(repr=False, compare=False)

    def __bytes__(self) -> bytes:
        self.column.check()
        return self.column.disk.read(self.offset, self.offset + self.size).tobytes()
