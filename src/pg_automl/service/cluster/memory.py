"""Giving freed memory back to the system."""

from __future__ import annotations

import contextlib
import ctypes
import gc


def return_memory() -> None:
    """Each thread has a heap of its own, which glibc would otherwise keep at its largest."""
    gc.collect()
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
