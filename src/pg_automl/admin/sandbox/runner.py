"""The sandbox's runner."""

from __future__ import annotations

import signal
import sys
from pathlib import Path

from pg_automl.admin.sandbox import daemon
from pg_automl.admin.sandbox.server import PORT, SUPERUSER, SandboxServer
from pg_automl.common import jobs


class SandboxRunner:
    """It serves every database. The sandbox trusts its socket, so it needs no mapping."""

    def __init__(self, home: Path, server: SandboxServer) -> None:
        self._home = home
        self._server = server
        self._dsn = f"host={server.socket_folder} port={PORT} user={SUPERUSER} dbname=postgres"
        self.daemon = daemon.Daemon(
            "runner", home / "runner.pid", home / "logs/runner.log", self._dsn
        )

    def responds(self) -> bool:
        return self.daemon.responds(self._is_connected)

    def start(self) -> None:
        self.stop()
        command = [sys.executable, "-m", "pg_automl.admin", "runner", "--all-databases"]
        options = {"env": daemon.python_environment(), "cwd": self._home}
        self.daemon.start([*command, "--dsn", self._dsn], self._is_connected, **options)

    def stop(self) -> None:
        self.daemon.stop(signal.SIGTERM)

    def _is_connected(self) -> bool:
        with self._server.connect("postgres") as db:
            return db.execute(jobs.HAS_RUNNER).fetchone() == (True,)
