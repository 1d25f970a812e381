"""The extension inside one database: what is there, and creating or updating it."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from pathlib import Path

import psycopg
from psycopg import sql

from pg_automl.admin.release import DETOUR, Release, Site
from pg_automl.common.errors import UndefinedObject, shown

_INSTALLED = """
SELECT e.extversion, n.nspname, ARRAY(
    SELECT p.prosrc
    FROM pg_catalog.pg_depend d JOIN pg_catalog.pg_proc p ON p.oid = d.objid
    WHERE d.classid = 'pg_catalog.pg_proc'::regclass AND d.deptype = 'e' AND d.refobjid = e.oid
    ORDER BY p.oid DESC)
FROM pg_catalog.pg_extension e JOIN pg_catalog.pg_namespace n ON n.oid = e.extnamespace
WHERE e.extname = 'pg_automl'
"""
_LIBRARY_LITERAL = re.compile(r"""(['"])/[^\n]*?/\d[^/\n]*-[0-9a-f]{12}\1""")


@dataclass(frozen=True)
class Installed:
    version: str
    schema: str
    library: Path | None
    """The folder that its functions import from."""

    @property
    def site(self) -> Site | None:
        """Return what its library says of the service, if that can be read from here."""
        try:
            return Site.of(self.library) if self.library else None
        except OSError:
            return None


def installed(db: psycopg.Connection) -> Installed | None:
    row = db.execute(_INSTALLED).fetchone()
    if row is None:
        return None
    version, schema, bodies = row
    literal = _LIBRARY_LITERAL.search("\n".join(bodies))
    return Installed(version, schema, Path(ast.literal_eval(literal[0])) if literal else None)


def required(db: psycopg.Connection) -> Installed:
    present = installed(db)
    if present:
        return present
    raise UndefinedObject(
        f"database {shown(db.info.dbname)} does not have the pg_automl extension",
        "Add it with `pg-automl install --dsn ...`, or name another database in --dsn.",
    )


def create(db: psycopg.Connection, schema: str | None = None) -> None:
    statement = sql.SQL("CREATE EXTENSION pg_automl {} CASCADE")
    with db.transaction():
        if schema is None:
            db.execute(statement.format(sql.SQL("")))
        else:
            db.execute(sql.SQL("CREATE SCHEMA IF NOT EXISTS {}").format(sql.Identifier(schema)))
            db.execute(statement.format(sql.SQL("SCHEMA {}").format(sql.Identifier(schema))))


def update(db: psycopg.Connection, present: Installed, release: Release, library: Path) -> bool:
    """Bring the extension to `release` in place, so that views on it and grants survive.

    Returns whether there was anything to do.
    """
    release.refuse_downgrade(present.version)
    if (present.version, present.library) == (release.version, library):
        return False
    steps = [DETOUR, release.version] if present.version == release.version else [release.version]
    with db.transaction():
        for step in steps:
            db.execute(sql.SQL("ALTER EXTENSION pg_automl UPDATE TO {}").format(sql.Literal(step)))
    return True


def qualified(db: psycopg.Connection, name: str) -> sql.Identifier:
    """Name one of the extension's objects, whether or not its schema is on the search path."""
    return sql.Identifier(required(db).schema, name)


def databases(db: psycopg.Connection) -> list[str]:
    query = "SELECT datname FROM pg_catalog.pg_database WHERE datallowconn ORDER BY 1"
    return [name for (name,) in db.execute(query)]
