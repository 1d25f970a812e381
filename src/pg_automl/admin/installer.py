"""Installing, upgrading and removing the extension on a server that is not the sandbox."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_automl.admin import extension, requirements, service, system, systemd
from pg_automl.admin.postgres import Installation
from pg_automl.admin.release import Release, Site
from pg_automl.common.errors import InUse, NotPermitted, WrongState, shown

log = logging.getLogger(__name__)

_FIRST_VERSION_WITH_GROUP_MAPS = 160000
"""From PostgreSQL 16, `+role` in pg_ident.conf means every member of that role."""
_LOGIN_MEMBERS = """
SELECT rolname FROM pg_catalog.pg_roles
WHERE rolcanlogin AND NOT rolsuper AND pg_catalog.pg_has_role(oid, 'automl_user', 'USAGE')
ORDER BY 1
"""


def connect(dsn: str, **overrides: Any) -> psycopg.Connection:
    """Connect as `dsn` says.

    On a stock server only root may write the extension's files, and only the account `postgres`
    passes peer authentication. So root, when refused, connects as `sudo -u postgres` would.
    """
    # Without an encoding, psycopg returns the text of an SQL_ASCII database as bytes.
    overrides["client_encoding"] = "UTF8"
    overrides["prepare_threshold"] = None  # a pooler's next backend would lack the statement
    try:
        return psycopg.connect(dsn, autocommit=True, **overrides)
    except psycopg.OperationalError as error:
        role = conninfo_to_dict(dsn).get("user") or os.environ.get("PGUSER")
        if not (system.is_root() and role and "Peer authentication failed" in str(error)):
            raise
    os.seteuid(system.Account.find(str(role)).uid)
    try:
        return psycopg.connect(dsn, autocommit=True, **overrides)
    finally:
        os.seteuid(0)


@dataclass(frozen=True)
class Host:
    """The server behind a connection, seen from the machine that it runs on."""

    user: system.Account
    sharedir: Path

    @staticmethod
    def of(db: psycopg.Connection, pg_config: Path | None) -> Host:
        requirements.superuser(db)
        query = "SELECT setting, pg_backend_pid() FROM pg_catalog.pg_config WHERE name = 'SHAREDIR'"
        [(sharedir, pid)] = db.execute(query)
        with contextlib.suppress(psutil.Error):
            backend = psutil.Process(pid)
            # If the server is remote, this pid is missing here or is another program's.
            if " ".join(backend.cmdline()).startswith("postgres: "):
                folder = Installation.at(pg_config).sharedir if pg_config else Path(sharedir)
                return Host(system.Account.find(backend.uids().real), folder)
        raise WrongState(
            f"the server at {db.info.host} does not run on this machine",
            "Run this command on the server's machine, or in its container.",
        )

    @property
    def extensions(self) -> Path:
        return self.sharedir / "extension"

    @property
    def libraries(self) -> Path:
        """Return the folder of the backend's Python libraries.

        It is among the server's files, so the server can read it and only their owner can write.
        """
        return self.sharedir / "pg_automl"

    def write(self, db: psycopg.Connection, release: Release, site: Site) -> Path:
        """Write the release's files, and return the folder of its library."""
        with self.writing():
            library = release.write(self.libraries, site, self.extensions)
        if requirements.available_version(db) != release.version:
            raise WrongState(
                f"the server does not read its extensions from {self.extensions}",
                "Leave out --pg-config, or name the one of the running server.",
            )
        return library

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise NotPermitted(
                f"cannot write in {self.sharedir}",
                f"Run `sudo {system.command_line(*sys.argv[1:])}`.",
            ) from None


def install(
    db: psycopg.Connection,
    release: Release,
    schema: str | None = None,
    pg_config: Path | None = None,
    socket: Path | None = None,
    unit_file: Path | None = None,
    allow_pretrained: Sequence[str] = (),
) -> Site:
    """Write the files and create the extension. Run again, it changes only what differs.

    A standby gets only the files: its extension is the primary's.
    """
    host = Host.of(db, pg_config)
    requirements.server_version(db)
    requirements.plpython(db)
    present = extension.installed(db)
    if present:
        release.refuse_downgrade(present.version)
        if schema not in (None, present.schema):
            raise WrongState(
                f"pg_automl is already in schema {shown(present.schema)}, and cannot move",
                "Leave out --schema, or run `pg-automl uninstall` first.",
            )
    site = present.site if present else None
    if socket:
        socket = socket.absolute()
    else:
        socket = Path(site.socket if site else service.default_socket())
    if unit_file:
        site = _write_unit(unit_file, socket, host.user, allow_pretrained)
        runner_file = systemd.runner_file(unit_file, db.info.dbname)
        system.write_file(runner_file, systemd.runner_unit(runner_dsn(db), host.user))
    elif site is None or site.socket != str(socket):
        serve = system.command_line("serve", "--socket", socket, "--server-user", host.user.name)
        site = Site(str(socket), f"Start it with `{serve}`.")
    library = host.write(db, release, site)
    if requirements.is_standby(db):
        if present and present.library and release.built(present.library):
            _mirror_library(host, release, present.library, site)
    elif present:
        extension.update(db, present, release, library)
    else:
        extension.create(db, schema)
    return site


