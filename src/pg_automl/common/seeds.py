"""Random streams. Each is derived afresh from its purpose, so none has a state to store."""

from __future__ import annotations

import hashlib


def derive(seed: int, purpose: str, *path: int) -> int:
    """Return a 62-bit seed that is the same in every process and version of Python."""
    text = ",".join([str(seed), purpose, *map(str, path)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big") >> 2
