"""Handing chunks of rows to a running statement, which calls back through `_automl_feed`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

_waiting: list[Iterator[list[str]]] = []


@contextlib.contextmanager
def offered(chunks: Iterable[list[str]], query: str) -> Iterator[str]:
    """Offer the chunks while the block runs `query`, which is to take them."""
    errors: list[Exception] = []

    def guarded() -> Iterator[list[str]]:
        try:
            yield from chunks
        except Exception as error:  # raised in the callback, it would lose its SQLSTATE
            errors.append(error)

    _waiting.append(guarded())
    try:
        yield query
    finally:
        _waiting.clear()
    if errors:
        raise errors[0]


def take() -> Iterable[list[str]]:
    """Nothing, unless some are on offer."""
    return _waiting.pop() if _waiting else ()
