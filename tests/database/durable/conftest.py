import pytest

from tests.support.sql import create_base


@pytest.fixture
def db(db):
    """With the table `base`."""
    create_base(db)
    return db
