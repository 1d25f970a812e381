"""A database that publishes all its tables refuses to update one with no replica identity."""

import pytest

from tests.support.madlib import COMPILE, COMPILE_GRID, FIT, FIT_GRID, Script, dense, load_iris_rows
from tests.support.searches import plan, run, search, state
from tests.support.sql import call, create_base, rows, tables, value


@pytest.fixture
def db(db):
    create_base(db)
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    return db


def as_of_0_1_0(db):
    for table in tables(db):
        db.execute(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT")


def test_every_table_that_we_create_can_be_changed(db):
    load_iris_rows(db)
    users = tables(db)
    search(db, "plain")
    plan(db)
    run(db)
    call(db, "automl_predict", "m", "base", "predicted")
    call(db, "automl_publish", "m", "live")
    call(db, "automl_publish", "plain", "live")
    call(db, "hyperband_schedule", "rounds", 9)
    madlib = Script(db, "public")
    madlib.train_test_split("iris_data", "split", 0.5)
    madlib.gpu_configuration("gpus")
    madlib.training_preprocessor_dl("iris_data", "packed", "class_text", "attributes")
    madlib.load_keras_model("library", dense(4, 3))
    madlib.generate_model_configs("library", "configs", [1], COMPILE_GRID, FIT_GRID, "random", 2)
    madlib.madlib_keras_fit_multiple_model("packed", "several", "configs", 1)
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 1)
    madlib.madlib_keras_evaluate("keras", "packed", "scores")
    madlib.madlib_keras_predict("keras", "iris_data", "id", "attributes", "guesses")
    assert len(tables(db) - users) > 25
    for table in tables(db) - users:
        db.execute(f"DELETE FROM {table}")
    # With a key, replication need not log the weights of a row that goes.
    whole = {row.relname for row in rows(db, "SELECT * FROM pg_class WHERE relreplident = 'f'")}
    assert not whole & {"m", "m_info", "m_checkpoint", "m_data", "live"}


def test_tables_without_an_identity_are_given_one(db):
    plan(db)
    as_of_0_1_0(db)
    run(db)
    assert state(db) is None
    as_of_0_1_0(db)
    run(db, more_sweeps=1)
    assert value(db, "SELECT max(sweep) FROM m_info") == 2
    as_of_0_1_0(db)
    call(db, "automl_drop", "m", keep_model=True)
    assert "m_data" not in tables(db)

    load_iris_rows(db)
    madlib = Script(db, "public")
    madlib.training_preprocessor_dl("iris_data", "packed", "class_text", "attributes")
    madlib.load_keras_model("library", dense(4, 3))
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 1)
    loss = madlib.row("keras_summary")["training_loss_final"]
    as_of_0_1_0(db)
    madlib.madlib_keras_fit("packed", "keras", "library", 1, COMPILE, FIT, 3, warm_start=True)
    assert madlib.row("keras_summary")["training_loss_final"] < loss
