"""The runner: an ordinary client that finds queued jobs, and runs each as its owner.

On its own connection it reads only PostgreSQL's catalogs. For a job it logs in as the owner, and
never uses SET ROLE, which the owner's triggers could undo. It keeps no state of its own.
"""

from __future__ import annotations

import collections
import contextlib
import logging
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import namedtuple_row

from pg_automl.common import jobs
from pg_automl.common.errors import Unavailable

log = logging.getLogger(__name__)

JOBS_PER_OWNER = 4
"""Each running job takes a connection, so one role cannot use them all."""
_POLL_SECONDS = 0.5
"""A job starts soon after its commit, and an idle runner costs two small queries a second."""
_LONGEST_PAUSE_SECONDS = 8.0
"""The pause between attempts at a job doubles up to this."""
_REVISIT_SECONDS = 60.0
"""A database that shows no sign of a new job is looked at this often all the same."""
_JOBS = f"""
SELECT job.*, n.nspname AS extension_schema,
       obstacle IS NULL AND NOT pg_is_in_recovery() AS runnable
FROM ({jobs.JOBS}) job, pg_extension e JOIN pg_namespace n ON n.oid = e.extnamespace
WHERE e.extname = 'pg_automl'
ORDER BY job.oid
"""
_DATABASES = f"""
SELECT d.datname, pg_stat_get_db_tuples_inserted(d.oid) AS inserted, d.oid IN (
    SELECT database FROM pg_locks
    WHERE locktype = 'advisory' AND classid = {jobs.BELL_CLASS} AND objsubid = 2) AS ringing
FROM pg_database d
WHERE datallowconn AND NOT datistemplate AND has_database_privilege(d.oid, 'CONNECT')
"""
"""A session that queued a job still holds the bell, or has reported its inserts on leaving."""


