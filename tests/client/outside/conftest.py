import contextlib

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pg_automl.client import AutoML, Service
from tests.support.managed import Network, managed_server
from tests.support.sql import create_base


@pytest.fixture(scope="package")
def managed(sandbox):
    with managed_server(sandbox) as server:
        yield server


@pytest.fixture
def bare_dsn(managed):
    return managed.new_database()


@pytest.fixture
def bare(bare_dsn):
    """The role's own connection to a database with no extension, which has the table `base`."""
    with psycopg.connect(bare_dsn, autocommit=True) as db:
        create_base(db)
        yield db


@pytest.fixture
def running(sandbox):
    """Spares a test the start of segments of its own."""
    return Service(socket=sandbox.socket)


@pytest.fixture
def outside(bare, bare_dsn, running):
    with AutoML(bare_dsn, running) as client:
        yield client


@pytest.fixture
def network(managed):
    with contextlib.closing(Network(managed.port)) as relay:
        yield relay


@pytest.fixture
def distant(bare, bare_dsn, running, network):
    """A client at the far end of `network`."""
    with AutoML(make_conninfo(bare_dsn, port=network.port, sslmode="disable"), running) as client:
        yield client