def runner_dsn(db: psycopg.Connection) -> str:
    """Return where this connection leads, without its password."""
    info = db.info
    return make_conninfo(host=info.host, port=info.port, dbname=info.dbname, user=info.user)


def runner_rules(db: psycopg.Connection, account: str) -> dict[str, list[str]]:
    """Return each file's lines that let a system account log in as members of automl_user."""
    roles = ["+automl_user"]
    if db.info.server_version < _FIRST_VERSION_WITH_GROUP_MAPS:
        roles = [_in_quotes(name) for (name,) in db.execute(_LOGIN_MEMBERS)]
    return {
        "pg_hba.conf": [f"local {_in_quotes(db.info.dbname)} +automl_user peer map=pg_automl"],
        "pg_ident.conf": [
            r"pg_automl /^(.*)$ \1",  # keeps ordinary peer logins working
            *(f"pg_automl {_in_quotes(account)} {role}" for role in roles),
        ],
    }


def _in_quotes(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def upgrade(db: psycopg.Connection, release: Release, pg_config: Path | None = None) -> str | None:
    """Write the files and update the extension; return the version it had, if it changed."""
    host = Host.of(db, pg_config)
    present = extension.required(db)
    release.refuse_downgrade(present.version)
    if requirements.is_standby(db):
        raise WrongState(
            "this server is a standby, whose extension is the primary's",
            "Upgrade the primary, then run `pg-automl install` here.",
        )
    if present.site is None:
        raise WrongState(
            f"the installed library {present.library} is gone, and with it the service's address",
            "Run `pg-automl install` with the options that it first had; it upgrades too.",
        )
    library = host.write(db, release, present.site)
    return present.version if extension.update(db, present, release, library) else None


def uninstall(db: psycopg.Connection) -> bool:
    """Drop the extension, and nothing of the users'. Returns whether it was there."""
    requirements.superuser(db)
    if extension.installed(db) is None:
        return False
    try:
        db.execute("DROP EXTENSION pg_automl")
    except psycopg.errors.DependentObjectsStillExist as error:
        raise InUse(
            "other objects depend on pg_automl, so it was left in place",
            "Drop them, or change them so that they do not use it.",
            error.diag.message_detail,
        ) from None
    return True


def purge(db: psycopg.Connection, dsn: str, pg_config: Path | None = None) -> None:
    """Remove the files of every version, unless a database of this server still needs them."""
    host = Host.of(db, pg_config)
    for name in extension.databases(db):
        with connect(dsn, dbname=name) as other:
            if extension.installed(other):
                raise InUse(
                    f"database {shown(name)} still has pg_automl, so its files were kept",
                    "Uninstall it there too.",
                )
    with host.writing():
        for pattern in ("pg_automl.control", "pg_automl--*.sql"):
            for path in host.extensions.glob(pattern):
                path.unlink()
        if host.libraries.exists():
            shutil.rmtree(host.libraries)


def _mirror_library(host: Host, release: Release, library: Path, site: Site) -> None:
    """Write a standby's library to `library` too, since the primary's functions name that path."""
    with host.writing():
        release.write_library(library, site)
    if Site.of(library).socket != site.socket:
        raise WrongState(
            f"{library} already names the socket {Site.of(library).socket}",
            "Unless the primary runs on this machine too, delete that folder and install again.",
        )


def _write_unit(
    unit_file: Path, socket: Path, server: system.Account, allow_pretrained: Sequence[str]
) -> Site:
    system.write_file(unit_file, systemd.unit(socket, server, allow_pretrained))
    if system.is_root() and not server.can_reach(Path(sys.executable)):
        log.warning(
            "warning: the unit's account will not be able to run %s; "
            "install Python and pg_automl where every user can read them, such as under /opt",
            sys.executable,
        )
    return Site(str(socket), f"Start it with `sudo systemctl start {unit_file.name}`.")
