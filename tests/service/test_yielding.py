"""Large signal fits on one small segment. Work is measured in the segment's CPU time."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import segments, until
from tests.support.sql import create_base, evaluate, fit, rows, value

BANK = {
    "family": "signal_net",
    "model_params_grid": {"preset": "bank", "bank_kernel_size": 9},
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=1",
}


@pytest.fixture(scope="module")
def small():
    with temporary_sandbox(segments=1, memory_limit="1GB") as sandbox:
        with psycopg.connect(sandbox.dsn, autocommit=True) as db:
            create_base(db)
            create_tones(db, "long_tones", 2000, 1000)
            fit(db, out="warm", family="mlp")
        yield sandbox


@pytest.fixture
def db(small):
    with psycopg.connect(small.dsn, autocommit=True) as connection:
        yield connection


def create_tones(db, name, count, length):
    db.execute(
        f"CREATE TABLE {name} AS SELECT id % 2 = 0 AS y, ARRAY(SELECT ARRAY[sin(id + t * (0.3 +"
        f" 0.4 * (id % 2))), random()]::real[] FROM generate_series(1, {length}) t) AS signal"
        f" FROM generate_series(1, {count}) id"
    )


def segment_seconds(sandbox):
    return sum(psutil.Process(segments(sandbox)[0]["pid"]).cpu_times()[:2])


def test_a_budget_is_kept_and_gives_a_model(small, db):
    before = segment_seconds(small)
    fit(db, "long_tones", "budgeted", family="signal_net", automl_params=None, max_seconds=2)
    assert segment_seconds(small) - before < 8
    assert value(db, "SELECT count(*) FROM budgeted WHERE is_best") == 1


def test_a_small_fit_passes_a_bank_and_a_cancel_stops_it(small, db):
    with psycopg.connect(small.dsn, autocommit=True) as other, ThreadPoolExecutor() as pool:
        before, big = segment_seconds(small), pool.submit(fit, other, "long_tones", "big", **BANK)
        until(lambda: big.done() or segment_seconds(small) > before + 1)
        before = segment_seconds(small)
        fit(db, out="beside", family="mlp")
        assert segment_seconds(small) - before < 4 and not big.done()
        other.cancel()
        with contextlib.suppress(psycopg.errors.QueryCanceled):
            big.result()
    before = segment_seconds(small)
    until(lambda: segments(small, "idle"))
    assert segment_seconds(small) - before < 2


def test_a_bank_on_many_rows_fits_in_a_gigabyte(small, db):
    create_tones(db, "many_tones", 8000, 100)
    db.execute("CREATE VIEW some_tones AS SELECT * FROM many_tones LIMIT 50")
    pid = segments(small)[0]["pid"]
    fit(db, "many_tones", "many", **BANK)
    assert segments(small)[0]["pid"] == pid
    assert evaluate(db, "many", "some_tones")["accuracy"] == 1


def test_the_history_of_a_fit_ended_by_max_seconds_ends_at_its_score(db):
    endless = {"automl_params": "R=3", "fit_params_grid": {"epochs": 5000}}
    fit(db, out="timed", family="mlp", max_seconds=1, **endless)
    (best,) = rows(db, "SELECT score, validation_loss, metrics FROM timed_info WHERE is_best")
    assert best.metrics["history"][-1]["validation"]["loss"] == pytest.approx(best.score)
    assert best.validation_loss[-1] == pytest.approx(best.score)
