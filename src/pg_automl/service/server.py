"""The Unix socket: who may connect, and a thread for each who does."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import socketserver
import struct
import sys
from collections.abc import Collection
from pathlib import Path

from pg_automl.common.errors import AutomlError, InUse, NotPermitted, ProtocolError, shown
from pg_automl.protocol import wire
from pg_automl.protocol.connection import short_path
from pg_automl.protocol.request import OneWay
from pg_automl.protocol.wire import Message
from pg_automl.service import operations  # noqa: F401  (registers them)
from pg_automl.service.cluster.memory import return_memory
from pg_automl.service.session import HANDLERS, Hangup, Session, SharedState
from pg_automl.service.store import disk_full

_UCRED_BYTES = 12
"""This is the size of Linux's `struct ucred`: a pid, a uid and a gid."""
_XUCRED_BYTES = 76
"""This is the size of macOS's `struct xucred`: a version, a uid and up to 16 groups."""

log = logging.getLogger(__name__)


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, path: Path, service: SharedState, allowed_uids: Collection[int]) -> None:
        self.service = service
        self.allowed_uids = {os.getuid(), *allowed_uids}
        path.unlink(missing_ok=True)
        with short_path(str(path)) as address:
            super().__init__(address, _Handler)
        path.chmod(0o666)  # its folder and the peer's credentials keep others out


def check_free(path: Path) -> None:
    with socket.socket(socket.AF_UNIX) as probe, short_path(str(path)) as address:
        if probe.connect_ex(address) == 0:
            raise InUse(f"a service is already listening at {path}")


class _Handler(socketserver.BaseRequestHandler):
    server: Server

    def handle(self) -> None:
        session = Session(self.server.service, self.request, _peer_uid(self.request))
        try:
            if session.uid not in self.server.allowed_uids:
                raise NotPermitted(
                    f"the pg_automl service does not admit the user with id {session.uid}",
                    "Start it with --allow-uid for the user that PostgreSQL runs as.",
                )
            while True:
                self._answer(session, wire.decode(self._read))
        except (Hangup, ConnectionError):
            pass
        except Exception as error:
            with contextlib.suppress(OSError):
                self._send(Message({"error": _explained(error).to_json()}))
                self.request.shutdown(socket.SHUT_RDWR)
        finally:
            made_store = "store" in vars(session)  # reading the cached property would make one
            session.close()
            if made_store:
                return_memory()

    def _answer(self, session: Session, message: Message) -> None:
        name = message.fields.get("op")
        if not isinstance(name, str) or name not in HANDLERS:
            raise ProtocolError(f"the service has no operation {shown(name)}")
        kind, handler = HANDLERS[name]
        reply = handler(session, message.read(kind))
        if not issubclass(kind, OneWay):
            self._send(Message.of(reply, "reply"))

    def _send(self, message: Message) -> None:
        for piece in wire.encode(message):
            self.request.sendall(piece)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = self.request.recv_into(rest)
            if not count:
                raise Hangup
            rest = rest[count:]
        return data


def _explained(error: Exception) -> AutomlError:
    known = error if isinstance(error, AutomlError) else disk_full(error, "the service")
    if known:
        return known
    log.error("a request failed", exc_info=error)
    return AutomlError(
        f"the pg_automl service failed: {type(error).__name__}: {str(error)[:500]}",
        "Its log has the details.",
    )


def _peer_uid(connection: socket.socket) -> int:
    """Return the peer's user id, the second field of both systems' credentials."""
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED_BYTES)
    else:
        credentials = connection.getsockopt(0, socket.LOCAL_PEERCRED, _XUCRED_BYTES)
    return int(struct.unpack_from("II", credentials)[1])
