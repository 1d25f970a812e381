"""Durable searches with nobody at a psql prompt: `pg-automl run`, and pg_cron."""

import signal

from tests.admin.helpers import create_points, fit, one, wait_for
from tests.support.cli import cli, start_cli
from tests.support.cron import cron_sandbox


def trials(db):
    return one(db, "SELECT count(*) FROM model_info WHERE iterations > 0")


def test_run_finishes_and_extends_a_search(db, dsn):
    create_points(db)
    fit(db, run=False)
    assert "NOTICE" in cli("run", "model", "--dsn", dsn)
    assert one(db, "SELECT state FROM model_summary") == "finished"
    first = trials(db)
    cli("run", "model", "--more-sweeps", 1, PG_AUTOML_DSN=dsn)
    assert trials(db) == 2 * first > 0


def test_ctrl_c_cancels_and_the_search_goes_on_later(db, dsn):
    create_points(db)
    fit(db, params="R=3, sweeps=0", run=False)
    with start_cli("run", "model", "--dsn", dsn) as running:
        try:
            wait_for(lambda: trials(db) or running.poll() is not None)
        finally:
            running.send_signal(signal.SIGINT)
        output = running.communicate()[0]
    assert (running.returncode, "Interrupted" in output) == (130, True), output
    before = one(db, "SELECT sum(iterations) FROM model_info")
    cli("run", "model", "--max-seconds", 2, "--dsn", dsn)
    assert one(db, "SELECT state FROM model_summary") == "stopped"
    assert one(db, "SELECT sum(iterations) FROM model_info") > before


def test_run_names_a_missing_model(dsn):
    assert "nothing_here" in cli("run", "nothing_here", "--dsn", dsn, status=1)


def test_pg_cron_runs_a_search():
    with cron_sandbox("postgres") as sandbox:
        with sandbox.server.connect("automl") as db:
            create_points(db)
            fit(db, run=False)
        status, message = run_by_cron(sandbox, "CALL automl_run('model')")
        assert status == "succeeded", message
        with sandbox.server.connect("automl") as db:
            assert one(db, "SELECT state FROM model_summary") == "finished"
            assert trials(db) == 5


def run_by_cron(sandbox, command):
    """Schedule for the server's start and restart it, which beats waiting for the next minute."""
    with sandbox.server.connect("postgres") as cron:
        cron.execute("CREATE EXTENSION pg_cron")
        cron.execute("SELECT cron.schedule_in_database('job', '@reboot', %s, 'automl')", [command])
    sandbox.server.stop()
    ended = (
        "SELECT status, return_message FROM cron.job_run_details"
        " WHERE status IN ('succeeded', 'failed') AND start_time > pg_postmaster_start_time()"
    )
    with sandbox.up().server.connect("postgres") as cron:
        return wait_for(lambda: cron.execute(ended).fetchone())
