"""A client's connection to the service."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pg_automl import __version__
from pg_automl.core import wire
from pg_automl.core.errors import AutomlError, NotPermitted, Unavailable
from pg_automl.core.wire import Buffer, Message

_SLICE_SECONDS = 0.1
_GREETING_SECONDS = 10.0


class Connection:
    """Calls the service, waiting in short slices.

    `tick` runs between slices and may raise; that is how a backend stays open to a cancel.
    Closing the connection ends whatever work it started.
    """

    def __init__(
        self,
        path: str,
        start_hint: str = "Start it with `pg-automl up`, or `pg-automl serve`.",
        tick: Callable[[], object] = lambda: None,
    ) -> None:
        self._hint, self._tick = start_hint, tick
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.settimeout(_SLICE_SECONDS)
        self._patience: float | None = _GREETING_SECONDS
        try:
            try:
                with short_path(path) as address:
                    self._socket.connect(address)
            except PermissionError as error:
                raise NotPermitted(
                    "this user may not enter the folder of the pg_automl service's socket",
                    "It is open to the service's user and the PostgreSQL server's.",
                    f"{path}: {error}",
                ) from None
            except OSError as error:
                raise Unavailable(
                    "the pg_automl service is not running", start_hint, f"{path}: {error}"
                ) from None
            self.call("hello", version=__version__)
        except BaseException:
            self.close()
            raise
        self._patience = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def call(self, op: str, buffers: Sequence[Buffer] = (), /, **fields: Any) -> Message:
        self.send(op, buffers, **fields)
        return self.receive()

    def send(self, op: str, buffers: Sequence[Buffer] = (), /, **fields: Any) -> None:
        """Send a request without waiting for its reply."""
        try:
            for piece in wire.encode(Message({"op": op, **fields}, buffers)):
                rest = memoryview(piece)
                while rest:
                    rest = rest[self._when_ready(self._socket.send, rest) :]
        except Unavailable:
            self.receive()  # a service that hangs up on us says why first
            raise

    def receive(self) -> Message:
        reply = wire.decode(self._read)
        if "error" in reply.fields:
            raise AutomlError.from_json(reply["error"])
        return reply

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._socket.recv_into, rest) :]
        return data

    def _when_ready(self, move: Callable[[memoryview], int], view: memoryview) -> int:
        waited = 0.0
        while self._patience is None or waited < self._patience:
            try:
                moved = move(view)
            except TimeoutError:
                self._tick()
                waited += _SLICE_SECONDS
                continue
            except OSError:
                moved = 0
            if not moved:
                raise Unavailable("the connection to the pg_automl service was lost", self._hint)
            return moved
        raise Unavailable("the pg_automl service does not answer", self._hint)


@contextlib.contextmanager
def short_path(path: str) -> Iterator[str]:
    """An address for the socket at `path` that fits the 100 or so bytes a socket's may have."""
    if len(os.fsencode(path)) < 100 or not hasattr(os, "O_PATH"):
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
