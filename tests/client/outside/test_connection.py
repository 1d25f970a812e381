"""Connections that fail, or time out."""

import contextlib
import logging
import signal
import threading

import psycopg
import pytest

from pg_automl.client.outside import database
from pg_automl.common.errors import DuplicateTable, Unavailable
from tests.support.searches import ENDLESS, outcome, until
from tests.support.sql import TINY_MLP, tables, value

SEARCH = {"target": "y", "automl_params": "R=9", "model_params_grid": TINY_MLP, "random_state": 0}
TRAINED = "SELECT count(*) FROM m_info WHERE iterations > 0"
LOCKS = """
SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
WHERE locktype = 'advisory' AND datname = current_database()
"""


@pytest.fixture
def on_notice(caplog):
    """`on_notice(text, act)` acts once, in the middle of a call, when the client says that."""
    caplog.set_level(logging.INFO, "pg_automl.client")
    log, waiting = logging.getLogger("pg_automl.client"), {}

    def hear(record):
        for text in [text for text in waiting if text in record.getMessage()]:
            waiting.pop(text)()
        return True

    log.addFilter(hear)
    yield waiting.__setitem__
    log.removeFilter(hear)
    assert not waiting


@contextlib.contextmanager
def interrupted(interrupt):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            yield
    finally:
        signal.signal(signal.SIGINT, earlier)


def test_a_fit_outlives_the_network_and_the_server(
    distant, network, managed, bare_dsn, on_notice, caplog
):
    distant.fit("base", "straight", **SEARCH)
    on_notice(" 1 of ", network.cut)
    distant.fit("base", "cut", **SEARCH)
    distant.fit("base", "cut_while_writing", **SEARCH | {"automl_params": "R=3"})
    network.cut_at = b"(model_weights, model_arch"
    distant.fit("base", "cut_while_writing", replace=True, **SEARCH)
    on_notice(" 1 of ", managed.stop)
    on_notice("connecting again", threading.Timer(1.5, managed.start).start)
    distant.fit("base", "restarted", **SEARCH)
    assert caplog.text.count("connecting again") == 3
    with psycopg.connect(bare_dsn) as db:
        for model in ("cut", "cut_while_writing", "restarted"):
            assert outcome(db, model) == outcome(db, "straight")


def test_a_durable_search_goes_on_and_is_extended_once(distant, network, bare, on_notice):
    for model in ("straight", "m"):
        distant.fit("base", model, run=False, **SEARCH)
    distant.run("straight", more_sweeps=1)
    network.cut_at = b'SET ("plan")'
    on_notice(" 2 of ", network.cut)
    distant.run("m", more_sweeps=1)
    assert network.cut_at is None and outcome(bare) == outcome(bare, "straight")
    assert not value(bare, LOCKS)


def test_ctrl_c_is_obeyed_when_the_network_is_down(distant, network, bare):
    def interrupt():
        until(lambda: value(bare, TRAINED))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    distant.fit("base", "m", run=False, **SEARCH | ENDLESS)
    network.cut_at = b"pg_advisory_unlock"
    with interrupted(interrupt):
        distant.run("m", max_seconds=60)
    assert network.cut_at is None


def test_ctrl_c_between_two_statements_leaves_no_lock(distant, bare, monkeypatch):
    execute, struck = database.Psycopg._execute, []

    def cancelled(self, sql, *values):
        if sql.startswith("RELEASE statement") and not struck and value(bare, TRAINED):
            struck.append(sql)
            with pytest.raises(psycopg.DataError):
                execute(self, "RELEASE statement; SELECT 1 / 0")
            raise KeyboardInterrupt
        return execute(self, sql, *values)

    distant.fit("base", "m", run=False, **SEARCH | ENDLESS)
    monkeypatch.setattr(database.Psycopg, "_execute", cancelled)
    with pytest.raises(KeyboardInterrupt):
        distant.run("m", max_seconds=60)
    assert value(bare, LOCKS) == 0


def test_a_name_taken_meanwhile_is_not_overwritten(distant, network, bare, on_notice):
    def take_the_name():
        others = "FROM pg_stat_activity WHERE usename = user AND pid <> pg_backend_pid()"
        bare.execute(f"SELECT pg_terminate_backend(pid, 10000) {others}")
        bare.execute("CREATE TABLE m AS SELECT 7")

    on_notice(" 1 of ", take_the_name)
    with pytest.raises(DuplicateTable):
        distant.fit("base", "m", **SEARCH)
    assert value(bare, "TABLE m") == 7 and tables(bare) == {"base", "m"}


def test_a_loss_before_training_or_for_good_is_an_error(
    distant, network, bare, on_notice, monkeypatch
):
    network.cut_at = b"TO STDOUT"
    with pytest.raises(Unavailable, match="connection to the database was lost"):
        distant.fit("base", "early", **SEARCH)
    monkeypatch.setattr(database, "_RECONNECT_SECONDS", 0)
    on_notice(" 1 of ", network.close)
    with pytest.raises(Unavailable):
        distant.fit("base", "m", **SEARCH)
    assert tables(bare) == {"base"}


def test_the_servers_timeouts(outside, bare, caplog):
    caplog.set_level(logging.INFO, "pg_automl.client")
    for name in ("statement_timeout", "idle_in_transaction_session_timeout"):
        bare.execute(f"ALTER DATABASE {bare.info.dbname} SET {name} = '4s'")
    assert outside.fit("base", "m", **SEARCH | ENDLESS, max_seconds=6).seconds > 4
    assert "connecting again" not in caplog.text
    bare.execute("CREATE VIEW slow AS SELECT b.* FROM base b, pg_sleep(4.5)")
    assert len(outside.predict("m", "slow")) == value(bare, "SELECT count(*) FROM base")


def test_ctrl_c_in_the_middle_of_a_copy_leaves_nothing(outside, bare):
    def interrupt():
        until(lambda: value(bare, "SELECT count(*) FROM pg_stat_activity WHERE query ~ '^COPY'"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    bare.execute("CREATE VIEW slow AS SELECT b.* FROM base b, pg_sleep(600)")
    with interrupted(interrupt):
        outside.fit("slow", "m", run=False, **SEARCH)
    assert tables(bare) == {"base"} and not value(bare, LOCKS)
    assert outside.fit("base", "m", **SEARCH).trials
