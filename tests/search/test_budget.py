"""The refit has its time kept for it, may be late, and is never skipped in silence."""

import time
from dataclasses import replace

import pytest

from pg_automl.search.budget import Budget
from tests.support.policies import Search
from tests.support.searches import meanwhile, outcome, progress, run, state, until
from tests.support.sql import call, notices, value

TABLE = """
SELECT setseed(0.5);
CREATE TABLE days AS
SELECT day, x, x + random() AS y FROM (SELECT day, random() AS x FROM generate_series(1, 200) day) d
"""
WINNER = "SELECT kind FROM m_info WHERE is_best"


def timed_fit(db, out="m", sweeps=0, **arguments):
    how = {"target": "y", "time_col": "day", "family": "mlp", "random_state": 0}
    call(db, "automl_fit", "days", out, automl_params=f"R=3, sweeps={sweeps}", **how | arguments)


@pytest.mark.parametrize(("seconds", "kept"), [(1, 1.5), (10, 15), (500, 45)])
def test_the_time_kept_follows_what_the_finalist_took(seconds, kept):
    ledger = Search("hyperband", "R=3, refit=true").run().ledger
    (leader,) = ledger.leaders(1)
    leader.runs[0].state = replace(leader.runs[0].state, seconds=seconds)
    assert Budget(100, time.monotonic()).for_refit(ledger) == pytest.approx(kept, rel=0.02)


def test_a_budget_that_is_already_spent_still_ends_in_a_refit(db):
    db.execute(TABLE)
    timed_fit(db, max_seconds=0.001)
    assert value(db, WINNER) == "refit"


def test_a_search_that_will_be_resumed_is_refitted_for_now_and_ends_as_ever(db):
    db.execute(TABLE)
    timed_fit(db, sweeps=3, run=False)
    run(db, max_seconds=0)
    assert (state(db), value(db, WINNER)) == ("stopped", "refit")
    run(db)
    timed_fit(db, "straight", sweeps=3)
    assert outcome(db) == outcome(db, "straight")


def test_a_stop_says_that_the_latest_rows_were_not_learnt(db, connect):
    db.execute(TABLE)
    other = connect()
    with notices(other) as said, meanwhile(other, timed_fit) as fitting:
        until(lambda: getattr(progress(db), "best_score", None))
        db.execute("SELECT automl_stop('m')")
        fitting.result()
    assert "stopped before its refit" in said[-2] and "the latest rows" in said[-2]
