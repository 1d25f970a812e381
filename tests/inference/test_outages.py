"""Row-wise calls when the service hangs or is slow, or the library is gone."""

import contextlib
import socketserver
import threading
import time
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from pg_automl.admin import extension
from pg_automl.common.errors import Unavailable
from pg_automl.database import row_service
from pg_automl.protocol import wire
from pg_automl.protocol.connection import Connection
from pg_automl.protocol.request import Request
from tests.support.sandboxes import open_folder, paused
from tests.support.searches import until
from tests.support.sql import notices, refused, value

LENIENT = '{"on_unavailable": "null"}'


def answered(db, options=None):
    """How many of 200 rows get a prediction."""
    query = "SELECT count(automl_predict_value('gaps', b, options => %s::jsonb)) FROM base b"
    return value(db, query, options)


@contextlib.contextmanager
def taking(least, most):
    started = time.monotonic()
    yield
    assert least <= time.monotonic() - started < most


def test_a_hung_service_is_waited_for_once(sandbox, db, connect, pair):
    hasty = '{"on_unavailable": "null", "timeout_ms": 200}'
    new, strict = connect(), connect()
    assert answered(db) == answered(strict) == 200
    with paused(sandbox.service_pid):
        with taking(3, 9):
            assert answered(db, LENIENT) == 0
        with taking(0, 2.5), notices(db) as said:
            assert answered(db, LENIENT) == 0
        assert said == [
            "WARNING: the pg_automl service did not answer in time, so predictions are NULL"
        ]
        with taking(0.2, 2.5):
            assert answered(new, hasty) == 0
        with taking(0.2, 2.5), refused(strict, "08006", "timeout_ms"):
            answered(strict, '{"timeout_ms": 200}')
    with taking(0, 20):
        until(lambda: answered(db, LENIENT) == answered(new, LENIENT) == 200)
    assert answered(strict, '{"timeout_ms": 0}') == 200
    for wrong in ("-1", '"soon"'):
        with refused(db, "22023", "timeout_ms"):
            answered(db, f'{{"timeout_ms": {wrong}}}')


def test_a_missing_library_is_an_outage(db, connect, pair):
    library = extension.required(db).library
    db.execute("SELECT automl_predict_value('gaps', NULL)")  # it has loaded, and not connected
    new = connect()
    hidden = library.rename(library.with_name("hidden"))
    try:
        for session in (db, new):
            with notices(session) as said:
                assert answered(session, LENIENT) == answered(session, LENIENT) == 0
            assert len(said) == 2 and "predictions are NULL" in said[0]
            with refused(session, "08006", "library", "pg-automl check"):
                answered(session)
    finally:
        hidden.rename(library)
    assert answered(db) == answered(new) == 200


@dataclass
class Ponder(Request[int]):
    pass


class Slow(socketserver.StreamRequestHandler):
    """Greets at once, and takes a second and a half to ponder."""

    def handle(self):
        with contextlib.suppress(OSError):
            while self.rfile.peek(1):
                slow = wire.decode(self.rfile.read).fields["op"] == Ponder.op()
                time.sleep(1.5 * slow)
                self.wfile.writelines(wire.encode(wire.Message({"reply": 7 if slow else None})))


def test_a_busy_service_is_waited_for_unless_the_caller_says_otherwise(monkeypatch):
    monkeypatch.setattr(row_service, "_PROBE_SECONDS", 0.1)
    with open_folder() as folder:
        path = str(folder / "socket")
        with socketserver.ThreadingUnixStreamServer(path, Slow) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, daemon=True).start()
            db = SimpleNamespace(connect=lambda greet: Connection(path, greet=greet))
            service = row_service.RowService(db)
            service.begin_row(row_service.Patience(None, silence=1))
            assert service.call(Ponder()) == 7
            service.begin_row(row_service.Patience(0.2, silence=1))
            with pytest.raises(Unavailable, match="in time"):
                service.call(Ponder())
            server.shutdown()
