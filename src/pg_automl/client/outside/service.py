"""A service of the client's own, which starts when it is first needed and ends with the client."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pg_automl.common.errors import InvalidParameter, Unavailable
from pg_automl.common.service_options import ServiceOptions, flags
from pg_automl.protocol.connection import Connection

_POLL_SECONDS = 0.05
"""It is short beside the seconds that the service takes to start."""
_STOP_SECONDS = 30
"""The service gets this long to end its segments before it is killed."""
_SHOWN_LINES = 15
"""This much of a log holds the end of a traceback."""


@dataclass(frozen=True, kw_only=True)
class Service(ServiceOptions):
    """What trains and predicts for a client: a service that it starts, or one that is running."""

    scratch: str | Path | None = None
    socket: str | Path | None = None
    """That of a service which is already running on this machine. Then none is started."""

    def __post_init__(self) -> None:
        given = {name for name, value in self.given().items() if value != []}
        local = {"segments", "device", "segments_per_gpu", "memory_limit"}
        clashes = {"socket": given - {"socket"}, "scheduler": given & local}
        for name, others in clashes.items():
            if name in given and others:
                raise InvalidParameter(
                    f"{name} names what is already running, so {min(others)} cannot be set"
                )
        if "bundle" in given and "scheduler" not in given:
            raise InvalidParameter("bundle holds the credentials for a scheduler, and needs one")


class NotStarted(Exception):
    """Whoever began the transaction is to end it, call `start`, and begin again."""


class ServiceProcess:
    def __init__(self, service: Service | None = None) -> None:
        self.chosen = service is not None
        """The caller asked for it, and so it does the work even where the extension could."""
        self._service = service or Service()
        self._socket = self._service.socket
        self._process: subprocess.Popen[bytes] | None = None
        self._stop: Callable[[], object] = lambda: None
        self._lock = threading.Lock()

    @property
    def started(self) -> bool:
        return bool(self._service.socket or (self._process and self._process.poll() is None))

    def connect(self, check_interrupts: Callable[[], None], greet: bool) -> Connection:
        if not self.started:
            raise NotStarted
        hint = "Start it with `pg-automl serve`."
        if not self._service.socket:
            hint = "It may have run out of memory. The next call starts another."
        return Connection(str(self._socket), hint, check_interrupts, greet)

    def start(self) -> None:
        with self._lock:
            if self.started:
                return
            self.stop()
            folder = Path(tempfile.mkdtemp(prefix="pg_automl-"))
            socket = folder / "service.sock"
            log = folder / "service.log"
            places = {"socket": socket, "state": folder, "scratch": folder / "scratch"}
            command = [sys.executable, "-P", "-m", "pg_automl.service", "--until-stdin-closes"]
            command += flags(places | self._service.given())
            with log.open("wb") as output:
                # In a session of its own, so that Ctrl-C ends a call and leaves the segments.
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    env=os.environ | {"PYTHONPATH": _import_path()},
                )
            self._stop = weakref.finalize(self, _end, process, folder, os.getpid())
            try:
                _await(socket, process, log)
            except BaseException:
                self.stop()
                raise
            self._socket = socket
            self._process = process

    def stop(self) -> None:
        self._process = None
        self._stop()


def _import_path() -> str:
    """The service imports what this process would."""
    return os.pathsep.join(map(os.path.abspath, sys.path))


def _await(socket: Path, process: subprocess.Popen[bytes], log: Path) -> None:
    """The socket appears once the segments are ready. The service gives up by itself."""
    while True:
        try:
            Connection(str(socket)).close()
            return
        except Unavailable:
            if process.poll() is not None:
                said = log.read_text(errors="replace").strip().splitlines()[-_SHOWN_LINES:]
                raise Unavailable(
                    "the client's pg_automl service stopped while starting", detail="\n".join(said)
                ) from None
        time.sleep(_POLL_SECONDS)


def _end(process: subprocess.Popen[bytes], folder: Path, owner: int) -> None:
    if os.getpid() != owner:  # a forked child is exiting
        return
    process.terminate()
    try:
        process.communicate(timeout=_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.communicate()
    shutil.rmtree(folder, ignore_errors=True)
