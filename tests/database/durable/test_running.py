"""`automl_fit(..., run => false)`, and `automl_run`."""

import pytest

from tests.support.searches import (
    ENDLESS,
    LONG_ROUND,
    meanwhile,
    outcome,
    plan,
    progress,
    run,
    search,
    state,
    until,
)
from tests.support.sql import TINY_MLP, evaluate, notices, refused, rows, tables, value

ELABORATE = {"automl_params": "R=3, sweeps=2, folds=2, refit=true, ensemble=2"}


def stop(db, model="m"):
    return value(db, "SELECT automl_stop(%s)", model)


def test_a_plan_trains_nothing_and_outlives_its_source(db):
    search(db, "plain", **ELABORATE)
    plan(db, **ELABORATE)
    assert rows(db, "SELECT DISTINCT status, iterations FROM m_info") == [("pending", 0)]
    assert state(db) == "planned"
    with refused(db, "55000", "no trained model yet", "automl_run"):
        evaluate(db)
    db.execute("DROP TABLE base CASCADE")
    run(db)
    assert outcome(db) == outcome(db, "plain")
    assert progress(db) is None
    with notices(db) as said:
        run(db)
    assert said == ['NOTICE: "m" has finished; more_sweeps extends it']


def test_stopped_at_every_chance_it_equals_a_straight_run(db):
    search(db, "straight", **ELABORATE)
    plan(db, **ELABORATE)
    calls = 0
    while state(db):
        run(db, max_seconds=0.01 * 2 ** (calls := calls + 1))
        assert state(db) in ("stopped", None)
    assert calls > 1
    assert outcome(db) == outcome(db, "straight")


def test_stopped_in_mid_iteration_it_equals_a_straight_run(db, connect):
    """Beside another fit, a cohort's turn is short enough to end within an iteration."""
    with meanwhile(connect(), search, "other", **LONG_ROUND):
        until(lambda: state(db, "other") == "running")
        for epochs in (3**n for n in range(1, 9)):  # until it is long enough for this machine
            arguments = {
                "automl_params": "R=2, eta=2, skip_last=1",
                "fit_params_grid": {"batch_size": 2, "epochs": epochs, "restore_best": True},
                "model_params_grid": TINY_MLP | {"dropout": 0.2},
            }
            plan(db, **arguments)
            run(db, max_seconds=0)
            if value(db, "SELECT min(iterations) = 0 FROM m_info WHERE score IS NOT NULL"):
                break
            db.execute("SELECT automl_drop('m')")
    search(db, "straight", **arguments)
    assert evaluate(db)["loss"] > 0  # the best so far is kept
    run(db)
    assert outcome(db) == outcome(db, "straight")


def test_others_see_the_leaderboard_grow_and_predict_from_it(db, connect):
    plan(db, keep_models=2, **ENDLESS)
    runner = connect()
    with meanwhile(runner, run) as running:
        scored = "SELECT count(score) FROM m_info"
        first = until(lambda: value(db, scored))
        until(lambda: value(db, scored) > first + 20)
        assert value(db, "SELECT automl_predict('m', 'base', 'early')") == 200
        assert rows(db, "SELECT count(*), count(*) FILTER (WHERE is_best) AS b FROM m") == [(2, 1)]
        seen = until(lambda: (row := progress(db)).iterations_done and row)
        assert (seen.pid, seen.state) == (runner.info.backend_pid, "running")
        assert (seen.diagonals, seen.iterations_total) == (None, None)
        with refused(db, "55006", "being run by another connection"):
            run(db)
        with refused(db, "55006"):
            db.execute("SELECT automl_drop('m')")
        assert stop(db)
        running.result()
    assert (state(db), stop(db)) == ("stopped", False)
    best = "SELECT mst_key FROM m_info ORDER BY score, mst_key LIMIT 2"
    assert set(rows(db, "SELECT mst_key FROM m")) == set(rows(db, best))


def test_a_long_round_is_committed_as_it_goes(db, connect):
    plan(db, **LONG_ROUND)
    reached = (
        "SELECT max((ledger #>> '{runs,0,state,position,phase}')::int) FROM m_info"
        " WHERE iterations = 0"
    )
    with meanwhile(connect(), run):
        phases = until(lambda: value(db, reached))
        assert value(db, "SELECT count(*) FROM m_checkpoint")
    assert state(db) == "interrupted"
    run(db, max_seconds=0.5)
    assert value(db, reached) >= phases
    assert state(db) == "stopped"


