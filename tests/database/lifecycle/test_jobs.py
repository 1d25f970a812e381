"""`automl_fit(..., background => true)` and `automl_wait`, with the sandbox's own runner."""

import json
import subprocess

import psycopg

from pg_automl.client import AutoML
from pg_automl.database.lifecycle.jobs import MOST_FAILURES, MOST_STARTS
from tests.support import madlib
from tests.support.searches import (
    ENDLESS,
    PATIENCE,
    outcome,
    plan,
    progress,
    queue,
    run,
    search,
    state,
    until,
    wait,
)
from tests.support.sql import call, evaluate, fit, refused, rows, tables, value

ELABORATE = {"automl_params": "R=3, sweeps=2, folds=2, refit=true, ensemble=2"}


def heard(listener):
    [notification] = listener.notifies(timeout=PATIENCE, stop_after=1)
    return tuple(json.loads(notification.payload).values())


def test_a_job_outlives_its_client_and_equals_a_foreground_fit(db, connect):
    search(db, "foreground", **ELABORATE)
    db.execute("LISTEN automl")
    with connect() as client, client.transaction():
        queue(client, **ELABORATE)
        assert (state(client), value(client, "SELECT state FROM m_summary")) == ("queued",) * 2
        with refused(client, "55000", "until this transaction commits"), client.transaction():
            wait(client)
        client.execute("DROP TABLE base CASCADE")
    assert heard(db) == ("public.m", "finished")
    assert (wait(db), state(db)) == ("finished", None)
    assert outcome(db) == outcome(db, "foreground")


def test_a_stored_architecture_gives_the_same_bytes_too(db):
    call(db, "load_model", "library", madlib.dense(8, 2, inputs=2))
    for name, background in (("foreground", False), ("m", True)):
        stored = {"model_arch_table": "library", "model_id_list": "{1}"}
        fit(db, out=name, features="x1, x2", background=background, **stored)
    assert (wait(db), outcome(db)) == ("finished", outcome(db, "foreground"))


def test_a_job_that_is_rolled_back_leaves_nothing(db):
    with db.transaction(force_rollback=True):
        queue(db, "undone")
    queue(db)
    assert wait(db) == "finished"
    assert not [name for name in tables(db) if name.startswith("undone")]


def test_a_job_replaces_a_fit_while_others_wait_and_read(db, dsn, connect):
    search(db, "fresh", random_state=1)
    search(db)
    earlier, reader, listener = evaluate(db), connect(), connect()
    listener.execute("LISTEN automl")
    queue(db, random_state=1, replace=True)
    seen = []
    while wait(db, seconds=0) != "finished":
        seen.append(evaluate(reader))
        assert ("m",) in rows(reader, "SELECT model_table FROM automl_models")
    assert all(scores in (earlier, evaluate(db, "fresh")) for scores in seen)
    assert (heard(listener), outcome(db)) == (("public.m", "finished"), outcome(db, "fresh"))
    with AutoML(dsn) as automl:
        queue(db, replace=True)
        assert automl.wait("m", PATIENCE) == "finished"
    assert evaluate(db) == earlier
    assert not [name for name in tables(db) if "__" in name]


def test_a_spent_budget_finishes_a_job(db):
    queue(db, max_seconds=1, automl_params="R=3, sweeps=0, ensemble=2")
    assert wait(db) == "finished"
    assert not rows(db, "SELECT FROM m_info WHERE status IN ('pending', 'running')")
    assert evaluate(db)["loss"] > 0
    with refused(db, "55000", "cannot be extended"):
        run(db, more_sweeps=1)


def test_a_budget_covers_all_the_starts_of_a_job(db):
    queue(db, max_seconds=10 * PATIENCE, **ENDLESS)
    until(lambda: value(db, "SELECT count(score) FROM m_info"))
    with db.transaction():
        db.execute("LOCK m_summary")
        db.execute("SELECT pg_terminate_backend(%s, 60000)", [progress(db).pid])
        db.execute(
            "UPDATE m_summary SET bookkeeping = jsonb_set(bookkeeping, '{progress,seconds}', '1e6')"
        )
    assert wait(db) == "finished"


