"""The sandbox's service."""

from __future__ import annotations

import signal
from pathlib import Path

from pg_automl.admin import service
from pg_automl.admin.sandbox import daemon
from pg_automl.common.errors import AutomlError, Unavailable
from pg_automl.common.service_options import ServiceOptions

# Segments inherit this, so they can be found after the service itself was killed.
_MARK = "PG_AUTOML_SERVICE_OF"


class SandboxService:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.socket = home / "run/service.sock"
        self.daemon = daemon.Daemon(
            "service", home / "service.pid", home / "logs/service.log", str(self.socket)
        )

    def fits(self) -> int | None:
        """Return how many fits are running, or None if the service does not answer."""
        try:
            return service.status(self.socket).fits
        except AutomlError:
            return None

    def responds(self) -> bool:
        # The socket appears when the segments are ready; silence after that is a hang.
        answers = self.daemon.responds(self.socket.exists) and self.fits() is not None
        return answers and not self._trouble()

    def start(self, server_uid: int, options: ServiceOptions) -> None:
        self.stop()
        command = service.service_command(
            self.socket, self._home / "scratch", self._home / "state", [server_uid], options
        )
        environment = {**daemon.python_environment(), _MARK: str(self._home)}
        self.daemon.start(command, lambda: self.fits() is not None, env=environment, cwd=self._home)
        trouble = self._trouble()
        if trouble:
            raise Unavailable(
                "none of the service's segments can work",
                f"See {self.daemon.log_file}; `pg-automl up` tries again.",
                trouble,
            )

    def _trouble(self) -> str | None:
        return service.trouble([row.state for row in service.status(self.socket).segments])

    def stop(self) -> None:
        self.daemon.stop(signal.SIGTERM)
        segments = daemon.matching(lambda process: process.environ().get(_MARK) == str(self._home))
        daemon.end(segments, signal.SIGKILL)
        self.socket.unlink(missing_ok=True)
