"""A backend's lasting connection to the service, for calls that must not wait for ever."""

from __future__ import annotations

import time
from dataclasses import dataclass

from pg_automl.common.errors import Unavailable
from pg_automl.database.interface import Database
from pg_automl.protocol.connection import Connection, NoAnswer, TimeLeft, within
from pg_automl.protocol.request import Reply, Request

_PROBE_SECONDS = 0.5
"""An answer usually takes milliseconds. After this long, we ask whether the service is alive."""
_BUSY_SECONDS = 60.0
"""By default, the time to load a model or read a long signal."""
_RETRY_SECONDS = 30.0
"""After a timeout, calls fail at once for this long, so that a scan does not wait at each row."""


@dataclass(frozen=True)
class Patience:
    """How long one row may wait, in seconds."""

    timeout: float | None
    silence: float
    """Without a `timeout`, a service that gives no sign of life for this long has hung."""


@dataclass(frozen=True)
class _Unanswered:
    """A call that timed out. Its connection stays open, to show when the service has woken."""

    connection: Connection
    began: float
    ended: float


class RowService:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._connection: Connection | None = None
        self._unanswered: _Unanswered | None = None
        self._began = self._seen_alive = self._silence = 0.0
        self._time_left: TimeLeft = within(0)

    def begin_row(self, patience: Patience) -> None:
        """Start the clock for one row's requests. Raises at once if the service is still hung."""
        now = self._began = self._seen_alive = time.monotonic()
        timeout = patience.timeout
        self._silence = patience.silence
        last = self._unanswered
        if last:
            hung = now - last.began >= (timeout or self._silence)
            if hung and now < last.ended + _RETRY_SECONDS and not last.connection.has_news():
                raise _no_answer()
            self._unanswered = None
            last.connection.close()
        self._time_left = self._while_alive if timeout is None else within(timeout)

    def call(self, request: Request[Reply]) -> Reply:
        kept = self._connection
        self._connection = None
        connection = kept or self._db.connect(greet=False)
        try:
            connection.time_left = self._time_left
            if not kept:
                connection.greet()
            reply = connection.call(request)
        except NoAnswer:
            connection.stop_sending()  # or the service would wait for the rest of a request
            self._unanswered = _Unanswered(connection, self._began, time.monotonic())
            raise _no_answer() from None
        except BaseException as error:
            connection.close()  # after a cancel, its reply would be taken for the next row's
            if kept and isinstance(error, Unavailable):
                return self.call(request)
            raise
        self._connection = connection
        return reply

    def _while_alive(self) -> float:
        """A busy service greets a second connection, and a hung one does not."""
        if time.monotonic() > self._seen_alive + _PROBE_SECONDS:
            with self._db.connect(greet=False) as probe:
                probe.time_left = within(self._silence - _PROBE_SECONDS)
                probe.greet()
            self._seen_alive = time.monotonic()
        return self._began + _BUSY_SECONDS - time.monotonic()


def _no_answer() -> Unavailable:
    return Unavailable(
        "the pg_automl service did not answer in time",
        "Restart it if it has hung. If it is only slow, raise the option timeout_ms.",
    )
