"""Cancelling, sharing the segments, and what a search costs in memory, scratch and WAL."""

import contextlib
import time

import psutil
import psycopg
import pytest
from scipy.stats import theilslopes

from tests.support.searches import (
    LONG_ROUND,
    fit_folders,
    meanwhile,
    outcome,
    plan,
    run,
    search,
    segments,
    state,
    until,
)
from tests.support.sql import TINY_MLP, call, notices, refused, rows, tables, value

MB = 1 << 20
MODEL_BYTES = 4 * MB
MANY_LARGE = {
    "source": "few",
    "automl_params": "R=81, skip_last=3",
    "model_params_grid": TINY_MLP | {"depth": 2, "width": 1024, "bins": 0},
    "compile_params_grid": {
        "optimizer_params_list": [{"optimizer": "SGD", "lr": [n / 1000 for n in range(1, 82)]}]
    },
    "keep_models": 2,
}
"""81 trials, of which 27 go on to a second and last round."""


@pytest.mark.parametrize("how", ["timeout", "cancel"])
@pytest.mark.parametrize("phase", ["packing", "running"])
def test_a_cancel_is_prompt_and_leaves_nothing(sandbox, db, connect, phase, how):
    db.execute(
        "CREATE VIEW slow AS SELECT base.* FROM base, generate_series(1, 1000) a,"
        " generate_series(1, 100000) b WHERE (a + b + id) % 100000 = 0"
    )
    arguments = {"source": "slow"} if phase == "packing" else LONG_ROUND
    before, fitter = fit_folders(sandbox), connect()
    if how == "timeout":
        fitter.execute("SET statement_timeout = '1.5s'")
    due = time.monotonic() + 1.5
    with meanwhile(fitter, search, **arguments) as fitting:
        if how == "cancel":
            until(lambda: state(db) == phase)
            due = time.monotonic()
            db.execute("SELECT pg_cancel_backend(%s)", [fitter.info.backend_pid])
        assert isinstance(fitting.exception(60), psycopg.errors.QueryCanceled)
        assert time.monotonic() < due + 2
    assert (tables(db), state(db)) == ({"base"}, None)
    until(lambda: fit_folders(sandbox) <= before and not segments(sandbox, "busy"))
    fitter.execute("RESET statement_timeout")
    assert search(fitter).failed == 0


def test_a_cancel_stops_a_prediction_that_is_being_written(db, connect):
    search(db)
    db.execute("CREATE VIEW many AS SELECT base.* FROM base, generate_series(1, 5000)")
    caller = connect()
    with meanwhile(caller, call, "automl_predict", "m", "many", "p") as predicting:
        pid = caller.info.backend_pid
        writing = "SELECT count(*) FROM pg_locks WHERE pid = %s AND mode = 'AccessExclusiveLock'"
        until(lambda: value(db, writing, pid))
        db.execute("SELECT pg_cancel_backend(%s)", [pid])
        assert isinstance(predicting.exception(60), psycopg.errors.QueryCanceled)
    assert call(caller, "automl_predict", "m", "base", "p") == [(200,)]


def test_a_cancelled_durable_search_is_free_for_the_next_caller(db, connect):
    plan(db, **LONG_ROUND)
    db.execute("SET statement_timeout = '1.5s'")
    with pytest.raises(psycopg.errors.QueryCanceled):
        run(db)
    other = connect()
    assert state(other) in ("interrupted", "planned")
    run(other, max_seconds=0)
    assert state(other) == "stopped"


def test_a_small_fit_does_not_wait_for_a_large_one(sandbox, db, connect):
    with meanwhile(connect(), search, "large", automl_params="R=27", **LONG_ROUND) as large:
        until(lambda: len(segments(sandbox, "busy")) == 2)
        assert search(db).failed == 0
        assert (state(db, "large"), large.done()) == ("running", False)


def test_twenty_fits_at_once_all_finish_alike(db, connect):
    with contextlib.ExitStack() as stack:
        fits = [stack.enter_context(meanwhile(connect(), search, f"m{n}")) for n in range(20)]
        assert [fit.result().failed for fit in fits] == [0] * 20
    assert all(outcome(db, f"m{n}") == outcome(db, "m0") for n in range(20))


