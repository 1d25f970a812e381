import psycopg
import pytest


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
