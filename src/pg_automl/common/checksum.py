"""The checksum of a blob, which a backend can verify without torch.

It is a CRC-32 of the whole file but its own eight digits, and the first field of our JSON in the
safetensors header. A metadata key of its own would be written in no fixed order.
"""

from __future__ import annotations

import json
import re
import struct
import zlib
from typing import Any

from pg_automl.common.errors import Corrupt
from pg_automl.common.formats import has_checksums

METADATA = "pg_automl"
FIELD = "checksum"
BLANK = "0" * 8
IN_THE_WINNER = "in the winner"
"""In place of a model's pretrained networks, which come first in our JSON."""
_DIGITS = re.compile(rb'\\"checksum\\": \\"([0-9a-f]{8})')


def sealed(blob: bytes) -> bytes:
    """`blob` with the right digits in its checksum field."""
    found = _DIGITS.search(blob)
    assert found
    view = memoryview(blob)
    return b"".join([view[: found.start(1)], _digits(blob, found), view[found.end(1) :]])


def verified(what: str, blob: bytes) -> str:
    """Return our JSON from the header of a blob, and raise unless the blob is whole."""
    try:
        (size,) = struct.unpack_from("<Q", blob)
        tensors: dict[str, Any] = json.loads(blob[8 : 8 + size])
        text: str = tensors.pop("__metadata__")[METADATA]
        fields = dict(json.loads(text))
        length = 8 + size + max((t["data_offsets"][1] for t in tensors.values()), default=0)
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise damaged(what, "Its header cannot be read.") from None
    if len(blob) != length:
        raise damaged(what, f"It has {len(blob):,} bytes, and its header says {length:,}.")
    if FIELD in fields or has_checksums(fields.get("format_version")):
        found = _DIGITS.search(blob, 8, 8 + size)
        if found is None or found[1] != _digits(blob, found):
            raise damaged(what, "Its checksum is wrong." if found else "It has no checksum.")
    return text


def lacks_pretrained(blob: bytes) -> bool:
    return rf"\"pretrained\": \"{IN_THE_WINNER}\"".encode() in blob[:160]


def damaged(what: str, detail: str) -> Corrupt:
    return Corrupt(
        f"this {what} is damaged, or was not written by pg_automl",
        "Restore it from a backup, or train it again.",
        detail,
    )


def _digits(blob: bytes, field: re.Match[bytes]) -> bytes:
    view = memoryview(blob)
    return b"%08x" % zlib.crc32(view[field.end(1) :], zlib.crc32(view[: field.start(1)]))
