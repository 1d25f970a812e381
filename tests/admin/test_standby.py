"""A copy of a server's data under another installation: a standby, or what pg_upgrade leaves."""

import contextlib
import shutil
import subprocess

import psycopg
import pytest

from pg_automl.admin import extension, provision
from pg_automl.admin.sandbox.server import SandboxServer
from tests.support.cli import cli
from tests.support.sandboxes import open_folder
from tests.support.sql import call, create_base, fit, rows, value


@contextlib.contextmanager
def new_server(primary=None):
    with open_folder() as folder:
        server = SandboxServer(folder)
        (folder / "logs").mkdir()
        source = provision.find(server.user)
        if source.major >= 18:
            pytest.skip("only an overlay of PostgreSQL 17 or older has a share folder of its own")
        if primary:
            server.user.own_folder(server.data.with_name("copy"))
            copy = ["-D", folder / "copy", "-d", dsn_of(primary), "-R", "-N", "-c", "fast"]
            subprocess.run(
                [source.bindir / "pg_basebackup", *copy],
                check=True, cwd="/", env=source.environment(), **server.user.switch(),
            )  # fmt: skip
            (folder / "copy").rename(server.data)
        server.start(source, {"fsync": "off"})
        try:
            yield server
        finally:
            server.stop()


def dsn_of(server):
    return f"host={server.socket_folder} port=5432 user=postgres dbname=postgres"


def rounds(server):
    with psycopg.connect(dsn_of(server)) as db:
        return value(db, "SELECT count(*) FROM hyperband_schedule(9)")


def test_a_standby_gets_the_files_and_a_moved_cluster_is_found_out(tmp_path):
    with new_server() as primary:
        cli("install", "--dsn", dsn_of(primary), "--socket", tmp_path / "primary.sock")
        with primary.connect("postgres") as db:
            library = extension.required(db).library
        with new_server(primary) as standby:
            dsn = dsn_of(standby)
            assert rounds(standby) == 6  # it works, by the other installation's library
            assert "lacks the extension's files" in cli("check", "--dsn", dsn, status=1)

            shutil.rmtree(library.parent)  # as on another machine
            assert "standby" in cli("install", "--dsn", dsn, "--socket", tmp_path / "standby.sock")
            assert rounds(standby) == 6
            said = cli("check", "--dsn", dsn, status=1)
            assert "is up to date" in said and "standby.sock" in said
            assert "Upgrade the primary" in cli("upgrade", "--dsn", dsn, status=1)

            with standby.connect("postgres") as db:
                db.execute("SELECT pg_promote()")
            assert "another PostgreSQL" in cli("check", "--dsn", dsn, status=1)
            cli("install", "--dsn", dsn)
            shutil.rmtree(library.parent)
            assert "is up to date" in cli("check", "--dsn", dsn, status=1)
            assert rounds(standby) == 6


def test_a_standby_predicts_by_a_view_and_by_a_compiled_function(sandbox):
    with new_server() as primary:
        cli("install", "--dsn", dsn_of(primary), "--socket", sandbox.socket)
        with psycopg.connect(dsn_of(primary), autocommit=True) as db:
            create_base(db)
            fit(db, family="linear")
            call(db, "automl_compile", "m", "risk", "base")
            db.execute("CREATE VIEW risks AS SELECT * FROM automl_predictions('m', 'base')")
        with new_server(primary) as standby, psycopg.connect(dsn_of(standby)) as db:
            assert value(db, "SELECT pg_is_in_recovery()")
            query = "SELECT probability, risk(b) FROM risks r JOIN base b ON b.id = r.id::int"
            by_service, compiled = zip(*rows(db, query), strict=True)
            assert len(compiled) == 200 and compiled == pytest.approx(by_service, abs=1e-5)
