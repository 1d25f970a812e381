"""The fits under way. Their tables may be uncommitted, so only the service can list them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pg_automl.protocol.control import FitProgress, Scope


@dataclass(eq=False)
class RunningFit:
    owner: Scope
    state: FitProgress
    connected: Callable[[], bool] = lambda: True
    """A fit is over for its caller a moment before its session has been cleared away."""
    stop_requested: bool = False


class RunningFits:
    def __init__(self) -> None:
        self._fits: list[RunningFit] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._connected())

    @contextlib.contextmanager
    def register(self, fit: RunningFit) -> Iterator[RunningFit]:
        with self._lock:
            self._fits.append(fit)
        try:
            yield fit
        finally:
            with self._lock:
                self._fits.remove(fit)

    def visible(self, scope: Scope) -> list[RunningFit]:
        here = (fit for fit in self._connected() if fit.owner.database == scope.database)
        return [fit for fit in here if scope.role in (None, fit.owner.role)]

    def _connected(self) -> list[RunningFit]:
        with self._lock:
            return [fit for fit in self._fits if fit.connected()]
