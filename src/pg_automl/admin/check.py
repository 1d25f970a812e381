"""Finds what keeps a database from running fits, and the command that mends it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pg_automl.admin import extension, requirements, service, system
from pg_automl.admin.release import Release
from pg_automl.common.errors import AutomlError, Unavailable, UndefinedObject, WrongState, counted
from pg_automl.common.jobs import HAS_RUNNER, JOBS

_SHARE_FOLDER = """
SELECT setting FROM pg_catalog.pg_config WHERE name = 'SHAREDIR'
AND (pg_catalog.pg_stat_file(setting || '/extension/pg_automl.control', true)).size IS NOT NULL
"""
"""Unless the server takes the extension from elsewhere."""


@dataclass(frozen=True)
class Finding:
    verdict: Literal["ok", "advice", "problem"]
    text: str
    remedy: str | None = None


def examine(db: psycopg.Connection, dsn: str, release: Release) -> Iterator[Finding]:
    """Each check rests on those before it, so the first problem is the last of them."""
    ours = _Checks(db, dsn, release)
    checks = [
        lambda: requirements.server_version(db),
        lambda: requirements.superuser(db),
        lambda: requirements.plpython(db),
        ours.created,
        ours.scripts,
        ours.library,
        ours.current,
        ours.segments,
        ours.jobs,
    ]
    try:
        for check in checks:
            yield Finding("ok", check())
    except AutomlError as error:
        yield Finding("problem", error.message, error.hint)
    except psycopg.DatabaseError as error:
        said = error.diag
        detail = f" ({said.message_detail})" if said.message_detail else ""
        yield Finding("problem", f"{said.message_primary or error}{detail}", said.message_hint)
    if db.execute("SHOW client_connection_check_interval").fetchone() == ("0",):
        yield Finding(
            "advice",
            "a fit goes on after its client has gone",
            "Run `ALTER SYSTEM SET client_connection_check_interval = '1s'`, "
            "then `SELECT pg_reload_conf()`.",
        )


@dataclass(frozen=True)
class _Checks:
    db: psycopg.Connection
    dsn: str
    release: Release

    def created(self) -> str:
        present = extension.installed(self.db)
        if present is None:
            raise UndefinedObject(
                f"database {self.db.info.dbname} does not have the extension",
                self._change("install"),
            )
        return f"pg_automl {present.version} is in schema {present.schema}"

    def scripts(self) -> str:
        if requirements.available_version(self.db) is None:
            raise WrongState(
                "this server lacks the extension's files, as after pg_upgrade or on a new standby",
                self._run("install"),
            )
        return "the server has the extension's files"

    def library(self) -> str:
        library = extension.required(self.db).library
        if library is None:
            raise WrongState("the extension's functions name no library", self._run("install"))
        # Asked of the server: it is the one that has to read it, perhaps on another machine.
        query = "SELECT pg_catalog.pg_read_file(%s, 0, 1)"
        try:
            self.db.execute(query, [f"{library}/site.json"])
        except psycopg.errors.UndefinedFile:
            raise WrongState(f"the library {library} is gone", self._run("install")) from None
        except psycopg.errors.InsufficientPrivilege:
            raise WrongState(
                f"the server cannot read {library}", f"Run `chmod -R a+rX {library.parent}`."
            ) from None
        if os.access(library, os.X_OK):
            for path in (library.parent, library, *library.rglob("*")):
                if path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                    raise WrongState(
                        f"other users can write {path}, and so run code in the server",
                        f"Run `chmod -R go-w {library.parent}`.",
                    )
        if self._is_of_another_server(library):
            raise WrongState(
                f"the library {library} belongs to another PostgreSQL, as after pg_upgrade",
                self._run("install"),
            )
        return f"the server reads the library {library}"

    def _is_of_another_server(self, library: Path) -> bool:
        """It would go when that one is removed. A standby has to use the primary's path."""
        if library.parent.name != "pg_automl" or requirements.is_standby(self.db):
            return False
        own = self.db.execute(_SHARE_FOLDER).fetchone()
        return own is not None and Path(own[0]).resolve() != library.parents[1].resolve()

    def current(self) -> str:
        present = extension.required(self.db)
        version = self.release.version
        self.release.refuse_downgrade(present.version)
        if present.version != version:
            raise WrongState(
                f"the extension is {present.version}, and this is {version}",
                self._change("upgrade"),
            )
        if present.library and not self.release.built(present.library):
            raise WrongState(
                f"the extension is another build of {version}", self._change("upgrade")
            )
        return "the extension is up to date"

    def segments(self) -> str:
        view = extension.qualified(self.db, "automl_segments")
        query = sql.SQL("SELECT state FROM {}").format(view)
        states = [state for (state,) in self.db.execute(query)]
        trouble = service.trouble(states)
        if trouble:
            raise Unavailable(f"no segment can work: {trouble}", "Restart the service.")
        if not states:
            raise Unavailable(
                "the service has no segments",
                "Start it with --segments 1 or more, or join some with `pg-automl worker`.",
            )
        return f"the server reaches the service, whose segments are: {', '.join(states)}"

    def jobs(self) -> str:
        if requirements.is_standby(self.db):
            return "background jobs run on the primary"
        query = f"SELECT owner, refused FROM ({JOBS}) job WHERE pid IS NULL AND obstacle IS NULL"
        with self.db.transaction():
            self.db.execute("SET LOCAL search_path = pg_catalog, pg_temp")
            waiting = self.db.execute(query).fetchall()
            [(has_runner,)] = self.db.execute(HAS_RUNNER)
        if waiting and not has_runner:
            raise Unavailable(
                f"no runner is connected, with {counted(len(waiting), 'job')} waiting",
                self._run("runner"),
            )
        owner = next((owner for owner, refused in waiting if refused), None)
        if owner:
            raise Unavailable(
                f"the runner cannot log in as role {owner!r}, whose job is waiting",
                "Its log says why. `pg-automl install` prints the lines that allow it.",
            )
        return "a runner is connected" if has_runner else "no job is waiting for a runner"

    def _change(self, command: str) -> str:
        """Return the remedy for a fault of the extension itself, which only a primary can mend."""
        if requirements.is_standby(self.db):
            return f"First {command} it on the primary. {self._run('install')}"
        return self._run(command)

    def _run(self, command: str) -> str:
        fields = conninfo_to_dict(self.dsn)
        dsn = make_conninfo("", **fields) if fields.pop("password", None) else self.dsn
        return f"Run `{system.command_line(command, '--dsn', dsn)}`."
