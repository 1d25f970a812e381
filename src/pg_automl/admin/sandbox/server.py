"""The sandbox's PostgreSQL server."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil
import psycopg

from pg_automl.admin import system
from pg_automl.admin.postgres import Installation
from pg_automl.admin.sandbox import daemon
from pg_automl.common.errors import WrongState

log = logging.getLogger(__name__)

PORT = 5432  # only a part of the socket's name: nothing listens on TCP
SUPERUSER = "postgres"
# What fits a socket's address, and needs no quoting in a setting or a connection string.
_PLAIN_FOLDER = re.compile(r"[\w./+-]{1,85}", re.ASCII)


class SandboxServer:
    def __init__(self, home: Path) -> None:
        self.data = home / "data"
        self.tree = home / "postgres"
        self.daemon = daemon.Daemon(
            "PostgreSQL server", home / "server.pid", home / "logs/server.log", str(self.data)
        )
        self._name = f"pg_automl-{hashlib.sha256(os.fsencode(home)).hexdigest()[:12]}"
        self._run = home / "run"
        plain = _PLAIN_FOLDER.fullmatch(str(self._run))
        self.socket_folder = self._run if plain else Path("/tmp") / self._name

    @property
    def user(self) -> system.Account:
        """PostgreSQL refuses to run as root, so root borrows an unprivileged account."""
        if not system.is_root():
            return system.Account(str(os.geteuid()), os.geteuid(), os.getegid())
        if self.data.exists():
            return system.Account.find(self.data.stat().st_uid)
        return system.Account.lookup("postgres") or system.Account.find("nobody")

    @property
    def major(self) -> int | None:
        """Return the major version that the data needs, once there is data."""
        return int((self.data / "PG_VERSION").read_text()) if self.data.exists() else None

    def connect(self, database: str) -> psycopg.Connection:
        return psycopg.connect(
            host=str(self.socket_folder),
            port=PORT,
            user=SUPERUSER,
            dbname=database,
            autocommit=True,
            connect_timeout=30,
        )

    def responds(self) -> bool:
        return self.daemon.responds(self._accepts)

    def start(self, source: Installation, settings: Mapping[str, str]) -> None:
        """Start from a fresh overlay of `source`, which may have had an update."""
        user = self.user
        for folder in (self.tree.parent, source.bindir):
            if not user.can_reach(folder):
                raise WrongState(
                    f"the server runs as {user.name}, who cannot enter {folder}",
                    "PostgreSQL cannot run as root. Choose a place that other users may reach, "
                    "such as one under /var/lib or /tmp.",
                )
        self._clear_remains()
        with system.readable_by_all():
            program = source.overlay(self.tree)
        options = {"env": source.environment(), "cwd": "/", **user.switch()}
        if not self.data.exists():
            log.info("Creating a PostgreSQL %s cluster in %s", source.version, self.data)
            self._initialise(source, options, durable=settings.get("fsync") != "off")
        user.own_folder(self.socket_folder)
        fixed = {
            "listen_addresses": "",
            "port": PORT,
            "unix_socket_directories": self.socket_folder,
            "cluster_name": self._name,
        }
        command = [*program, "-D", str(self.data)]
        command += [f"--{name}={value}" for name, value in {**settings, **fixed}.items()]
        self.daemon.start(command, self._accepts, **options)

    def stop(self) -> None:
        self.daemon.stop(signal.SIGINT)  # PostgreSQL's fast shutdown
        self._clear_remains()
        if self.socket_folder != self._run:
            with contextlib.suppress(OSError):
                self.socket_folder.rmdir()

    def _accepts(self) -> bool:
        try:
            self.connect("postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def _initialise(self, source: Installation, options: dict, durable: bool) -> None:
        draft = self.data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        self.user.own_folder(draft)
        locale = "C.UTF-8" if sys.platform == "linux" else "C"
        # Trust is safe here: only the owner can enter the folder of the only socket.
        access = ["--username", SUPERUSER, "--auth-local=trust", "--auth-host=reject"]
        command = [str(source.bindir / "initdb"), "-D", str(draft), *access]
        command += ["--encoding=UTF8", f"--locale={locale}", *([] if durable else ["--no-sync"])]
        system.run(command, **options)
        with (draft / "postgresql.conf").open("a") as file:
            file.write("client_connection_check_interval = 1s  # end a fit whose client is gone\n")
            file.write("jit = off  # LLVM is not fetched with the server\n")
        draft.rename(self.data)

    def _clear_remains(self) -> None:
        """End the backends of a server that was killed, and remove its lock files."""
        uid = self.user.uid

        def ours(process: psutil.Process) -> bool:
            words = process.cmdline() if process.uids().real == uid else []
            backend = " ".join(words).startswith(f"postgres: {self._name}: ")
            return backend or f"--cluster_name={self._name}" in words

        daemon.end(daemon.matching(ours), signal.SIGQUIT)
        # PostgreSQL takes a zombie, or a stranger with the old pid, for a live server.
        (self.data / "postmaster.pid").unlink(missing_ok=True)
        for suffix in ("", ".lock"):
            (self.socket_folder / f".s.PGSQL.{PORT}{suffix}").unlink(missing_ok=True)