@dataclass
class _Attempts:
    """At one job, by this runner."""

    database: str
    job: Any
    """Its row of `_JOBS`."""
    thread: threading.Thread | None = None
    connection: psycopg.Connection | None = None
    pause: float = 0.5
    not_before: float = 0.0
    refused: bool = False
    said: str = ""

    @property
    def active(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    def report(self, text: str) -> None:
        """An outage would otherwise fill the log."""
        if text != self.said:
            job = self.job
            log.info("%r in %r, of %r: %s", job.relname, self.database, job.owner, text)
        self.said = text


@dataclass
class _Watch:
    """What lasts as long as the runner's own connection."""

    db: psycopg.Connection
    visits: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By database, its count of inserted rows when it last had no job, and that time."""
    refused: set[int] = field(default_factory=set)


class Runner:
    def __init__(
        self, dsn: str, all_databases: bool = False, jobs_per_owner: int = JOBS_PER_OWNER
    ) -> None:
        self._own: dict[str, Any] = conninfo_to_dict(dsn)
        # libpq would offer it for every role, in place of that role's line in the password file.
        password = os.environ.pop("PGPASSWORD", None)
        if password:
            self._own.setdefault("password", password)
        self._all = all_databases
        self._jobs_per_owner = jobs_per_owner
        self._attempts: dict[tuple[str, int], _Attempts] = {}
        self._user = ""
        self._stopping = False

    def stop(self) -> None:
        """Jobs are cancelled, and wait for the next runner. A signal handler may call this."""
        self._stopping = True

    def run(self) -> None:
        """Run jobs until stopped. It outlasts a server that is down, or not yet up."""
        said = ""
        while not self._stopping:
            try:
                with self._watcher() as db:
                    log.info("Waiting for jobs")
                    watch = _Watch(db)
                    said = ""
                    self._user = db.info.user
                    while not self._stopping:
                        self._look(watch)
                        time.sleep(_POLL_SECONDS)
            except psycopg.Error as error:
                if str(error) != said:
                    said = str(error)
                    log.warning("Cannot look for jobs; trying again: %s", said)
                time.sleep(_POLL_SECONDS)
        self._cancel_all()

    def _connect(self, application_name: str, **overrides: Any) -> psycopg.Connection:
        given = {"connect_timeout": 10, **self._own, **overrides}
        if given.get("user") != self._own.get("user") and given["user"] != self._user:
            given.pop("password", None)
        given |= {"application_name": application_name, "client_encoding": "UTF8"}
        return psycopg.connect(autocommit=True, **given)

    @contextlib.contextmanager
    def _watcher(self, **overrides: Any) -> Iterator[psycopg.Connection]:
        with self._connect(jobs.RUNNER_OF_ALL if self._all else jobs.RUNNER, **overrides) as db:
            db.execute("SET search_path = pg_catalog, pg_temp; SET jit = off")
            yield db

    def _look(self, watch: _Watch) -> None:
        found = {(name, job.oid): job for name, job in self._due(watch)}
        known = self._attempts = {k: a for k, a in self._attempts.items() if k in found or a.active}
        for key, job in found.items():
            known.setdefault(key, _Attempts(key[0], job)).job = job
        busy = collections.Counter(a.job.owner for a in known.values() if a.active or a.job.pid)
        for attempts in (known[key] for key in found):
            waiting = not (attempts.active or attempts.job.pid)
            room = busy[attempts.job.owner] < self._jobs_per_owner
            if waiting and room and time.monotonic() >= attempts.not_before:
                busy[attempts.job.owner] += 1
                attempts.thread = threading.Thread(target=self._attempt, args=[attempts])
                attempts.thread.start()
        refused = {attempts.job.owner_oid for attempts in known.values() if attempts.refused}
        lock = f"{jobs.REFUSED_CLASS}, %s::oid::int4"
        for owner in refused - watch.refused:
            watch.db.execute(f"SELECT pg_try_advisory_lock_shared({lock})", [owner])
        for owner in watch.refused - refused:
            watch.db.execute(f"SELECT pg_advisory_unlock_shared({lock})", [owner])
        watch.refused = refused

    def _due(self, watch: _Watch) -> Iterator[tuple[str, Any]]:
        """Databases get short visits, since a connection would keep one from being dropped."""
        if not self._all:
            name = watch.db.info.dbname
            yield from ((name, job) for job in _rows(watch.db, _JOBS) if job.runnable)
            return
        visits = watch.visits
        watch.visits = {}
        for name, inserted, ringing in watch.db.execute(_DATABASES).fetchall():
            before, when = visits.get(name, (-1, 0.0))
            if before == inserted and not ringing and time.monotonic() < when + _REVISIT_SECONDS:
                watch.visits[name] = before, when
                continue
            with contextlib.suppress(psycopg.Error), self._watcher(dbname=name) as db:
                marked = _rows(db, _JOBS)
                yield from ((name, job) for job in marked if job.runnable)
                if not marked:
                    watch.visits[name] = inserted, time.monotonic()

    def _attempt(self, attempts: _Attempts) -> None:
        job = attempts.job
        began = time.monotonic()
        try:
            db = self._connect(jobs.JOB, user=job.owner, dbname=attempts.database)
        except psycopg.OperationalError as error:
            attempts.refused = True
            attempts.report(f"cannot log in: {error}")
        else:
            attempts.refused = False
            attempts.connection = db
            with contextlib.closing(db):
                self._call(db, attempts)
        short = time.monotonic() < began + _LONGEST_PAUSE_SECONDS
        attempts.pause = min(2 * attempts.pause, _LONGEST_PAUSE_SECONDS) if short else 1.0
        attempts.not_before = time.monotonic() + attempts.pause

    def _call(self, db: psycopg.Connection, attempts: _Attempts) -> None:
        job = attempts.job
        schema = sql.Identifier(attempts.job.extension_schema)
        model = sql.Identifier(job.nspname, job.relname).as_string(db)
        if not attempts.said:
            attempts.report("started")
        try:
            db.execute(sql.SQL("CALL {}._automl_run_job({}::text)").format(schema, model))
            attempts.report("ended")
        except psycopg.Error as error:
            message = error.diag.message_primary or str(error)
            if self._stopping:
                return
            attempts.report(f"interrupted: {message!r}")
            report = sql.SQL("SELECT {}._automl_job_failed({}::text, {}::text, {}::text)")
            code = error.sqlstate or Unavailable.sqlstate
            with contextlib.suppress(psycopg.Error):  # the connection may be what failed
                db.execute(report.format(schema, model, code, message))

    def _cancel_all(self) -> None:
        for attempts in self._attempts.values():
            while attempts.thread and attempts.active:
                if attempts.connection:
                    with contextlib.suppress(psycopg.Error):
                        attempts.connection.cancel_safe()
                attempts.thread.join(1)


def _rows(db: psycopg.Connection, query: str) -> list[Any]:
    return db.cursor(row_factory=namedtuple_row).execute(query).fetchall()
