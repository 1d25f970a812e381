"""How Numba compiles the kernel, and where it keeps the machine code."""

from __future__ import annotations

import hashlib
import logging
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import types

_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",  # a check for division by zero would keep a loop from vectorising
    "fastmath": {"contract"},  # NaN and infinity are respected, so that divergence shows
    "no_cfunc_wrapper": True,
}
_INNER = _OPTIONS | {
    "no_cpython_wrapper": True,
    "_nrt": False,  # they allocate nothing, and counting references takes a sixth of a small step
}

log = logging.getLogger(__name__)

compiled = numba.njit(**_INNER)
"""For the kernel's own functions, which Python cannot call."""

summing = numba.njit(**_INNER | {"fastmath": {"contract", "reassoc"}})
"""For one whose sums may be taken in any fixed order."""

inlined = numba.njit(forceinline=True, **_INNER)
"""For a function of one number, which a loop must absorb in order to vectorise."""

viewing = numba.njit(inline="always", **_INNER)
"""For one that returns a view, which without reference counts cannot leave its function."""

counting = numba.njit(**_INNER | {"_nrt": True})
"""For one that calls a NumPy function, which needs the reference counts."""


def record_type(record: type) -> types.Type:
    """Return the Numba type of a named tuple, whose fields are annotated with theirs."""
    hints = typing.get_type_hints(record, include_extras=True).values()
    fields = [
        hint.__metadata__[0] if hasattr(hint, "__metadata__") else record_type(hint)
        for hint in hints
    ]
    return types.BaseTuple.from_types(fields, record)


def source_digest() -> str:
    """Return a digest of the kernel's source.

    Numba's cache notices a change to a function's own file or its closure, and not to the files of
    the functions that it calls. So the entry point has this in its closure.
    """
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def entry_point(function: Callable[..., Any], *arguments: types.Type) -> Any:
    """Compile a function now, or load it from the cache. No call of it ever compiles again."""
    signature = types.void(*arguments)
    try:
        return numba.njit(signature, cache=True, nogil=True, **_OPTIONS)(function)
    except (RuntimeError, OSError) as error:  # no folder for the cache, or one that is unusable
        log.warning("%s; set NUMBA_CACHE_DIR to a writable folder, for a quicker start", error)
        return numba.njit(signature, nogil=True, **_OPTIONS)(function)
