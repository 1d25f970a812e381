"""Durable searches, and watching one from another connection."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from pg_automl.admin import service
from tests.support.sql import TINY_MLP, fit, refused, rows

PATIENCE = 120
"""Seconds before a wait fails. It only has to outlast a busy machine."""
ENDLESS = {"automl_params": "R=3, sweeps=0"}
"""Rounds of a few milliseconds, until stopped."""
LONG_ROUND = {"fit_params_grid": {"batch_size": 8, "epochs": 20_000}}
"""No iteration ends within a test."""


def search(db, out="m", **arguments):
    """A search of `base` whose trials all stack, so that it takes little time."""
    defaults = {
        "model_params_grid": TINY_MLP,
        "compile_params_grid": {"optimizer_params_list": [{"lr": [1e-3, 1e-1, "log"]}]},
        "fit_params_grid": {"batch_size": 64, "epochs": 1},
    }
    return fit(db, out=out, **defaults | arguments)


def plan(db, out="m", **arguments):
    search(db, out, run=False, **arguments)


def run(db, model="m", more_sweeps=0, max_seconds=None):
    db.execute("CALL automl_run(%s, %s::int, %s::float8)", [model, more_sweeps, max_seconds])


def interrupt_after(db, model, diagonal):
    """Run a search of more diagonals, and fail the commit that follows this one's."""
    db.execute(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN RAISE no_data_found; END';"
        f"CREATE TRIGGER fail BEFORE UPDATE ON {model}_summary FOR EACH ROW WHEN"
        f" ((NEW.bookkeeping #> '{{progress,diagonal}}')::int > {diagonal + 1})"
        " EXECUTE FUNCTION fail()"
    )
    with refused(db, "P0002"):
        run(db, model)
    db.execute("DROP FUNCTION fail CASCADE")


def outcome(db, model="m"):
    """All that a search decided and learnt, but for its timings."""
    trials = (
        "SELECT mst_key, params, status, error, s, i, sweep, kind, parents, iterations, score,"
        f" is_best, metrics FROM {model}_info ORDER BY 1"
    )
    return {
        "summary": rows(db, f"SELECT state, best_mst_key FROM {model}_summary"),
        "trials": rows(db, trials),
        "weights": rows(db, f"SELECT mst_key, is_best, md5(model_weights) FROM {model} ORDER BY 1"),
    }


def progress(db, model="m"):
    """The search's row of `automl_progress`, or None."""
    return next(iter(rows(db, "SELECT * FROM automl_progress WHERE model_table = %s", model)), None)


def state(db, model="m"):
    return getattr(progress(db, model), "state", None)


def until(condition, seconds=PATIENCE):
    """Wait for `condition()` to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def meanwhile(db, function, *positional, **named):
    """Gives the future of `function(db, ...)`, which is cancelled if it outlives the block."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, db, *positional, **named)
        try:
            yield future
        finally:
            while not future.done():
                db.cancel_safe()
                with contextlib.suppress(TimeoutError):
                    future.exception(1)


def segments(sandbox, *states):
    found = map(vars, service.status(sandbox.socket).segments)
    return [segment for segment in found if not states or segment["state"] in states]


def await_segments(sandbox, count=2):
    until(lambda: len(segments(sandbox, "idle", "busy")) == count)


def fit_folders(sandbox):
    return set(sandbox.home.glob("scratch/run-*/fit-*"))


def queue(db, out="m", **arguments):
    search(db, out, background=True, **arguments)


def wait(db, model="m", seconds=PATIENCE):
    return rows(db, "SELECT automl_wait(%s, make_interval(secs => %s))", model, seconds)[0][0]
