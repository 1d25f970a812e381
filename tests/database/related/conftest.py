import pytest

from tests.support.related import SHOP
from tests.support.sql import call


@pytest.fixture(scope="module")
def shop(module_db):
    module_db.execute(SHOP)
    call(module_db, "automl_examples", "customers", "examples", "orders", "count(*) = 0", "30 days")
    return module_db


@pytest.fixture
def db(shop):
    """The shop, with all that a test changes rolled back."""
    with shop.transaction(force_rollback=True):
        yield shop
