"""Fixtures for tests that use the real server and service.

Nothing starts until a test asks for it. Set PG_AUTOML_TEST_HOME to the home of a sandbox to use
that one and leave it running, which spares starting one for each run.
"""

import contextlib
import itertools
import os
import secrets
from types import SimpleNamespace

import psycopg
import pytest
from pytest_postgresql import factories
from pytest_postgresql.janitor import DatabaseJanitor

from pg_automl.admin import extension
from pg_automl.admin.sandbox import Sandbox
from pg_automl.admin.sandbox.server import PORT, SUPERUSER
from tests.support.devices import pytest_configure, pytest_runtest_setup  # noqa: F401
from tests.support.sandboxes import temporary_sandbox

_PREFIX = f"test_{secrets.token_hex(4)}"  # several runs may share one sandbox
_numbers = itertools.count()


@pytest.fixture(scope="session")
def sandbox():
    """The sandbox that tests share, with two segments. To break one, use `temporary_sandbox`."""
    if home := os.environ.get("PG_AUTOML_TEST_HOME"):
        yield Sandbox(home, settings={"fsync": "off"}).up(segments=2)
    else:
        with temporary_sandbox(segments=2) as private:
            yield private


@pytest.fixture(scope="session")
def _sandbox_address(sandbox):
    """The sandbox, as pytest-postgresql describes a server to build on."""
    return SimpleNamespace(
        host=str(sandbox.server.socket_folder),
        port=PORT,
        user=SUPERUSER,
        password=None,
        options="",
        maintenance_dbname="postgres",
        template_dbname="template0",
    )


def _create_extension(**address):
    with psycopg.connect(**address) as template:
        extension.create(template)


postgresql_noproc = factories.postgresql_noproc(
    dbname=_PREFIX, load=[_create_extension], depends_on="_sandbox_address"
)


@pytest.fixture(scope="session")
def new_database(sandbox, postgresql_noproc):
    """A context manager that gives the DSN of a fresh database; for fixtures of wider scope."""

    @contextlib.contextmanager
    def create(with_extension=True):
        server, name = postgresql_noproc, f"{_PREFIX}_{next(_numbers)}"
        with DatabaseJanitor(
            user=server.user,
            host=server.host,
            port=server.port,
            dbname=name,
            template_dbname=server.template_dbname if with_extension else None,
        ):
            yield sandbox.dsn_of(name)

    return create


@pytest.fixture
def dsn(new_database):
    """The connection string of this test's database, which has the extension."""
    with new_database() as fresh:
        yield fresh


@pytest.fixture
def connect(dsn):
    """Opens more connections to this test's database: `connect()`, `connect("alice")`.

    The role must exist and have LOGIN. Other arguments go to psycopg; autocommit is the default.
    """
    opened = []

    def open_one(user=SUPERUSER, **options):
        opened.append(psycopg.connect(dsn, user=user, **{"autocommit": True, **options}))
        return opened[-1]

    yield open_one
    for connection in opened:
        connection.close()


@pytest.fixture
def db(connect):
    """A superuser's autocommit connection to this test's database."""
    return connect()


@pytest.fixture
def new_role(dsn):
    """Makes login roles that go when the test ends: `new_role()`, `new_role("automl_user")`.

    Roles belong to the whole server, so their names are generated. Returns the name.
    """
    names = []
    with psycopg.connect(dsn, autocommit=True) as admin:

        def create(*member_of):
            names.append(f"{_PREFIX}_role_{next(_numbers)}")
            admin.execute(f"CREATE ROLE {names[-1]} LOGIN")
            for group in member_of:
                admin.execute(f"GRANT {group} TO {names[-1]}")
            return names[-1]

        yield create
        # An open transaction of the test's would block the drops.
        admin.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        for name in names:
            admin.execute(f"DROP OWNED BY {name} CASCADE")
            admin.execute(f"DROP ROLE {name}")


@pytest.fixture(scope="module")
def module_db(new_database):
    """A connection to a database that a module's tests share, for fits that they share."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        yield db


@pytest.fixture
def shared(module_db):
    """The same, with all that a test changes rolled back."""
    with module_db.transaction(force_rollback=True):
        yield module_db
