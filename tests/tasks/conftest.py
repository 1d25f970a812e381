import psycopg
import pytest


@pytest.fixture(scope="module")
def shared(new_database):
    """One database for a module's fits."""
    with new_database() as dsn, psycopg.connect(dsn, autocommit=True) as connection:
        connection.execute("SET TimeZone = 'Europe/Berlin'")
        connection.execute("SELECT setseed(0.25)")
        connection.execute(
            "CREATE FUNCTION noise() RETURNS float8 LANGUAGE sql"
            " AS 'SELECT 2 * (random() + random() + random()) - 3'"
        )
        yield connection


@pytest.fixture
def db(shared):
    """It is left as it was found."""
    with shared.transaction(force_rollback=True):
        yield shared
