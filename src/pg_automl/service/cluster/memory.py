"""How much memory a segment needs, and giving freed memory back to the system."""

from __future__ import annotations

import contextlib
import ctypes
import gc

import torch

TORCH_BYTES = 850_000_000 if torch.version.cuda or torch.version.hip else 450_000_000
"""The resident size of a process that has imported a segment's libraries. A GPU build of torch
loads its GPU libraries even on a host that has no GPU."""
LEAST_BYTES = TORCH_BYTES + 150_000_000
"""With this much, a segment can train on a shard and a small network."""
USUAL_BYTES = TORCH_BYTES + 550_000_000
"""With this much, every default search has room. A host starts fewer segments, not smaller ones."""


def return_memory() -> None:
    """Give freed memory back, since glibc would keep each thread's heap at its largest."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