def test_memory_levels_off(sandbox, db):
    db.execute("CREATE TABLE wide AS SELECT id, y, array_fill(x1, '{5000}') AS v FROM base")
    pids = {"backend": db.info.backend_pid, "service": sandbox.service_pid}
    pids |= {segment["segment"]: segment["pid"] for segment in segments(sandbox)}
    optimizers = [{"optimizer": "SGD", "lr": [1e-3, 1e-2, 1e30]}]
    before, used = fit_folders(sandbox), []
    for number in range(18):
        winner = search(
            db,
            f"m{number}",
            source="wide",
            model_params_grid=TINY_MLP | {"width": 256, "bins": 0},
            compile_params_grid={"optimizer_params_list": optimizers},
        )
        assert winner.failed
        until(lambda: fit_folders(sandbox) <= before)
        time.sleep(0.5)  # a segment frees the fit's memory after it has removed the folder
        used.append({name: _private_memory(pid) for name, pid in pids.items()})
    # A search moves 4 MB of rows and 15 MB of weights. One reading can be 30 MB off the next, by
    # what malloc has yet to give back, so only a trend shows a leak. The first searches import.
    for name in pids:
        assert theilslopes([sizes[name] for sizes in used[2:]]).slope < 2 * MB, used


def _private_memory(pid):
    memory = psutil.Process(pid).memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def _scratch_bytes(folders):
    total = 0
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            for file in folder.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    total += file.stat().st_size
    return total


def _size(db, table):
    return value(db, "SELECT pg_total_relation_size(%s)", table)


def test_81_large_trials_cost_what_their_survivors_do(sandbox, db, connect):
    db.execute("CREATE VIEW few AS SELECT * FROM base WHERE id <= 20")
    before, peak = fit_folders(sandbox), 0
    start = value(db, "SELECT pg_current_wal_insert_lsn()::text")
    with meanwhile(connect(), search, **MANY_LARGE) as fitting:
        while not fitting.done():
            peak = max(peak, _scratch_bytes(fit_folders(sandbox) - before))
            time.sleep(0.1)
    assert fitting.result().trials == 81
    wal = value(db, "SELECT pg_current_wal_insert_lsn() - %s::pg_lsn", start)
    assert 2 * MODEL_BYTES < _size(db, "m") < 3 * MODEL_BYTES
    assert wal < 5 * MODEL_BYTES
    # A survivor has weights and a checkpoint; all 81 would take 162 models' room at once.
    assert 27 * MODEL_BYTES < peak < 130 * MODEL_BYTES
    until(lambda: fit_folders(sandbox) <= before)


def test_81_large_trials_cancelled_half_way_leave_nothing(sandbox, db, connect):
    db.execute("CREATE VIEW few AS SELECT * FROM base WHERE id <= 20")
    before = fit_folders(sandbox)
    size = value(db, "SELECT pg_database_size(current_database())")
    with meanwhile(connect(), search, **MANY_LARGE) as fitting:
        until(lambda: _scratch_bytes(fit_folders(sandbox) - before) > 40 * MODEL_BYTES)
    assert isinstance(fitting.exception(), psycopg.errors.QueryCanceled)
    until(lambda: fit_folders(sandbox) <= before)
    assert tables(db) == {"base"}
    assert value(db, "SELECT pg_database_size(current_database())") < size + MB


def test_a_durable_search_stores_the_checkpoints_of_survivors_only(db):
    plan(db, automl_params="R=9", keep_models=1)
    db.execute(
        "CREATE TABLE written (name text); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO written VALUES (NEW.name); RETURN NULL; END';"
        "CREATE TRIGGER note AFTER INSERT ON m_checkpoint FOR EACH ROW EXECUTE FUNCTION note()"
    )
    run(db)
    [(writes, blobs)] = rows(db, "SELECT count(*) AS a, count(DISTINCT name) AS b FROM written")
    # Five survivors have two blobs each; the rest is the best so far. All 20 rounds of all
    # trials would be 35.
    assert 10 <= writes == blobs <= 20
    assert value(db, "SELECT count(*) FROM m_checkpoint") == 1


def test_a_model_past_1_gb_is_refused_before_training(db):
    with notices(db) as said, refused(db, "54000", "1,156 MB", "limit is 100,000,000"):
        search(db, model_params_grid=TINY_MLP | {"depth": 2, "width": [16, 17_000], "bins": 0})
    assert not any("NOTICE: round" in notice for notice in said)
