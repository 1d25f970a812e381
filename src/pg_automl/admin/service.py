"""The command lines of the service and of a segment, and asking the service how it is."""

from __future__ import annotations

import logging
import os
import shlex
import stat
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pg_automl.admin import system
from pg_automl.common.errors import NotPermitted
from pg_automl.common.service_options import ServiceOptions, flags
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import GetStatus, Status

log = logging.getLogger(__name__)

_SYSTEM_SOCKET = Path("/run/pg_automl/service.sock")


def default_socket() -> Path:
    """Return where `install` and `serve` meet unless told otherwise."""
    return _SYSTEM_SOCKET if system.is_root() else system.data_folder() / "run/service.sock"


def prepare_socket_folder(folder: Path, server: system.Account | None) -> None:
    """Create the socket's folder so that it lets in this user and the server's, and no one else."""
    if folder.exists():
        if folder.stat().st_mode & stat.S_IXOTH:
            log.warning("warning: any user can enter %s; close it with `chmod o-rwx`", folder)
        return
    shared = server is not None and server.uid != os.geteuid()
    try:
        with system.readable_by_all():
            folder.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(mode=0o750 if shared else 0o700)
        if server and shared:
            try:
                os.chown(folder, -1, server.gid)
            except PermissionError:
                folder.rmdir()
                raise
    except PermissionError:
        group = server.gid if server else os.getegid()
        remedy = f"sudo install -d -m 750 -o {os.geteuid()} -g {group} {shlex.quote(str(folder))}"
        raise NotPermitted(
            f"cannot create {folder} for the service's and the server's users",
            f"Create it with `{remedy}`.",
        ) from None


def service_command(
    socket: Path, scratch: Path, state: Path, allowed: Sequence[int], options: ServiceOptions
) -> list[str]:
    places = {"socket": socket, "scratch": scratch, "state": state, "allow_uid": list(allowed)}
    given = {**places, **options.given(), "operations": "pg_automl.madlib.service.operations"}
    return [sys.executable, "-m", "pg_automl.service", *flags(given)]


def worker_command(address: str, **options: Any) -> list[str]:
    return [sys.executable, "-m", "pg_automl.service.worker", address, *flags(options)]


def trouble(states: Sequence[str]) -> str | None:
    """Return what is wrong, if there are segments and none of them can or soon will take work."""
    return None if set(states) & {"starting", "idle", "busy"} else "; ".join(states) or None


def status(socket: Path) -> Status:
    with Connection(str(socket)) as connection:
        return connection.call(GetStatus())
