"""The protocol between a client of the service and the service.

A frame is a fixed prefix (magic, protocol version, header size, payload size), a JSON header,
and the raw buffers whose sizes the header lists under "sizes".
"""

from __future__ import annotations

import itertools
import json
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pg_automl.common import serial
from pg_automl.common.errors import ProtocolError
from pg_automl.common.limits import MAX_HEADER_BYTES, MAX_MESSAGE_BYTES, check_limit

PROTOCOL_VERSION = 1
_MAGIC = b"PGAM"
_PREFIX = struct.Struct("!4sHIQ")
"""It holds the magic, the protocol's version, and the sizes of the header and the payload."""

T = TypeVar("T")
Buffer = bytes | bytearray | memoryview


@dataclass
class Message:
    fields: dict[str, Any] = field(default_factory=dict)
    buffers: Sequence[bytes] = ()

    @staticmethod
    def of(value: Any, key: str | None = None) -> Message:
        """Return a dataclass's own fields; or any value, as the one field `key`."""
        buffers: list[bytes] = []
        dumped = serial.dump(value, buffers)
        return Message({key: dumped} if key else dumped, buffers)

    def read(self, kind: type[T], key: str | None = None) -> T:
        """Undo `of`."""
        return serial.load(kind, self.fields.get(key) if key else self.fields, self.buffers)


def encode(message: Message) -> list[Buffer]:
    """Return the pieces of a frame, to be sent in order."""
    sizes = [memoryview(buffer).nbytes for buffer in message.buffers]
    header = json.dumps({"fields": message.fields, "sizes": sizes}).encode()
    _check_sizes(len(header), sum(sizes))
    prefix = _PREFIX.pack(_MAGIC, PROTOCOL_VERSION, len(header), sum(sizes))
    return [prefix + header, *message.buffers]


def decode(read: Callable[[int], Buffer]) -> Message:
    """Read one frame. `read(n)` returns exactly n bytes, or raises."""
    magic, version, header_size, payload_size = _PREFIX.unpack(read(_PREFIX.size))
    if magic != _MAGIC:
        raise ProtocolError("the peer does not speak pg_automl's protocol")
    if version != PROTOCOL_VERSION:
        raise ProtocolError(
            f"version mismatch: the peer speaks protocol {version}, not {PROTOCOL_VERSION}",
            "Run `pg-automl upgrade`, then restart the service.",
        )
    _check_sizes(header_size, payload_size)
    try:
        header = json.loads(bytes(read(header_size)))
        fields = dict(header["fields"])
        sizes = list(header["sizes"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ProtocolError("a message has a malformed header") from None
    return Message(fields, split(read(payload_size), sizes))


def split(payload: Buffer, sizes: Sequence[Any]) -> list[bytes]:
    if any(type(size) is not int or size < 0 for size in sizes) or sum(sizes) != len(payload):
        raise ProtocolError("a message's buffers do not add up to its payload")
    view = memoryview(payload)
    ends = itertools.accumulate(sizes)
    return [bytes(view[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


def _check_sizes(header: int, payload: int) -> None:
    check_limit("the size of a message's header", header, MAX_HEADER_BYTES)
    check_limit("the size of a message", payload, MAX_MESSAGE_BYTES)
