"""What the extension needs of a server. Each check returns what it found, or raises the remedy."""

from __future__ import annotations

import psycopg

from pg_automl.admin import provision
from pg_automl.admin.postgres import MAJORS
from pg_automl.common.errors import NotPermitted, NotSupported, UndefinedObject, shown

_OLDEST_PYTHON = (3, 10)
_NOTE_PYTHON_VERSION = """
DO LANGUAGE plpython3u $$
import sys
plpy.execute("SET LOCAL pg_automl.python = '%d.%d'" % sys.version_info[:2])
$$"""


def superuser(db: psycopg.Connection) -> str:
    if db.info.parameter_status("is_superuser") != "on":
        raise NotPermitted(
            f"role {shown(db.info.user)} is not a superuser",
            'Connect as one, as in --dsn "user=postgres dbname=...".',
        )
    return f"role {db.info.user} is a superuser"


def server_version(db: psycopg.Connection) -> str:
    if _major(db) not in MAJORS:
        raise NotSupported(
            f"the server is PostgreSQL {_major(db)}",
            f"Use PostgreSQL {MAJORS[0]} to {MAJORS[-1]}; `pg-automl up` starts a private one.",
        )
    return f"PostgreSQL {db.info.parameter_status('server_version')}"


def plpython(db: psycopg.Connection) -> str:
    if available_version(db, "plpython3u") is None:
        raise UndefinedObject(
            "the server has no PL/Python", f"Run `{provision.install_command(_major(db))}`."
        )
    with db.transaction(force_rollback=True):
        if (
            db.execute("SELECT FROM pg_catalog.pg_language WHERE lanname = 'plpython3u'").rowcount
            == 0
        ):
            if is_standby(db):
                return "PL/Python is available"
            db.execute("CREATE EXTENSION plpython3u")
        db.execute(_NOTE_PYTHON_VERSION)
        [(version,)] = db.execute("SHOW pg_automl.python")
    major, minor = map(int, version.split("."))
    if (major, minor) < _OLDEST_PYTHON:
        raise NotSupported(
            f"the server's PL/Python runs Python {major}.{minor}",
            "Use a PostgreSQL built with Python {}.{} or newer.".format(*_OLDEST_PYTHON),
        )
    return f"PL/Python runs Python {major}.{minor}"


def is_standby(db: psycopg.Connection) -> bool:
    return db.execute("SELECT pg_catalog.pg_is_in_recovery()").fetchone() == (True,)


def available_version(db: psycopg.Connection, name: str = "pg_automl") -> str | None:
    query = "SELECT default_version FROM pg_catalog.pg_available_extensions WHERE name = %s"
    row = db.execute(query, [name]).fetchone()
    return row[0] if row else None


def _major(db: psycopg.Connection) -> int:
    return db.info.server_version // 10000
