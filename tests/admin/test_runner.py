"""The runner as a process: none, several, its logins, and faults under its jobs."""

import contextlib
import getpass
import secrets

import psycopg
import pytest

from pg_automl.admin import installer
from tests.database.lifecycle.soak import BLOWS, JobSoak
from tests.support.cli import cli, start_cli
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import (
    ENDLESS,
    await_segments,
    outcome,
    progress,
    queue,
    search,
    state,
    until,
    wait,
)
from tests.support.sql import create_base, notices, rows, value


@pytest.fixture(scope="module")
def own():
    with temporary_sandbox(segments=2) as sandbox:
        yield sandbox


@pytest.fixture
def dsn(own):
    name = f"test_{secrets.token_hex(4)}"
    with own.server.connect("postgres") as admin:
        admin.execute(f"CREATE DATABASE {name}")
    with own.server.connect(name) as admin:
        admin.execute("CREATE EXTENSION pg_automl CASCADE; GRANT CREATE ON SCHEMA public TO PUBLIC")
    return own.dsn_of(name)


@pytest.fixture
def db(own, db):
    """With the table `base`, and no runner."""
    own.runner.stop()
    create_base(db)
    db.execute("GRANT SELECT ON base TO PUBLIC")
    return db


@contextlib.contextmanager
def runner(dsn, *options, **environment):
    """Gives a list, which has its log once the block has ended."""
    log = []
    with start_cli("runner", "--dsn", dsn, *options, **environment) as process:
        try:
            assert "Waiting for jobs" in process.stdout.readline()
            yield log
        finally:
            process.terminate()
            log.append(process.communicate()[0])
    assert (process.returncode, "Traceback" in log[0]) == (0, False), log[0]


def test_jobs_wait_for_a_runner_and_two_runners_share_them(db, dsn):
    search(db, "foreground")
    names = [f"job{n}" for n in range(3)]
    db.execute(
        "CREATE TABLE starts (job name); CREATE FUNCTION started() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO starts VALUES (TG_TABLE_NAME); RETURN NULL; END'"
    )
    with notices(db) as said:
        queue(db, "first")
    assert said[-1].startswith("WARNING: no runner is connected")
    output = cli("check", "--dsn", dsn, status=1)
    assert ("1 job waiting" in output, "runner --dsn" in output) == (True, True)
    with runner(dsn), runner(dsn):
        with db.transaction():
            for name in names:
                queue(db, name)
                db.execute(
                    f"CREATE TRIGGER t AFTER UPDATE OF segments ON {name}_summary"
                    " EXECUTE FUNCTION started()"
                )
        for name in ("first", *names):
            assert (wait(db, name), outcome(db, name)) == ("finished", outcome(db, "foreground"))
        assert "a runner is connected" in cli("check", "--dsn", dsn)
    assert rows(db, "TABLE starts ORDER BY 1") == [(f"{name}_summary",) for name in names]


def test_one_owners_jobs_do_not_hold_up_anothers(db, dsn, connect, new_role):
    a, b = (connect(new_role("automl_user")) for _ in range(2))
    queue(a, "endless", **ENDLESS)
    queue(a, "second")
    queue(b, "others")
    with runner(f"{dsn}&user={new_role()}", "--jobs-per-owner", 1):
        assert wait(b, "others") == "finished"
        assert (wait(a, "endless", 0), wait(a, "second", 0)) == ("running", "queued")
    assert state(a, "endless") == "queued", "a runner that stops leaves its jobs for the next"
    assert value(a, "SELECT automl_stop('endless')")


def test_it_logs_in_by_the_printed_mapping_or_by_a_password_file(
    own, db, dsn, connect, new_role, tmp_path
):
    member, outsider = new_role("automl_user"), new_role()
    owner, hba = connect(member), own.server.data / "pg_hba.conf"
    open_rules = hba.read_text()

    def restrict(*lines):
        hba.write_text("\n".join(["local all postgres trust", *lines, ""]))
        db.execute("SELECT pg_reload_conf()")

    def admitted(role):
        with contextlib.suppress(psycopg.OperationalError):
            return connect(role)

    try:
        restrict("local all all scram-sha-256")
        db.execute(f"ALTER ROLE {member} PASSWORD 'the owner''s'")
        until(lambda: not admitted(member))
        passwords = tmp_path / "pgpass"
        passwords.touch(0o600)
        with runner(dsn, PGPASSFILE=passwords, PGPASSWORD="the runner's") as log:
            queue(owner)
            assert "cannot log in" in until(lambda: progress(owner).error)
            assert f"cannot log in as role '{member}'" in cli("check", "--dsn", dsn, status=1)
            passwords.write_text(f"*:*:*:{member}:the owner's\n")
            assert wait(owner) == "finished"
        assert "no password supplied" in log[0]

        rules = installer.runner_rules(db, getpass.getuser())
        (own.server.data / "pg_ident.conf").write_text("\n".join([*rules["pg_ident.conf"], ""]))
        restrict(*rules["pg_hba.conf"])
        with runner(dsn):
            queue(owner, "by_peer")
            assert wait(owner, "by_peer") == "finished"
        assert not admitted(outsider)
    finally:
        hba.write_text(open_rules)
        db.execute("SELECT pg_reload_conf()")
        until(lambda: admitted(outsider))


def test_jobs_struck_everywhere_end_as_a_foreground_fit(own, dsn):
    await_segments(own.up())
    soak = JobSoak(own, dsn, seed=0)
    while late := [blow for blow in BLOWS if not soak.landed[blow]]:
        soak.job("mlp", late)
