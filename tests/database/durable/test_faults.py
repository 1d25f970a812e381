"""Segments, the service and the server fail, in a sandbox of these tests' own."""

import contextlib
import os
import resource
import secrets
import signal

import psutil
import psycopg
import pytest

from tests.database.durable.soak import BLOWS, Soak
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import (
    ENDLESS,
    LONG_ROUND,
    await_segments,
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
from tests.support.sql import TINY_MLP, create_base, refused, rows, value

SLOW = {"fit_params_grid": {"batch_size": 8, "epochs": 5}}


@pytest.fixture(scope="module")
def own():
    with temporary_sandbox(segments=2, memory_limit="900MB") as sandbox:
        yield sandbox


@pytest.fixture
def dsn(own):
    await_segments(own.up())
    name = f"test_{secrets.token_hex(4)}"
    with own.server.connect("postgres") as admin:
        admin.execute(f"CREATE DATABASE {name}")
    with own.server.connect(name) as admin:
        admin.execute("CREATE EXTENSION pg_automl CASCADE")
    return own.dsn_of(name)


def test_a_search_struck_everywhere_ends_as_an_undisturbed_one(own, dsn):
    soak, blows = Soak(own, dsn, seed=0), BLOWS
    while blows:
        blows = soak.search(blows)
    assert set(soak.landed) == set(BLOWS)
    assert len(list(own.home.glob("scratch/*"))) == 1  # nothing of the service that was killed


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_segment_is_replaced_and_its_work_redone(own, db, connect, blow):
    search(db, "undisturbed", **SLOW)
    with meanwhile(connect(), search, **SLOW) as fitting:
        victim = psutil.Process(until(lambda: segments(own, "busy"))[0]["pid"])
        victim.send_signal(blow)
        assert fitting.result().failed == 0
    assert outcome(db) == outcome(db, "undisturbed")
    until(lambda: not victim.is_running())
    await_segments(own)


def test_a_configuration_that_outgrows_its_segments_fails_alone(own, db):
    winner = search(
        db,
        model_params_grid=TINY_MLP | {"depth": 2, "width": [16, 9000]},
        compile_params_grid={"optimizer_params_list": [{"lr": 0.01, "weight_decay": 0}]},
    )
    assert (winner.trials, winner.failed) == (2, 1)
    [failed] = rows(db, "SELECT params, error FROM m_info WHERE status = 'failed'")
    assert failed.params["width"] == 9000
    assert "3 segments in a row" in failed.error
    assert "out of memory" in failed.error
    await_segments(own)


@contextlib.contextmanager
def files_limited(pids, size):
    """To these processes, the disk is full once a file has `size` bytes."""
    before = {pid: resource.prlimit(pid, resource.RLIMIT_FSIZE) for pid in pids}
    for pid, (_, hard) in before.items():
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        for pid, limits in before.items():
            resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_scratch_disk_interrupts_a_search_and_fails_no_trial(own, db):
    search(db, "undisturbed")
    plan(db)
    for where, pids in (
        ("the service", [own.service_pid]),
        ("segment", [segment["pid"] for segment in segments(own)]),
    ):
        with (
            files_limited(pids, 500),
            refused(db, "53100", f"scratch disk of {where}", "--scratch"),
        ):
            run(db)
        assert state(db) == "interrupted"
        until(lambda: not fit_folders(own))
    run(db)
    assert outcome(db) == outcome(db, "undisturbed")


def test_when_the_service_is_lost_all_say_so_and_its_segments_end(own, db, connect):
    plan(db, **ENDLESS)
    children = psutil.Process(own.service_pid).children(recursive=True)
    with (
        meanwhile(connect(), run) as durable,
        meanwhile(connect(), search, "plain", **LONG_ROUND) as plain,
    ):
        until(lambda: value(db, "SELECT count(*) FROM m") and state(db, "plain") == "running")
        os.kill(own.service_pid, signal.SIGKILL)
        for call in (durable, plain):
            with pytest.raises(psycopg.Error, match="service was lost") as caught:
                call.result()
            assert caught.value.sqlstate == "08006"
    assert (state(db), state(db, "plain")) == ("interrupted", None)
    with refused(db, "08006", "is not running", " up"):
        run(db)
    until(lambda: not any(map(_running, children)))
    assert fit_folders(own)
    own.up()
    assert not fit_folders(own)
    run(db, max_seconds=0.1)
    assert state(db) == "stopped"


def test_a_backend_does_not_outlive_its_server(own, dsn):
    """Or no new server could start until the search had ended."""
    with psycopg.connect(dsn, autocommit=True) as db:
        create_base(db)
        plan(db, **LONG_ROUND)
        backend = psutil.Process(db.info.backend_pid)
        with meanwhile(db, run) as running:
            until(lambda: segments(own, "busy"))
            os.kill(own.server_pid, signal.SIGKILL)
            assert isinstance(running.exception(60), psycopg.OperationalError)
        until(lambda: not _running(backend))
    own.up()
    with psycopg.connect(dsn, autocommit=True) as db:
        assert state(db) == "interrupted"


def _running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False
