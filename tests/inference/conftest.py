import psycopg
import pytest

from tests.support import zoo as models


@pytest.fixture(scope="package")
def zoo_dsn(new_database):
    with new_database() as dsn:
        with psycopg.connect(dsn, autocommit=True) as db:
            models.stock(db)
        yield dsn


@pytest.fixture
def zoo(zoo_dsn):
    """A connection to the models of `tests.support.zoo`. What a test changes is rolled back."""
    with psycopg.connect(zoo_dsn, autocommit=True) as db, db.transaction(force_rollback=True):
        yield db


@pytest.fixture
def pair(db, zoo_dsn):
    """Copies the table `base`, and the models `sums` and `gaps`, into this test's own database."""
    db.execute("CREATE TABLE base (id int, x1 float8, x2 float8, label bool, gap float8)")
    for name in ("sums", "gaps"):
        db.execute(
            f"CREATE TABLE {name} (mst_key int, model_weights bytea, model_arch json, is_best bool)"
        )
    with psycopg.connect(zoo_dsn) as source:
        for name in ("base", "sums", "gaps"):
            with (
                source.cursor().copy(f"COPY {name} TO STDOUT") as reading,
                db.cursor().copy(f"COPY {name} FROM STDIN") as writing,
            ):
                for block in reading:
                    writing.write(block)
