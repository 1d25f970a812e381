"""Kill processes under background jobs of every family, and compare each with a foreground fit.

python -m tests.database.lifecycle.soak [--kills 200] [--seed 0] [--minutes M] [--families a,b]
"""

import argparse
import collections
import contextlib
import itertools
import os
import random
import signal
import time

import psycopg

from pg_automl.common.families import FAMILIES
from tests.support import madlib, searches, zoo
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import await_segments, outcome, segments, until
from tests.support.sql import TINY_MLP, call, fit, rows

BLOWS = ("segment", "service", "runner", "backend", "server")
MODULE = "torch.nn:Linear"
_TABLE = {"source": "base", "target": "label", "features": "x1, x2"}
_ARRAYS = {"source": "waves", "target": "pace", "features": "a, b"}
_WINDOWS = {"source": "waves", "target": None, "features": "a, b", "window_size": 16}
_WINDOWS |= {"window_step": 64, "fit_params_grid": {"batch_size": 64, "epochs": 1}}
_STREAM = {"source": "readings", "series_col": "sample", "time_col": "t", "target": "a"}
_ONE_SWEEP = {"automl_params": "R=3"}
SEARCHES = {
    "mlp": _TABLE | {"family": "mlp", "model_params_grid": TINY_MLP},
    "trees": _TABLE | {"family": "trees"},
    "linear": _TABLE | {"family": "linear"},
    "gaussian_process": _TABLE | {"family": "gaussian_process"},
    "intervals": _ARRAYS | {"family": "intervals"},
    "signal_net": _ARRAYS | {"family": "signal_net"} | _ONE_SWEEP,
    "cnn": {"source": "pictures", "target": "side", "family": "cnn"} | _ONE_SWEEP,
    "seq_autoencoder": _WINDOWS | {"family": "seq_autoencoder"} | _ONE_SWEEP,
    "gmvae": _WINDOWS | {"family": "gmvae"} | _ONE_SWEEP,
    "module": _TABLE | {"family": "module", "model_params_grid": {"module": MODULE}},
    "madlib_keras": _TABLE | {"model_arch_table": "library", "model_id_list": "{1}"},
    "baseline": _STREAM | {"family": "baseline", "task": "forecast", "horizon": 4},
    "anomaly": _STREAM | {"family": "linear", "task": "anomaly", "target": None, "features": "a"},
    "auto": _TABLE | {"automl_params": None},
}
_SHAPE = {"automl_params": "R=3, sweeps=3, refit=true, ensemble=2", "keep_models": 3}


class JobSoak:
    def __init__(self, sandbox, dsn, seed):
        self._sandbox, self._dsn, self._random = sandbox, dsn, random.Random(seed)
        self._expected, self._seconds = {}, {}
        self.landed = collections.Counter()
        with self._connect() as db:
            db.execute(zoo.TABLES)
            call(db, "load_model", "library", madlib.dense(8, 2, inputs=2))
            fit(db, out="m", **_TABLE, family="linear")

    def job(self, family, blows):
        """One job, struck by each of `blows` in turn. Returns those that came too late.

        Each replaces the last, which has to stay whole meanwhile.
        """
        arguments, blows = _SHAPE | SEARCHES[family], list(blows)
        await_segments(self._sandbox)  # a plan depends on their number
        with self._connect() as db:
            if family not in self._expected:
                self._seconds[family] = fit(db, out=family, **arguments).seconds
                self._expected[family] = outcome(db, family)
            earlier = outcome(db)
            fit(db, out="m", replace=True, background=True, **arguments)
        while blows and self._strike(blows[0], self._seconds[family] / len(blows)):
            self.landed[blows.pop(0)] += 1
            with self._connect() as db, db.transaction():
                db.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                assert outcome(db) in (earlier, self._expected[family])
        with self._connect() as db:
            assert searches.wait(db, seconds=600) == "finished", searches.progress(db)
            assert outcome(db) == self._expected[family]
        until(lambda: not searches.fit_folders(self._sandbox))
        return blows

    def _strike(self, blow, within):
        """False if the job had ended by then."""
        sandbox = self._sandbox
        with self._connect() as db:
            until(lambda: searches.state(db) != "queued")
            time.sleep(self._random.random() * within)
            job = searches.progress(db)
            if not (job and job.pid):
                return bool(job) and job.state == "queued" and self._strike(blow, within)
        if blow == "segment":
            victim = until(lambda: segments(sandbox, "busy") or segments(sandbox, "idle"))[0]["pid"]
        else:
            victim = job.pid if blow == "backend" else getattr(sandbox, blow).daemon.pid
        try:
            os.kill(victim, signal.SIGKILL)
        except ProcessLookupError:
            return False
        if blow == "segment":
            until(lambda: victim not in [segment["pid"] for segment in segments(sandbox)])
        elif blow == "backend":
            until(lambda: self._answers(victim))
        else:
            until(lambda: getattr(sandbox, blow).daemon.pid is None)
            sandbox.up()
        return True

    def _answers(self, dead):
        """Once the server has restarted, as it does when a backend is killed."""
        with contextlib.suppress(psycopg.OperationalError), self._connect() as db:
            return not rows(db, "SELECT FROM pg_stat_activity WHERE pid = %s", dead)
        return False

    def _connect(self):
        return psycopg.connect(self._dsn, autocommit=True)


def main():
    assert set(FAMILIES) <= set(SEARCHES), "every family is to be soaked"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=600, help="start no job after this")
    parser.add_argument("--families", default=",".join(SEARCHES))
    options = parser.parse_args()
    chance, deadline = random.Random(options.seed), time.monotonic() + 60 * options.minutes
    with temporary_sandbox(segments=2, allow_module=[MODULE]) as sandbox:
        soak, blows = JobSoak(sandbox, sandbox.dsn, options.seed), []
        for number, family in enumerate(itertools.cycle(options.families.split(",")), start=1):
            blows += chance.sample(BLOWS, len(BLOWS)) * (len(blows) < len(BLOWS))
            now = blows[: min(len(BLOWS), options.kills - soak.landed.total())]
            try:
                landed = len(now) - len(soak.job(family, now))
            except Exception:
                for part in (sandbox.service, sandbox.runner):
                    print(part.daemon.log_file.read_text()[-5_000:])
                raise
            print(f"{number}: {family} is the same after {blows[:landed]}", flush=True)
            del blows[:landed]
            if soak.landed.total() >= options.kills or time.monotonic() > deadline:
                break
    print(f"{number} jobs ended as in the foreground; kills: {dict(soak.landed)}")


if __name__ == "__main__":
    main()
