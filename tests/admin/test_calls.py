"""`pg-automl fit` and its like, with the extension."""

from tests.support.cli import cli
from tests.support.sql import create_base, value


def test_options_are_the_routines_arguments(db, dsn):
    create_base(db)
    options = ["--family", "linear", "--automl-params", "R=3", "--validation-split", 0.5]
    cli("fit", "base", "m", "--target", "y", *options, "--no-run", "--dsn", dsn)
    assert value(db, "SELECT state FROM m_summary") == "planned"
    assert value(db, "SELECT plan #> '{preparation,validation_split}' FROM m_summary") == 0.5
    cli("run", "m", "--dsn", dsn)
    assert "Wrote 200 rows to out" in cli("predict", "m", "base", "out", "--dsn", dsn)
    assert "accuracy" in cli("evaluate", "m", "base", "--options", "{}", "--dsn", dsn)
    assert "finished" in cli("models", "--dsn", dsn)
    said = cli("fit", "base", "n", "--target", "why", "--dsn", dsn, status=1)
    assert 'column "why" does not exist' in said
