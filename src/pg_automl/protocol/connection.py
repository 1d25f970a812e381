"""A client's connection to the service."""

from __future__ import annotations

import contextlib
import math
import os
import select
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from pg_automl import __version__
from pg_automl.common.errors import AutomlError, NotPermitted, Unavailable
from pg_automl.protocol import wire
from pg_automl.protocol.control import Hello
from pg_automl.protocol.request import Reply, Request
from pg_automl.protocol.wire import Message

_SLICE_SECONDS = 0.1
"""A backend cannot see a cancel while it waits, so it waits no longer at a time."""
_GREETING_SECONDS = 10.0
"""A live service greets at once, even on a busy machine."""
_LONGEST_ADDRESS = 100
"""A Unix socket's address holds 108 bytes on Linux, and 104 on macOS."""

TimeLeft = Callable[[], float]
"""Gives the seconds for which a wait may go on."""


def within(seconds: float) -> TimeLeft:
    deadline = time.monotonic() + seconds
    return lambda: deadline - time.monotonic()


class NoAnswer(Unavailable):
    """The time ran out."""


class Connection:
    """Calls the service, waiting in short slices.

    `check_interrupts` runs between slices and may raise, so a backend stays open to a cancel.
    Closing the connection ends whatever work it started.
    """

    def __init__(
        self,
        path: str,
        start_hint: str = "Start it with `pg-automl up`, or `pg-automl serve`.",
        check_interrupts: Callable[[], object] = lambda: None,
        greet: bool = True,
    ) -> None:
        """Without `greet` this never waits, and the caller sets `time_left` and greets."""
        self._hint = start_hint
        self._check_interrupts = check_interrupts
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._socket.settimeout(_SLICE_SECONDS)
        self.time_left = within(_GREETING_SECONDS)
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
            if greet:
                self.greet()
        except BaseException:
            self.close()
            raise
        self.time_left = within(math.inf)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def greet(self) -> None:
        self.call(Hello(__version__))

    def stop_sending(self) -> None:
        with contextlib.suppress(OSError):  # the service may have gone
            self._socket.shutdown(socket.SHUT_WR)

    def has_news(self) -> bool:
        """Return whether the service has replied or hung up. It does not wait."""
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    def call(self, request: Request[Reply]) -> Reply:
        self.send(request)
        return self.receive(type(request))

    def send(self, request: Request[Any]) -> None:
        """Send a request without waiting for its reply."""
        message = Message.of(request)
        message.fields["op"] = request.op()
        try:
            for piece in wire.encode(message):
                rest = memoryview(piece)
                while rest:
                    rest = rest[self._when_ready(self._socket.send, rest) :]
        except NoAnswer:
            raise
        except Unavailable:
            self._receive()  # a service that hangs up on us says why first
            raise

    def receive(self, kind: type[Request[Reply]]) -> Reply:
        """Return the reply to the request of that kind that was sent last."""
        reply: Reply = self._receive().read(kind.reply_type(), "reply")
        return reply

    def _receive(self) -> Message:
        reply = wire.decode(self._read)
        if "error" in reply.fields:
            raise AutomlError.from_json(reply.fields["error"])
        return reply

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            rest = rest[self._when_ready(self._socket.recv_into, rest) :]
        return data

    def _when_ready(self, move: Callable[[memoryview], int], view: memoryview) -> int:
        """Send or receive some of `view`, waiting in slices. Return how many bytes moved."""
        left = self.time_left()
        while left > 0:
            self._socket.settimeout(min(left, _SLICE_SECONDS))
            try:
                moved = move(view)
            except TimeoutError:
                self._check_interrupts()
                left = self.time_left()
                continue
            except OSError:
                moved = 0
            if not moved:
                raise Unavailable("the connection to the pg_automl service was lost", self._hint)
            return moved
        raise NoAnswer("the pg_automl service does not answer", self._hint)


@contextlib.contextmanager
def short_path(path: str) -> Iterator[str]:
    """Yield an address for the socket at `path` that is short enough to bind or connect to."""
    if len(os.fsencode(path)) < _LONGEST_ADDRESS or not hasattr(os, "O_PATH"):
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)
