"""The demo, as the README runs it."""

import re

import psycopg

from pg_automl.admin import demo
from tests.admin.helpers import one
from tests.support.cli import cli


def test_the_demo_learns_and_can_be_run_again(sandbox):
    output = cli("demo", PG_AUTOML_HOME=sandbox.home)
    assert all(statement in output for _, statement in demo.STEPS)
    assert float(re.search(r"^ *accuracy +([\d.]+)", output, re.MULTILINE)[1]) > 0.6  # chance: 1/7
    assert sandbox.command_line("down") in output

    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        assert one(db, "SELECT count(*) FROM watch_predictions") == 42
        demo.load(db)
        assert one(db, "SELECT count(*) FROM watch_readings") == 244_102
        tables = "SELECT array_agg(tablename::text ORDER BY tablename) FROM pg_tables"
        left = one(db, f"{tables} WHERE starts_with(tablename, 'watch')")
        assert left == ["watch_readings", "watch_samples"]
