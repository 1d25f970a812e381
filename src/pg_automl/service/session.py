"""One client's connection, and all that ends when it closes."""

from __future__ import annotations

import contextlib
import functools
import select
import shutil
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pg_automl.common.errors import ProtocolError
from pg_automl.data.spool import Spool
from pg_automl.inference.model_cache import ModelCache
from pg_automl.models.pretrained.hub import Hub
from pg_automl.protocol.request import Reply, Request
from pg_automl.service.cluster.dispatcher import Dispatcher
from pg_automl.service.cluster.workload import Workload
from pg_automl.service.progress import RunningFits
from pg_automl.service.store import Store

T = TypeVar("T")


@dataclass
class SharedState:
    """What all sessions share."""

    dispatcher: Dispatcher
    scratch: Path
    issue_bundle: Callable[[], tuple[str, str]]
    """Returns the scheduler's address, and a bundle for joining it."""
    hub: Hub = field(default_factory=Hub)
    device: str = "cpu"
    """The device on which the service itself fine-tunes a backbone."""
    fits: RunningFits = field(default_factory=RunningFits)
    models: ModelCache = field(default_factory=ModelCache)


class Hangup(Exception):
    """The client has gone."""


class Session:
    def __init__(self, service: SharedState, connection: socket.socket, uid: int) -> None:
        self.service = service
        self.uid = uid
        self._connection = connection
        self.cleanup = contextlib.ExitStack()
        self._parts: dict[Any, Any] = {}

    @functools.cached_property
    def store(self) -> Store:
        store = Store(self.service.scratch)
        self.cleanup.callback(store.close)
        return store

    @property
    def workload(self) -> Workload:
        return self.get(Workload)

    def put(self, part: T, kind: type | None = None) -> T:
        """Keep something for later requests, under its own type or else under `kind`."""
        self._parts[kind or type(part)] = part
        if isinstance(part, Workload):
            self.cleanup.callback(self.service.dispatcher.withdraw, part)
            self.cleanup.callback(part.store.close)  # first: that is what stops local tasks
        return part

    def find(self, kind: type[T]) -> T | None:
        return self._parts.get(kind)

    def has(self, kind: type) -> bool:
        return kind in self._parts

    def get(self, kind: Callable[..., T]) -> T:
        if kind not in self._parts:
            raise ProtocolError(f"a request came out of order: there is no {kind.__name__} yet")
        part: T = self._parts[kind]
        return part

    @contextlib.contextmanager
    def spool(self) -> Iterator[Spool]:
        """Yield the data received, and delete it after use."""
        spool = self.get(Spool)
        yield spool
        del self._parts[Spool]
        shutil.rmtree(spool.folder)

    def connected(self) -> bool:
        poll = select.poll()
        poll.register(self._connection, select.POLLHUP)
        return not poll.poll(0)

    def check(self) -> None:
        """Call this during long work: it raises once the client has hung up."""
        if not self.connected():
            raise Hangup

    def close(self) -> None:
        self.cleanup.close()
        self._parts.clear()


HANDLERS: dict[str, tuple[type[Request[Any]], Callable[[Session, Any], Any]]] = {}
"""By name on the wire: each request's class, and its handler."""


def handles(kind: type[Request[Reply]]) -> Callable[[Callable[[Session, Any], Reply]], None]:
    """Register the handler of a request. mypy holds it to the request's type of reply."""

    def register(handler: Callable[[Session, Any], Reply]) -> None:
        HANDLERS[kind.op()] = kind, handler

    return register
