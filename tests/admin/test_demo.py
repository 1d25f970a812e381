"""The demo, with its search cut short. benchmarks/accuracy.py runs that search in full."""

import re

import psycopg
from typer.testing import CliRunner

from pg_automl.admin import demo
from pg_automl.admin.cli import app
from tests.admin.helpers import one

SHORT = "automl_params => 'R=3, skip_last=1', random_state"


def test_the_demo_learns_and_can_be_run_again(sandbox, monkeypatch):
    steps = [(title, statement.replace("random_state", SHORT)) for title, statement in demo.STEPS]
    monkeypatch.setattr(demo, "STEPS", steps)
    monkeypatch.setenv("PG_AUTOML_HOME", str(sandbox.home))
    result = CliRunner().invoke(app, ["demo"], catch_exceptions=False)
    output = result.output
    assert result.exit_code == 0, output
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
