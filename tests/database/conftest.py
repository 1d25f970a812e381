import pytest

from tests.support.sql import create_base


@pytest.fixture
def base(db):
    """The connection, with the table `base` and the view `sums`."""
    create_base(db)
    return db
