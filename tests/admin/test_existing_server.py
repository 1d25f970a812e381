"""install, serve, check, upgrade and uninstall, on a server that starts without the extension."""

import contextlib
import itertools
import shutil
import stat
import subprocess

import psycopg
import pytest

from pg_automl import __version__
from pg_automl.admin import extension, provision
from pg_automl.admin.release import Release
from pg_automl.admin.sandbox.server import SandboxServer
from tests.admin.helpers import create_points, fit, one, predictions, wait_for
from tests.support.cli import cli, start_cli
from tests.support.sandboxes import open_folder

_numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    with open_folder() as folder:
        plain = SandboxServer(folder)
        (folder / "logs").mkdir()
        source = provision.find(plain.user)
        if source.major >= 18:
            pytest.skip("only an overlay of PostgreSQL 17 or older has a share folder of its own")
        plain.start(source, {"fsync": "off"})
        try:
            yield plain
        finally:
            plain.stop()


@pytest.fixture
def dsn(server):
    name = f"bare_{next(_numbers)}"
    with server.connect("postgres") as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"host={server.socket_folder} port=5432 user=postgres dbname={name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    # Each test finds the server as the first did.
    for path in [*server.tree.glob("**/pg_automl*")]:
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@pytest.fixture
def socket():
    with open_folder() as folder:
        yield folder / "run/service.sock"


@contextlib.contextmanager
def serving(server, socket, **environment):
    folder = socket.parents[1]
    options = ["--scratch", folder / "scratch", "--state", folder / "state", "--segments", 1]
    options += ["--socket", socket, "--server-user", server.user.uid]
    with start_cli("serve", *options, **environment) as process:
        try:
            wait_for(lambda: socket.exists() or process.poll() is not None)
            assert process.poll() is None, process.stdout.read()
            yield
        finally:
            process.terminate()
            log = process.communicate()[0]
    assert process.returncode == 0, log


def later_release(folder):
    """A copy of the package as version 99.0.0, with a new function and an update script."""
    package, today = folder / "pg_automl", Release()
    shutil.copytree(today.package, package)
    shutil.copytree(today.sql, package / "sql", dirs_exist_ok=True)
    init = package / "__init__.py"
    init.write_text(init.read_text().replace(__version__, "99.0.0"))
    (package / "sql/updates").mkdir(exist_ok=True)
    (package / "sql/updates/99.0.0.sql").write_text("CREATE VIEW from_the_delta AS SELECT 1;")
    (package / "sql/50-later.sql").write_text(
        "CREATE OR REPLACE FUNCTION from_the_script() RETURNS int LANGUAGE sql AS 'SELECT 2';"
    )
    return {"PYTHONPATH": folder}


def test_install_fit_upgrade_and_uninstall(server, dsn, connect, socket, tmp_path):
    assert "install --dsn" in cli("check", "--dsn", dsn, status=1)
    for _ in range(2):
        cli("install", "--dsn", dsn, "--socket", socket)
    assert f"serve --socket {socket}" in cli("check", "--dsn", dsn, status=1)

    db = connect()
    with serving(server, socket):
        assert not socket.parent.stat().st_mode & stat.S_IRWXO
        assert "problem" not in cli("check", "--dsn", dsn)
        create_points(db)
        fit(db)
        before = predictions(db)
    db.execute("CREATE VIEW rounds AS SELECT * FROM hyperband_schedule(9)")
    db.execute("CREATE ROLE analyst LOGIN IN ROLE automl_user")
    db.execute("GRANT SELECT ON rounds TO analyst")
    db.execute("GRANT EXECUTE ON FUNCTION automl_drop TO analyst")

    later = later_release(tmp_path)
    assert "upgrade --dsn" in cli("check", "--dsn", dsn, status=1, **later)
    assert f"from {__version__} to 99.0.0" in cli("upgrade", "--dsn", dsn, **later)
    assert "up to date" in cli("upgrade", "--dsn", dsn, **later)
    assert "newer" in cli("upgrade", "--dsn", dsn, status=1)
    db = connect()
    assert one(db, "SELECT from_the_script() FROM from_the_delta") == 2
    assert one(connect("analyst"), "SELECT count(*) FROM rounds") == 6
    assert "analyst=X" in one(db, "SELECT proacl::text FROM pg_proc WHERE proname = 'automl_drop'")
    with serving(server, socket, **later):
        assert predictions(db) == before

    assert "view rounds" in cli("uninstall", "--dsn", dsn, status=1)
    db.execute("DROP VIEW rounds")
    cli("uninstall", "--dsn", dsn, "--purge")
    assert extension.installed(db) is None
    assert one(db, "SELECT count(*) FROM model WHERE is_best AND model_weights IS NOT NULL") == 1
    assert not list(server.tree.glob("**/pg_automl*"))


