import psycopg
import pytest

from pg_automl.admin import extension
from tests.support.madlib import Script, dense, load_iris_rows


@pytest.fixture(scope="package")
def madlib_dsn(new_database):
    """A database with the extension in schema madlib, which is not on the search path."""
    with new_database(with_extension=False) as dsn:
        with psycopg.connect(dsn, autocommit=True) as db:
            extension.create(db, "madlib")
            db.execute("SELECT setseed(0.25)")
            load_iris_rows(db)
            script = Script(db)
            script.training_preprocessor_dl("iris_data", "packed", "class_text", "attributes")
            script.validation_preprocessor_dl(
                "iris_data", "held", "class_text", "attributes", "packed"
            )
            script.load_keras_model("library", dense(8, 3))
            script.load_keras_model("library", dense(8, 8, 3))
        yield dsn


@pytest.fixture
def madlib(madlib_dsn):
    """A script whose work is rolled back. It has iris_data, packed, held and library."""
    with psycopg.connect(madlib_dsn) as db, db.transaction(force_rollback=True):
        db.execute("SELECT setseed(0.25)")
        yield Script(db)
