"""A backend, a service and a segment of different releases refuse each other by name."""

import pytest
from distributed import Client

from pg_automl import __version__
from pg_automl.common.errors import Unavailable
from pg_automl.service.cluster import proxy, segment
from pg_automl.service.cluster.dispatcher import Dispatcher
from tests.support.searches import plan, run, search, until
from tests.support.sql import refused


def pretend(db, module, name, value):
    """Make this connection's backend one of another release."""
    db.execute("SELECT _automl_load()")
    body = f"from pg_automl.protocol import {module}; {module}.{name} = {value!r}"
    db.execute(f"DO LANGUAGE plpython3u $${body}$$")


def test_a_backend_of_another_release(db):
    pretend(db, "connection", "__version__", "0.0.1")
    with refused(db, "55000", "version mismatch", "0.0.1", __version__, "pg-automl upgrade"):
        search(db)


def test_a_backend_of_another_protocol(db):
    pretend(db, "wire", "PROTOCOL_VERSION", 99)
    with refused(db, "08P01", "version mismatch", "99", "pg-automl upgrade"):
        search(db)


def test_a_search_of_a_later_release(db):
    plan(db)
    db.execute("""UPDATE m_summary SET plan = plan || '{"format_version": 99}'""")
    with refused(db, "0A000", "format 99", "Upgrade"):
        run(db)


def test_a_segment_of_another_release_gets_no_work(monkeypatch, tmp_path):
    monkeypatch.setattr(proxy, "__version__", "9.9")
    monkeypatch.setattr(segment, "warm_up", lambda threads: None)  # it would change this process
    options = {"n_workers": 1, "processes": False, "host": "127.0.0.1", "protocol": "tcp://"}
    with Client(dashboard_address="127.0.0.1:0", set_as_default=False, **options) as client:
        dispatcher = Dispatcher(client, tmp_path, task_timeout=60)
        until(dispatcher.proxies)
        with pytest.raises(
            Unavailable, match=f"it has pg_automl {__version__}, and the service 9.9"
        ):
            dispatcher.segments_for(None, lambda: None)
