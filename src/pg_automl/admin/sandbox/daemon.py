"""A background process that outlives the command that started it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from pg_automl.admin import system
from pg_automl.common.errors import Unavailable

_POLL_SECONDS = 0.05
"""It is short beside the time that a process takes to start or end."""
# Importing torch on a busy machine, or replaying a long log after a crash, takes minutes.
_START_SECONDS = 600.0
_STOP_SECONDS = 30.0
"""A process gets this long to end before it is killed."""


@dataclass(frozen=True)
class Daemon:
    name: str
    pid_file: Path
    log_file: Path
    mark: str
    """A word of its command line that tells it from a process that was given its old pid."""

    @property
    def last_pid(self) -> int | None:
        try:
            return int(self.pid_file.read_text())
        except (FileNotFoundError, ValueError):
            return None

    @property
    def process(self) -> psutil.Process | None:
        pid = self.last_pid
        if pid:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if self.mark in process.cmdline():
                    return process
        return None

    @property
    def pid(self) -> int | None:
        process = self.process
        return process.pid if process else None

    def responds(self, ready: Callable[[], bool]) -> bool:
        """Wait for a process that is already there. False if there is none, or it dies."""
        return self._wait(ready, lambda: self.process is not None)

    def start(self, command: Sequence[str], ready: Callable[[], bool], **options: Any) -> None:
        with self.log_file.open("ab") as log:
            start = log.tell()
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        system.write_file(self.pid_file, f"{child.pid}\n")
        # A caller that lives on, such as a test run, would otherwise collect zombies.
        reaper = threading.Thread(target=child.wait, daemon=True)
        reaper.start()
        if not self._wait(ready, reaper.is_alive):
            with self.log_file.open(errors="replace") as lines:
                lines.seek(start)
                raise Unavailable(
                    f"the {self.name} stopped while starting",
                    f"Its log is {self.log_file}.",
                    system.tail(lines.read()),
                )

    def stop(self, how: signal.Signals) -> None:
        process = self.process
        if process:
            end([process], how)

    def _wait(self, ready: Callable[[], bool], alive: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + _START_SECONDS
        while alive():
            if ready():
                return True
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"the {self.name} has not answered in {_START_SECONDS:.0f} seconds",
                    f"See {self.log_file}; `pg-automl down` stops it.",
                )
            time.sleep(_POLL_SECONDS)
        return False


def python_environment() -> dict[str, str]:
    """Ours, for a Python that starts in another folder."""
    environment = dict(os.environ)
    paths = environment.get("PYTHONPATH")
    if paths:
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment


def end(processes: Iterable[psutil.Process], how: signal.Signals) -> None:
    """Ask the processes to stop, and kill those that do not."""
    left = list(processes)
    for blow in (how, signal.SIGKILL):
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(blow)
                process.resume()  # a suspended process would not see the signal
        deadline = time.monotonic() + _STOP_SECONDS
        while any(map(_alive, left)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def matching(test: Callable[[psutil.Process], bool]) -> list[psutil.Process]:
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if test(process):
                found.append(process)
    return found


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
