"""Where the work is done: on segments of the client's own, or on a Dask cluster."""

import io
import threading

import psutil
import pytest
from distributed import LocalCluster
from rich.console import Console

from pg_automl.client import AutoML, Service
from pg_automl.client import automl as module
from pg_automl.common.errors import InvalidParameter, NotPermitted, Unavailable, UndefinedColumn
from tests.support.cli import cli, start_cli
from tests.support.searches import ENDLESS, until
from tests.support.sql import TINY_MLP, create_base, tables, value

SMALL = {"target": "y", "automl_params": "R=3", "model_params_grid": TINY_MLP, "random_state": 0}


def services(parent=None):
    found = psutil.Process(parent).children()
    return [p for p in found if alive(p) and "--until-stdin-closes" in p.cmdline()]


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def test_it_starts_segments_when_needed_shows_a_bar_and_ends_them(
    bare, bare_dsn, tmp_path, monkeypatch
):
    screen = io.StringIO()
    monkeypatch.setattr(module, "Console", lambda **_: Console(file=screen, force_terminal=True))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def stop_once_shown():
        until(lambda: "so far" in screen.getvalue())
        until(lambda: "running, round" in screen.getvalue())  # the bar may lag behind the notice
        automl.stop("m")

    with AutoML(bare_dsn) as automl:
        with pytest.raises(UndefinedColumn):
            automl.fit("base", "m", target="why")
        with pytest.raises(Unavailable, match="running no fit"):
            automl.stop("m")
        assert automl.progress() == [] and not services()
        threading.Thread(target=stop_once_shown).start()
        automl.fit("base", "m", **SMALL | ENDLESS, max_seconds=200)
        assert "running, round" in screen.getvalue()
        (service,) = services()
        assert len(automl.predict("m", "base")) == 200 and services() == [service]
        started = [service, *service.children(recursive=True)]
    until(lambda: not any(map(alive, started)))
    assert not list(tmp_path.iterdir())


def test_a_killed_command_leaves_no_process_and_no_table(bare, bare_dsn, tmp_path):
    endless = ["--target", "y", "--family", "mlp", "--automl-params", "R=3, sweeps=0"]
    arguments = ["fit", "base", "m", *endless, "--segments", 1, "--dsn", bare_dsn]
    with start_cli(*arguments, TMPDIR=tmp_path) as command:
        try:
            assert any("so far" in line for line in command.stdout)
            started = psutil.Process(command.pid).children(recursive=True)
        finally:
            command.kill()
    until(lambda: not any(map(alive, started)))
    assert len(started) > 1 and tables(bare) == {"base"}
    assert not list(tmp_path.glob("pg_automl-*/scratch/*"))


def test_it_joins_a_dask_cluster(bare, bare_dsn):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster:
        with AutoML(bare_dsn, Service(scheduler=cluster.scheduler_address)) as automl:
            assert automl.fit("base", "m", **SMALL).trials
            assert not services()[0].children()
        assert cluster.scheduler.n_tasks > 0


def test_a_service_that_cannot_start_says_why(bare, bare_dsn):
    said = cli("fit", "base", "m", "--target", "y", "--memory-limit", "1MB", "--dsn", bare_dsn,
               status=1)  # fmt: skip
    assert "at least 600MB" in said
    with pytest.raises(InvalidParameter, match="segments cannot be set"):
        Service(socket="service.sock", segments=2)


def test_a_chosen_service_works_where_the_extension_would_refuse(db, dsn, new_role, running):
    create_base(db)
    role = new_role()
    db.execute(f"GRANT SELECT ON base TO {role}; GRANT CREATE ON SCHEMA public TO {role}")
    own = f"{dsn}&user={role}"
    with AutoML(own) as automl, pytest.raises(NotPermitted):
        automl.fit("base", "m", **SMALL)
    with AutoML(own, running) as automl:
        automl.fit("base", "m", **SMALL)
    assert value(db, "SELECT tableowner FROM pg_tables WHERE tablename = 'm'") == role
