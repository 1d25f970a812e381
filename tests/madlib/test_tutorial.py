import psycopg

from pg_automl.admin import extension
from tests.support.madlib import Script, load_iris_rows
from tests.support.manual import sql_blocks


def test_the_tutorial_runs_twice_in_one_database(new_database):
    with new_database(with_extension=False) as dsn, psycopg.connect(dsn, autocommit=True) as db:
        extension.create(db, "madlib")
        load_iris_rows(db)
        for _ in range(2):
            for statement in sql_blocks("madlib"):
                db.execute(statement)
            right = """SELECT avg((class_value = class_text)::int)
                FROM iris_predicted JOIN iris_test USING (id)"""
            assert Script(db).value(right) > 0.8
