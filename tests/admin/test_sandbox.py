"""The sandbox's life, in a home whose path is too deep for a socket and awkward to quote."""

import contextlib
import os
import signal
import stat

import psutil
import psycopg
import pytest

from pg_automl.admin import extension, service
from pg_automl.admin.sandbox import Sandbox
from pg_automl.common.errors import InUse
from tests.admin.helpers import create_points, fit, one, wait_for
from tests.support.cli import cli, start_cli
from tests.support.sandboxes import open_folder


@pytest.fixture(scope="module")
def own():
    """A sandbox that two commands at once brought up."""
    with open_folder() as folder:
        sandbox = Sandbox(folder / ("deep" * 25) / "it's $python$, @extschema@ é")
        try:
            up = ["up", "--segments", 1, "--listen", "127.0.0.1:0"]
            racers = [start_cli(*up, PG_AUTOML_HOME=sandbox.home) for _ in range(2)]
            output = "".join(racer.communicate()[0] for racer in racers)
            assert [racer.returncode for racer in racers] == [0, 0], output
            assert output.count("Starting the service") == 1
            yield sandbox
        finally:
            sandbox.down()


def segments(sandbox):
    with psycopg.connect(sandbox.dsn) as db:
        return one(db, "SELECT count(*) FROM automl_segments")


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def family(*pids):
    parents = [psutil.Process(pid) for pid in pids]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def test_up_again_changes_nothing(own):
    before = own.server_pid, own.service_pid, own.runner_pid
    own.up()
    assert (own.server_pid, own.service_pid, own.runner_pid) == before
    assert segments(own) == 1


def test_status_dsn_psql_and_check(own):
    home = {"PG_AUTOML_HOME": own.home}
    assert f"pid {own.service_pid}" in cli("status", **home)
    assert cli("dsn", **home).strip() == own.dsn
    assert cli("psql", "-XAtc", "SELECT count(*) FROM hyperband_schedule(9)", **home) == "6\n"
    assert "problem" not in cli("check", **home)


def test_it_is_closed_to_other_users(own):
    for folder in (own.server.socket_folder, own.socket.parent, own.home / "state"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    with psycopg.connect(own.dsn) as db:
        assert one(db, "SHOW listen_addresses") == ""
        library = extension.required(db).library
    assert not any(path.stat().st_mode & 0o022 for path in library.rglob("*"))


def test_a_bundle_is_private_even_over_an_open_file(own, tmp_path):
    bundle = tmp_path / "bundle"
    bundle.touch(0o644)
    assert "worker tls://127.0.0.1:" in cli("bundle", "-o", bundle, PG_AUTOML_HOME=own.home)
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    assert b"PRIVATE KEY" in bundle.read_bytes()


def test_a_running_fit_is_not_restarted_under(own):
    with psycopg.connect(own.dsn, autocommit=True) as db:
        create_points(db)
        fit(db, params="R=9, sweeps=0", run=False)
    with start_cli("run", "model", PG_AUTOML_HOME=own.home) as running:
        try:
            wait_for(lambda: service.status(own.socket).fits)
            with pytest.raises(InUse, match="a fit is running"):
                own.up(segments=2)
        finally:
            running.terminate()
            running.communicate()


def test_up_repairs_after_both_are_killed(own):
    with contextlib.closing(psycopg.connect(own.dsn, autocommit=True)) as db:
        db.execute("CREATE TABLE kept AS SELECT 7")
        old = family(own.server_pid, own.service_pid)
        # A backend that is busy does not notice that its server has died.
        db.pgconn.send_query(b"DO $$ BEGIN LOOP END LOOP; END $$")
        for pid in (own.server_pid, own.service_pid):
            os.kill(pid, signal.SIGKILL)
        own.up()
    assert all(map(is_gone, old))
    assert segments(own) == 1, "the options of the first `up` hold"
    with psycopg.connect(own.dsn) as db:
        assert one(db, "TABLE kept") == 7


def test_down_leaves_no_process(own):
    old = family(own.server_pid, own.service_pid, own.runner_pid)
    for _ in range(2):
        cli("down", PG_AUTOML_HOME=own.home)
    assert all(map(is_gone, old))
    assert "stopped" in cli("status", status=3, PG_AUTOML_HOME=own.home)
    assert "is not running" in cli("dsn", status=1, PG_AUTOML_HOME=own.home)


def test_a_stale_pid_is_not_taken_for_ours(tmp_path):
    (tmp_path / "service.pid").write_text(str(os.getpid()))
    assert Sandbox(tmp_path).service_pid is None


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "is not a sandbox" in cli("up", status=1, PG_AUTOML_HOME=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_wrong_pg_config_is_named(tmp_path):
    output = cli("up", status=1, PG_AUTOML_HOME=tmp_path, PG_AUTOML_PG_CONFIG="/no/pg_config")
    assert "cannot run /no/pg_config" in output


@pytest.mark.skipif(os.geteuid() != 0, reason="only under root is the server another user")
def test_a_home_that_the_server_cannot_reach_is_explained(tmp_path):
    tmp_path.chmod(0o700)
    assert "cannot enter" in cli("up", status=1, PG_AUTOML_HOME=tmp_path / "home")
