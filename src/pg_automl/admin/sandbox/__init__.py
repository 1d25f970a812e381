"""The sandbox: a private server, service and runner in one folder, on Unix sockets only."""

from __future__ import annotations

import json
import logging
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg

from pg_automl.admin import extension, provision, system
from pg_automl.admin.postgres import Installation
from pg_automl.admin.release import Release, Site
from pg_automl.admin.sandbox.runner import SandboxRunner
from pg_automl.admin.sandbox.server import PORT, SUPERUSER, SandboxServer
from pg_automl.admin.sandbox.service import SandboxService
from pg_automl.common.errors import InUse, Unavailable, WrongState
from pg_automl.common.service_options import ServiceOptions

log = logging.getLogger(__name__)

DATABASE = "automl"
_LOCK = "sandbox.lock"


class Sandbox:
    """The sandbox in `home`: by default PG_AUTOML_HOME, or else the user's data folder.

    `pg_config` (by default PG_AUTOML_PG_CONFIG) names the PostgreSQL to run, and `settings` are
    given to it; both take effect when the server starts.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        pg_config: str | Path | None = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        home = home or os.environ.get("PG_AUTOML_HOME") or _default_home()
        self.home = Path(home).expanduser().resolve()
        self._pg_config = pg_config or os.environ.get("PG_AUTOML_PG_CONFIG")
        self._settings = settings or {}
        self.server = SandboxServer(self.home)
        self.service = SandboxService(self.home)
        self.runner = SandboxRunner(self.home, self.server)

    @property
    def dsn(self) -> str:
        """Return a superuser's connection string, for the database that has the extension."""
        return self.dsn_of(DATABASE)

    def dsn_of(self, database: str) -> str:
        return f"postgresql://{SUPERUSER}@/{database}?host={self.server.socket_folder}&port={PORT}"

    @property
    def server_pid(self) -> int | None:
        return self.server.daemon.pid

    @property
    def service_pid(self) -> int | None:
        return self.service.daemon.pid

    @property
    def runner_pid(self) -> int | None:
        return self.runner.daemon.pid

    @property
    def socket(self) -> Path:
        """Return the service's socket."""
        return self.service.socket

    @property
    def installation(self) -> Installation:
        """Return the PostgreSQL that it runs; `psql` and `pg_dump` are in its `bindir`."""
        return Installation.at(Path(self._recall()["pg_config"]))

    def command_line(self, *arguments: str) -> str:
        """Return a `pg-automl` command that acts on this sandbox."""
        command = system.command_line(*arguments)
        if self.home == _default_home().resolve():
            return command
        return f"PG_AUTOML_HOME={shlex.quote(str(self.home))} {command}"

    def require_running(self) -> None:
        if self.server_pid is None:
            raise Unavailable(
                f"the sandbox in {self.home} is not running",
                f"Start it with `{self.command_line('up')}`.",
            )

    def up(self, **options: Any) -> Sandbox:
        """Start or repair whatever needs it, and return when fits can run.

        `options` are the fields of `ServiceOptions`. They hold until `down`, so a bare `up`
        after a crash brings back the same service.
        """
        given = ServiceOptions(**options).given()
        self._make_home()
        with system.locked(self.home / _LOCK):
            release = Release()
            before = self._recall().get("service", {})
            wanted: dict[str, Any] = {
                "options": {**before.get("options", {}), **given},
                "code": release.code_digest(),
                "python": os.path.realpath(sys.prefix),
            }
            serving = self.service.responds()
            if serving and wanted != before and self.service.fits():
                raise InUse(
                    "the service needs a restart for new code or options, but a fit is running",
                    f"Wait for it to end, or interrupt it with `{self.command_line('down')}`.",
                )
            self._ensure_server()
            self._ensure_extension(release)
            if not serving or wanted != before:
                log.info("Starting the service and its segments")
                # If it fails to start, whatever is left running must not pass for the old one.
                self._remember(service={"options": before.get("options", {})})
                self.service.start(self.server.user.uid, ServiceOptions(**wanted["options"]))
                self._remember(service=wanted)
            if wanted != before or not self.runner.responds():
                self.runner.start()
        return self

    def down(self) -> None:
        """Stop the runner, the server and the service. The data stays."""
        if not (self.home / _LOCK).exists():
            return
        with system.locked(self.home / _LOCK):
            self.runner.stop()
            self.server.stop()
            self.service.stop()
            self._remember(service={})

    def _make_home(self) -> None:
        if ":" in str(self.home):
            raise WrongState(
                f"{self.home} has a colon in it, which PostgreSQL reads as a list of folders",
                "Name another folder in PG_AUTOML_HOME.",
            )
        with system.readable_by_all():
            self.home.mkdir(parents=True, exist_ok=True)
        if self.home.stat().st_uid != os.geteuid():
            raise WrongState(
                f"{self.home} belongs to another user",
                "Run this as its owner, or name another folder in PG_AUTOML_HOME.",
            )
        if any(self.home.iterdir()) and not (self.home / _LOCK).exists():
            raise WrongState(
                f"{self.home} is not empty, and is not a sandbox",
                "Name a new or empty folder in PG_AUTOML_HOME.",
            )
        (self.home / _LOCK).touch(0o600)
        # Under root the server is another user, who has to pass through to its own folders.
        self.home.chmod(0o711 if system.is_root() else 0o700)
        for name in ("logs", "scratch", "state"):
            (self.home / name).mkdir(mode=0o700, exist_ok=True)
        self.server.user.own_folder(self.socket.parent)

    def _ensure_server(self) -> None:
        if self.server.responds():
            return
        source = self._choose_installation()
        self._remember(pg_config=str(source.pg_config))
        log.info("Starting PostgreSQL %s", source.version)
        self.server.start(source, self._settings)

    def _choose_installation(self) -> Installation:
        major = self.server.major
        last = self._recall().get("pg_config")
        named = self._pg_config or (last if major and last and Path(last).exists() else None)
        if not named:
            return provision.find(self.server.user, major)
        source = provision.checked(Path(named).absolute())
        if major not in (None, source.major):
            raise WrongState(
                f"the data in {self.home} needs PostgreSQL {major}, but {named} is {source.major}",
                "Name a matching pg_config in PG_AUTOML_PG_CONFIG, or a new PG_AUTOML_HOME.",
            )
        return source

    def _ensure_extension(self, release: Release) -> None:
        site = Site(str(self.socket), f"Start it with `{self.command_line('up')}`.")
        extensions = self.installation.own_extensions(self.server.tree)
        library = release.write(self.home / "library", site, extensions)
        with self.server.connect("postgres") as db:
            names = extension.databases(db)
            if DATABASE not in names:
                db.execute(f"CREATE DATABASE {DATABASE}")
        changed = self._recall().get("library") != str(library)
        for name in sorted({DATABASE, *(names if changed else [])}):
            with self.server.connect(name) as db:
                present = extension.installed(db)
                if present:
                    _update(db, present, release, library)
                elif name == DATABASE:
                    extension.create(db)
        self._remember(library=str(library))

    def _recall(self) -> dict[str, Any]:
        file = self.home / "sandbox.json"
        return json.loads(file.read_text()) if file.exists() else {}

    def _remember(self, **facts: Any) -> None:
        content = json.dumps({**self._recall(), **facts}, indent=2)
        system.write_file(self.home / "sandbox.json", content, 0o600)


def _update(
    db: psycopg.Connection, present: extension.Installed, release: Release, library: Path
) -> None:
    try:
        if extension.update(db, present, release, library):
            log.info("Updated the extension in database %s", db.info.dbname)
    except psycopg.ProgrammingError:
        if present.version != release.version:
            raise
        # Between releases a checkout changes signatures without an update script. Without
        # CASCADE, this refuses rather than take a user's view with it.
        with db.transaction():
            db.execute("DROP EXTENSION pg_automl")
            extension.create(db, present.schema)
        log.info("Created the extension anew in database %s", db.info.dbname)


def _default_home() -> Path:
    return system.data_folder() / "sandbox"
