"""Throwaway sandboxes."""

import contextlib
import tempfile
from pathlib import Path

import psutil

from pg_automl.admin.sandbox import Sandbox
from tests.support.searches import until


@contextlib.contextmanager
def open_folder():
    """A temporary folder that the server's user can enter, as it cannot pytest's under root."""
    with tempfile.TemporaryDirectory(prefix="pg_automl-test-", dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@contextlib.contextmanager
def temporary_sandbox(pg_config=None, settings=None, **options):
    """A running sandbox of the caller's own; `options` go to `Sandbox.up`."""
    with open_folder() as folder:
        # Tests kill processes, never the machine, so nothing has to reach the disk.
        sandbox = Sandbox(folder / "home", pg_config, {"fsync": "off", **(settings or {})})
        try:
            yield sandbox.up(**options)
        finally:
            sandbox.down()


@contextlib.contextmanager
def paused(pid):
    """That process hangs for the length of the block."""
    assert pid, "nothing runs"  # psutil would take None for this process
    process = psutil.Process(pid)
    process.suspend()
    try:
        # Its other threads go on answering until the one that was signalled gets a core.
        until(lambda: process.status() == psutil.STATUS_STOPPED)
        yield
    finally:
        process.resume()