def test_other_databases_update_with_plain_sql(server, dsn, db, socket, tmp_path):
    cli("install", "--dsn", dsn, "--socket", socket)
    with server.connect("postgres") as other, other.transaction(force_rollback=True):
        other.execute("CREATE EXTENSION pg_automl CASCADE")
        cli("upgrade", "--dsn", dsn, **later_release(tmp_path))
        assert one(other, "SELECT count(*) FROM hyperband_schedule(9)") == 6
        other.execute("ALTER EXTENSION pg_automl UPDATE")
        assert extension.required(other) == extension.required(db)


def test_purge_spares_files_that_another_database_needs(server, dsn, socket):
    cli("install", "--dsn", dsn, "--socket", socket)
    with server.connect("postgres") as other:
        other.execute("CREATE EXTENSION pg_automl CASCADE")
        try:
            assert "'postgres' still has" in cli("uninstall", "--dsn", dsn, "--purge", status=1)
            assert one(other, "SELECT count(*) FROM hyperband_schedule(9)") == 6
        finally:
            other.execute("DROP EXTENSION pg_automl")


def test_any_schema_and_a_moved_socket(dsn, db, socket):
    cli("install", "--dsn", dsn, "--socket", socket, "--schema", "Auto ML")
    db.execute('CREATE VIEW rounds AS SELECT * FROM "Auto ML".hyperband_schedule(9)')
    assert "cannot move" in cli("install", "--dsn", dsn, "--schema", "other", status=1)
    cli("install", "--dsn", dsn, "--socket", socket.with_name("moved.sock"))
    assert "moved.sock" in cli("check", "--dsn", dsn, status=1)


def test_a_database_without_an_encoding(server, dsn, socket):
    with server.connect("postgres") as admin:
        admin.execute("CREATE DATABASE plain ENCODING SQL_ASCII TEMPLATE template0")
        try:
            cli("install", "--dsn", f"{dsn} dbname=plain", "--socket", socket)
            assert "is up to date" in cli("check", "--dsn", f"{dsn} dbname=plain", status=1)
        finally:
            admin.execute("DROP DATABASE plain WITH (FORCE)")


def test_check_finds_a_damaged_library(dsn, db, socket):
    cli("install", "--dsn", dsn, "--socket", socket)
    library = extension.required(db).library
    (library / "site.json").chmod(0o666)
    assert "chmod -R go-w" in cli("check", "--dsn", dsn, status=1)
    shutil.rmtree(library)
    output = cli("check", "--dsn", f"{dsn} password=hush", status=1)
    assert "is gone" in output
    assert "hush" not in output
    cli("install", "--dsn", dsn, "--socket", socket)
    assert "service is not running" in cli("check", "--dsn", dsn, status=1)


def test_install_needs_a_superuser_and_plpython(server, dsn, db):
    db.execute("CREATE ROLE visitor LOGIN")
    assert "not a superuser" in cli("install", "--dsn", f"{dsn} user=visitor", status=1)
    [control] = server.tree.glob("**/extension/plpython3u.control")
    hidden = control.rename(control.with_suffix(".hidden"))
    try:
        assert "no PL/Python" in cli("install", "--dsn", dsn, status=1)
    finally:
        hidden.rename(control)


def test_the_systemd_unit(dsn, db, tmp_path):
    unit = tmp_path / "pg-automl.service"
    options = ["install", "--dsn", dsn, "--systemd", unit, "--socket"]
    assert "under /run" in cli(*options, tmp_path / "service.sock", status=1)
    output = cli(*options, "/run/pg_automl-test/service.sock", "--dsn", f"{dsn} password=hush")
    runner = tmp_path / f"pg-automl-runner-{db.info.dbname}.service"
    assert (str(runner) in output, "+automl_user peer" in output) == (True, True)
    assert f"dbname={db.info.dbname}" in runner.read_text()
    assert "hush" not in output + runner.read_text()
    assert "RuntimeDirectory=pg_automl-test\n" in unit.read_text()
    with pytest.raises(psycopg.OperationalError, match="systemctl start pg-automl"):
        db.execute("TABLE automl_segments")
    if shutil.which("systemd-analyze"):
        for each in (unit, runner):
            verdict = subprocess.run(["systemd-analyze", "verify", each], capture_output=True)
            assert verdict.returncode == 0
            assert each.name.encode() not in verdict.stderr