def test_more_sweeps_equal_as_many_planned(db):
    search(db, "planned", automl_params="R=3, sweeps=3")
    plan(db)
    run(db)
    with refused(db, "22023", "sweeps must be at most"):
        run(db, more_sweeps=2**31 - 1)
    run(db, more_sweeps=2)
    assert outcome(db) == outcome(db, "planned")


def test_more_sweeps_make_a_new_ensemble_of_the_new_leaders(db):
    plan(db, automl_params="R=3, refit=true, ensemble=2", keep_models=1)
    run(db)
    earlier = value(db, "SELECT max(mst_key) FROM m_info")
    run(db, more_sweeps=3)
    leaders = rows(db, "SELECT mst_key FROM m_info WHERE kind = 'trial' ORDER BY score LIMIT 2")
    origins = rows(
        db,
        "SELECT refit.parents[1] FROM m_info best JOIN m_info refit"
        " ON refit.mst_key = ANY (best.parents) WHERE best.is_best",
    )
    assert leaders[0] in origins and set(origins) <= set(leaders)
    assert min(key for (key,) in origins) > earlier
    assert evaluate(db)["loss"] > 0


def test_it_explains_why_it_cannot_commit(db):
    plan(db)
    with refused(db, "2D000", "transaction block", "autocommit"), db.transaction():
        run(db)
    with refused(db, "2D000", "EXCEPTION block"):
        db.execute("DO $$BEGIN CALL automl_run('m'); EXCEPTION WHEN no_data_found THEN NULL; END$$")
    assert state(db) == "planned"
    db.execute("DO $$BEGIN CALL automl_run('m'); END$$")
    assert state(db) is None


def test_only_a_durable_search_can_be_run(db):
    search(db)
    with refused(db, "55000", "not a durable search", "run => false"):
        run(db)


def test_max_seconds_of_the_plan_holds_for_each_call(db):
    plan(db, max_seconds=0.3, **ENDLESS)
    run(db)
    first = progress(db).iterations_done
    run(db)
    assert (state(db), progress(db).iterations_done > first > 0) == ("stopped", True)


@pytest.mark.parametrize("arguments", [ENDLESS, LONG_ROUND], ids=["between", "within"])
def test_max_seconds_ends_a_plain_fit_with_its_best(db, arguments):
    winner = search(db, max_seconds=0.5, **arguments)
    assert rows(db, "SELECT state, best_mst_key FROM m_summary") == [("stopped", winner.mst_key)]
    assert not rows(db, "SELECT FROM m_info WHERE status IN ('pending', 'running')")
    assert evaluate(db)["loss"] > 0


def test_a_plain_fit_is_seen_and_stopped_before_it_commits(db, connect):
    with meanwhile(connect(), search, automl_params="R=3, sweeps=100000") as fitting:
        seen = until(lambda: (row := progress(db)) and row.best_score and row.time_left and row)
        assert (seen.diagonals, seen.iterations_total) == (200_000, 1_200_000)
        assert tables(db) == {"base"}
        assert stop(db)
        assert fitting.result().mst_key
    assert value(db, "SELECT state FROM m_summary") == "stopped"


def test_a_snapshot_serves_as_a_source(db):
    plan(db, "first")
    run(db, "first")
    db.execute("TRUNCATE base")
    search(db, source="first_data", target=None)
    assert outcome(db) == outcome(db, "first")
    with refused(db, "22023", "target cannot be given"):
        search(db, "other", source="first_data")


def test_drop_takes_a_fits_tables_and_no_others(db):
    plan(db, model_selection_table="choices")
    run(db)
    db.execute("SELECT automl_drop('m', keep_model => true)")
    assert not tables(db) & {"m_data", "m_checkpoint"}
    assert evaluate(db)["loss"] > 0
    db.execute("CREATE TABLE m_data (); CREATE TABLE m_mst ()")
    db.execute("SELECT automl_drop('m')")
    assert tables(db) == {"base", "m_data", "m_mst"}
    with refused(db, "42804", "not the model table of a fit"):
        db.execute("SELECT automl_drop('base')")
