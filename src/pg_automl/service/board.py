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
        return len(self._entries)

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
        with self._lock:
            entries = [entry for entry in self._entries if entry.connected()]
        return [e for e in entries if e.database == database and role in (None, e.role)]
