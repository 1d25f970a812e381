"""The fits under way. Their tables may be uncommitted, so only the service can list them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Entry:
    database: str
    """Names the server too, since several may share a service."""
    role: int
    model_table: list[str]
    """Its schema and name."""
    progress: dict[str, Any] = field(default_factory=dict)
    connected: Callable[[], bool] = lambda: True
    """A fit is over for its caller a moment before its session has been cleared away."""
    stop_requested: bool = False


class Board:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._connected())

    @contextlib.contextmanager
    def post(self, entry: Entry) -> Iterator[Entry]:
        with self._lock:
            self._entries.append(entry)
        try:
            yield entry
        finally:
            with self._lock:
                self._entries.remove(entry)

    def visible(self, database: str, role: int | None) -> list[Entry]:
        """A role's own fits; everyone's for None, which a backend sends for a superuser."""
        return [e for e in self._connected() if e.database == database and role in (None, e.role)]

    def _connected(self) -> list[Entry]:
        with self._lock:
            return [entry for entry in self._entries if entry.connected()]
