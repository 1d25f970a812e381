"""Disturb a seeded durable search at random points, and compare it with an undisturbed one.

python -m tests.database.durable.soak [--searches 50] [--seed 0]
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import signal
import subprocess
import time

import psycopg

from tests.support import searches
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import outcome, plan, segments, until
from tests.support.sql import create_base, value

BLOWS = ("client", "backend", "segment", "service", "server")
_LIGHT_BLOWS = ("client", "segment", "stop")
_SEARCH = {"automl_params": "R=9, sweeps=2, refit=true, ensemble=2", "keep_models": 3}
_DIAGONALS = 6


class Soak:
    def __init__(self, sandbox, dsn, seed):
        self._sandbox, self._dsn, self._random = sandbox, dsn, random.Random(seed)
        self.landed = collections.Counter()
        with self._connect() as db:
            create_base(db)
            plan(db, "undisturbed", **_SEARCH)
            started = time.monotonic()
            searches.run(db, "undisturbed")
            self._diagonal_seconds = (time.monotonic() - started) / _DIAGONALS
            self._expected = outcome(db, "undisturbed")

    def search(self, blows):
        """One search, struck by each of `blows` in turn. Returns those that came too late."""
        with self._connect() as db:
            plan(db, **_SEARCH)
        blows = list(blows)
        while blows and self._strike(blows[0], _DIAGONALS // len(blows)):
            self.landed[blows.pop(0)] += 1
        with self._connect() as db:
            searches.run(db)
            assert outcome(db) == self._expected
            assert value(db, "SELECT count(*) FROM m_checkpoint") == value(
                db, "SELECT count(*) FROM undisturbed_checkpoint"
            )
            db.execute("SELECT automl_drop('m')")
        until(lambda: not searches.fit_folders(self._sandbox))
        return blows

    def _strike(self, blow, within):
        """False if the search had finished by then."""
        installation = self._sandbox.installation
        command = [installation.bindir / "psql", "-XAt", self._dsn]
        command += ["-c", "SELECT pg_backend_pid()", "-c", "CALL automl_run('m')"]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with (
            self._connect() as db,
            subprocess.Popen(command, env=installation.environment(), **streams) as client,
        ):
            backend = int(client.stdout.readline())
            rounds = (line for line in client.stdout if "NOTICE:  round" in line)
            list(itertools.islice(rounds, self._random.randint(0, within)))
            time.sleep(self._random.random() * self._diagonal_seconds)
            if value(db, "SELECT state FROM m_summary") == "finished":
                return False
            if blow == "stop":
                db.execute("SELECT automl_stop('m')")
            elif blow == "segment":
                victim = until(
                    lambda: segments(self._sandbox, "busy") or segments(self._sandbox, "idle")
                )[0]
                _kill(victim["pid"])
                # The search outlives a segment, so this leaves something for the next blow.
                list(itertools.islice(rounds, 1))
                db.execute("SELECT automl_stop('m')")
            else:
                pids = {"client": client.pid, "backend": backend}
                pids |= {"service": self._sandbox.service_pid, "server": self._sandbox.server_pid}
                _kill(pids[blow])
            said = client.communicate(timeout=searches.PATIENCE)[0]
        assert client.returncode == 0 or blow not in ("segment", "stop"), said
        if blow in ("service", "server"):
            daemon = getattr(self._sandbox, blow).daemon
            until(lambda: daemon.pid is None)
            self._sandbox.up()
        until(self._at_rest)
        return True

    def _at_rest(self):
        with contextlib.suppress(psycopg.OperationalError), self._connect() as db:
            return searches.state(db) in (None, "planned", "stopped", "interrupted")
        return False

    def _connect(self):
        return psycopg.connect(self._dsn, autocommit=True)


def _kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def _log_on_failure(sandbox):
    try:
        yield
    except Exception:
        print(sandbox.service.daemon.log_file.read_text()[-10_000:])
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with temporary_sandbox(segments=2) as sandbox, _log_on_failure(sandbox):
        soak = Soak(sandbox, sandbox.dsn, options.seed)
        for number, blow in zip(range(1, options.searches + 1), itertools.cycle(BLOWS)):
            blows = [blow, chance.choice(_LIGHT_BLOWS)]
            chance.shuffle(blows)
            late = soak.search(blows)
            while late == blows:  # an undisturbed search does not count
                late = soak.search(blows)
            print(f"{number}: the same after {blows[: len(blows) - len(late)]}", flush=True)
    print(f"{options.searches} searches ended as the undisturbed one; blows: {dict(soak.landed)}")


if __name__ == "__main__":
    main()