def test_stopping_a_running_job_and_a_waiting_one(db, connect, paused_runner):
    queue(db, **ENDLESS)
    until(lambda: value(db, "SELECT count(score) FROM m_info"))
    assert wait(db, seconds=0.1) == "running"
    with refused(db, "55000", "READ COMMITTED"), db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        wait(db)
    assert value(db, "SELECT automl_stop('m')")
    assert (wait(db), state(db)) == ("stopped", "stopped")
    earlier = evaluate(db)

    with paused_runner():
        queue(db, replace=True)
        assert (state(db), wait(db, seconds=0)) == ("queued", "queued")
        assert value(db, "SELECT automl_stop('m')")
    queue(db, "later")
    assert (wait(db, "later"), wait(db), evaluate(db)) == ("finished", "stopped", earlier)
    run(db)
    assert outcome(db) == outcome(db, "later")


def test_a_job_that_keeps_failing_ends_with_its_error_and_can_be_run_by_hand(db):
    search(db, "undisturbed")
    db.execute("LISTEN automl; CREATE SEQUENCE attempts")
    with db.transaction():
        queue(db)
        db.execute(
            "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql"
            " AS $$BEGIN RAISE 'attempt % is out of luck', nextval('attempts'); END$$;"
            "CREATE TRIGGER fail BEFORE INSERT ON m EXECUTE FUNCTION fail()"
        )
    assert heard(db) == ("public.m", "failed")
    assert (wait(db), progress(db).error) == ("failed", f"attempt {MOST_FAILURES} is out of luck")
    assert value(db, "SELECT state FROM automl_models WHERE model_table = 'm'") == "failed"
    db.execute("DROP FUNCTION fail CASCADE")
    run(db)
    assert outcome(db) == outcome(db, "undisturbed")


def test_a_job_that_keeps_killing_its_backend_fails(db):
    with db.transaction():
        queue(db)
        db.execute(
            "UPDATE m_summary SET bookkeeping = jsonb_set(bookkeeping, '{job,starts}', %s)",
            [str(MOST_STARTS - 2)],
        )
        db.execute(
            "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN"
            " PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END$$;"
            "CREATE TRIGGER die BEFORE INSERT ON m_info EXECUTE FUNCTION die()"
        )
    assert wait(db) == "failed"
    assert f"interrupted {MOST_STARTS} times" in progress(db).error


def test_a_job_with_no_good_trial_fails_and_replaces_nothing(db):
    search(db, source="sums")
    earlier = outcome(db)
    wild = {"optimizer_params_list": [{"optimizer": "SGD", "lr": 1e30}]}
    queue(db, source="sums", compile_params_grid=wild, replace=True)
    assert wait(db) == "failed"
    assert ("no trial succeeded" in progress(db).error, outcome(db)) == (True, earlier)
    queue(db, source="sums", replace=True)
    assert (wait(db), outcome(db)) == ("finished", earlier)


def test_a_restored_job_starts_once_its_rows_are_there(
    db, dsn, sandbox, new_database, paused_runner, tmp_path
):
    def tool(name, *arguments):
        installation = sandbox.installation
        command = [installation.bindir / name, *arguments]
        subprocess.run(command, env=installation.environment(), check=True)

    with paused_runner():
        queue(db)
        tool("pg_dump", "-Fc", "-f", tmp_path / "dump", dsn)
    with new_database(False) as other, psycopg.connect(other, autocommit=True) as new:
        tool("pg_restore", "--section=pre-data", "-d", other, tmp_path / "dump")
        new.execute("CREATE VIEW few AS SELECT x1, x1 > 0 AS y FROM generate_series(-20, 20) x1")
        queue(new, "later", source="few")
        assert wait(new, "later") == "finished"
        tool("pg_restore", "--section=data", "--section=post-data", "-d", other, tmp_path / "dump")
        assert (wait(new), wait(db)) == ("finished", "finished")
        assert outcome(new) == outcome(db)


def test_what_is_refused_and_what_needs_no_waiting(db):
    with refused(db, "22023", "not both"):
        queue(db, run=False)
    with refused(db, "0A000", "temporary"):
        queue(db, "pg_temp.m")
    with refused(db, "42P01", "nothing"):
        wait(db, "nothing")
    with refused(db, "42804", "not the model table of a search"):
        wait(db, "base")
    plan(db)
    assert wait(db) == "planned"
