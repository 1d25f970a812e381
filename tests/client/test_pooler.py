"""The client behind PgBouncer in transaction mode, which takes its backends in turn."""

import contextlib
import os
import shutil
import subprocess

import psycopg
import pytest
import sqlalchemy as sa

from pg_automl.admin.sandbox.server import PORT, SUPERUSER
from pg_automl.client import AutoML, Service
from pg_automl.common.errors import UndefinedTable, WrongType
from tests.support.sandboxes import open_folder
from tests.support.searches import until
from tests.support.sql import TINY_MLP, create_base, value

PGBOUNCER = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
SETTINGS = """
[databases]
pooled = host={server} port={port} dbname={name} user={user}
[pgbouncer]
listen_addr =
listen_port = {port}
unix_socket_dir = {folder}
auth_type = any
pool_mode = transaction
server_round_robin = 1
"""

pytestmark = pytest.mark.skipif(not PGBOUNCER, reason="needs pgbouncer")


@pytest.fixture
def pooled(sandbox, db):
    create_base(db)
    user = sandbox.server.user
    with open_folder() as parent, contextlib.ExitStack() as stack:
        user.own_folder(folder := parent / "run")
        address = {"server": sandbox.server.socket_folder, "port": PORT, "user": SUPERUSER}
        settings = parent / "pgbouncer.ini"
        settings.write_text(SETTINGS.format(**address, name=db.info.dbname, folder=folder))
        settings.chmod(0o644)
        process = stack.enter_context(
            subprocess.Popen([PGBOUNCER, "-q", settings], **user.switch())
        )
        stack.callback(process.terminate)
        until((folder / f".s.PGSQL.{PORT}").exists)
        dsn = f"host={folder} port={PORT} dbname=pooled user={SUPERUSER}"
        with contextlib.ExitStack() as held:  # fills the pool
            sessions = [held.enter_context(psycopg.connect(dsn)) for _ in range(3)]
            assert len({value(session, "SELECT pg_backend_pid()") for session in sessions}) == 3
        yield dsn


@pytest.mark.parametrize("outside", [False, True], ids=["inside", "outside"])
def test_every_call_works(pooled, db, sandbox, outside):
    service = Service(socket=sandbox.socket) if outside else None
    small = {"automl_params": "R=3", "model_params_grid": TINY_MLP, "random_state": 0}
    with AutoML(pooled, service) as automl:
        assert automl.fit("base", "m", target="y", run=False, **small).trials
        automl.run("m")
        automl.run("m", more_sweeps=1)
        assert automl.predict_into("m", "base", "predicted") == 200
        expected = db.execute("SELECT id, y FROM predicted ORDER BY id").fetchall()
        for _ in range(7):  # psycopg would prepare a statement at its sixth use
            assert [row[:2] for row in automl.predict("m", "base")] == expected
        with pytest.raises(UndefinedTable):
            automl.predict("m", "nowhere")
        assert automl.leaderboard("m")[0].is_best and automl.evaluate("m", "base")
        assert "<svg" in automl.report("m", "base")
        automl.fit("sums", "number", target="y", **small)
        automl.publish("m", "live")
        with pytest.raises(WrongType):
            automl.publish("number", "live")
        automl.publish("number", "live", force=True)
        assert automl.load("live").signature.task == "regression"

    engine = sa.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(pooled))
    for _ in range(8):
        assert len(AutoML(engine, service).predict("m", "base")) == 200
    engine.dispose()
    assert value(db, "SELECT count(*) FROM pg_class WHERE relpersistence = 't'") == 0
    locks = "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database"
    assert not value(db, f"{locks} WHERE locktype = 'advisory' AND datname = current_database()")
