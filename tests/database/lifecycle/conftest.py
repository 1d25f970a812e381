import pytest

from tests.support.sandboxes import paused
from tests.support.sql import create_base


@pytest.fixture
def db(db):
    """With the table `base`."""
    create_base(db)
    return db


@pytest.fixture
def login(db, connect, new_role):
    """A connection of a new role, which may create tables in `public` and read `base`."""

    def create(*member_of):
        role = new_role(*member_of)
        db.execute(f"GRANT CREATE ON SCHEMA public TO {role}; GRANT SELECT ON base TO {role}")
        return connect(role)

    return create


@pytest.fixture
def paused_runner(sandbox):
    """In its block, the shared sandbox's runner starts nothing."""
    return lambda: paused(sandbox.runner_pid)
