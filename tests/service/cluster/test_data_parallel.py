"""One model on two local segments. `test_hosts.py` has teams across hosts."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from tests.service.cluster.hosts import in_a_group, wait_until
from tests.support import zoo
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import segments
from tests.support.sql import TINY_MLP, fit, refused, rows, value

ONE = {"automl_method": "hyperopt", "automl_params": "num_configs=1, num_iterations=3"}
TABLE = {"source": "base", "target": "label", "features": "x1, x2"}
SIGNALS = {"signal_table": "readings", "signal_key": "sample", "signal_order": "t"}
CASES = {
    "dropout": (TABLE, TINY_MLP | {"dropout": 0.3}, {}),
    "sliding dropout": (TABLE, {"dropout": 0.3, "sliding_dropout": True, "bins": 8}, {}),
    "batch norm": (TABLE, TINY_MLP | {"norm": "batch"}, {"clip_norm": 0.1, "ema_decay": 0.5}),
    "a line search": (TABLE, TINY_MLP, {"optimizer_params_list": [{"optimizer": "LBFGS"}]}),
    "missing targets": (
        {"source": "mixed", "target": "x, y", "features": "n, mood", "weight_col": "exact"},
        TINY_MLP, {},
    ),
    "augmented images": (
        {"source": "pictures", "target": "side"}, {"shift": 0.2, "dropout": 0.2}, {}
    ),
    "cropped signals": (
        {"source": "samples", "target": "pace", **SIGNALS},
        {"preset": "pooled", "crop": 0.3, "mix": 0.2, "dropout": 0.2, "conv_norm": True}, {},
    ),
}  # fmt: skip


@pytest.fixture(scope="module")
def own():
    with temporary_sandbox(segments=2) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def db(own):
    with psycopg.connect(own.dsn, autocommit=True) as db:
        db.execute(zoo.TABLES)
        yield db


def losses(db, segments, data, model, compiled, epochs=1, out="m"):
    """Of batches that do not divide evenly, the last of which is too small to divide."""
    sgd = {"optimizer_params_list": [{"optimizer": "SGD", "lr": 0.02, "momentum": 0.5}]}
    keys = {"data_parallel": segments, "batch_size": 13 if data is not TABLE else 53}
    grids = {"model_params_grid": model, "compile_params_grid": sgd | compiled}
    grids["fit_params_grid"] = keys | {"epochs": epochs}
    assert fit(db, out=out, replace=True, **data, **grids, **ONE).failed == 0
    return value(db, f"SELECT training_loss || validation_loss FROM {out}_info")


def in_groups(sandbox):
    return [in_a_group(segment["pid"]) for segment in segments(sandbox)]


@pytest.mark.parametrize("case", CASES)
def test_two_segments_match_one(db, case):
    alone, shared = (losses(db, count, *CASES[case]) for count in (1, 2))
    assert shared == pytest.approx(alone, rel=0.05 if case == "a line search" else 1e-4)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_lost_segment_resumes_from_the_checkpoint(own, db, victim):
    wait_until(lambda: [segment["state"] for segment in segments(own)] == ["idle"] * 2)
    expected = losses(db, 1, *CASES["dropout"], epochs=150)
    with ThreadPoolExecutor() as pool, psycopg.connect(own.dsn, autocommit=True) as other:
        running = pool.submit(losses, other, 2, *CASES["dropout"], epochs=150)
        wait_until(lambda: all(in_groups(own)))
        os.kill(segments(own)[victim]["pid"], signal.SIGKILL)
        assert running.result() == pytest.approx(expected, rel=1e-3)


def test_a_cancel_leaves_no_process_waiting_and_none_listens_beyond_loopback(own, db):
    wait_until(lambda: [segment["state"] for segment in segments(own)] == ["idle"] * 2)
    before = [segment["pid"] for segment in segments(own)]
    with ThreadPoolExecutor() as pool, psycopg.connect(own.dsn, autocommit=True) as other:
        running = pool.submit(losses, other, 2, *CASES["dropout"], epochs=30_000, out="endless")
        wait_until(lambda: all(in_groups(own)))
        sockets = [each for pid in before for each in psutil.Process(pid).net_connections()]
        other.cancel()
        with pytest.raises(psycopg.errors.QueryCanceled):
            running.result()
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    wait_until(lambda: not any(in_groups(own)), seconds=15)
    assert [segment["pid"] for segment in segments(own)] == before


def test_several_teams_and_a_plain_fit_share_the_segments(own, db):
    grid = {"model_params_grid": TINY_MLP | {"width": [3, 4, 5]}}
    with ThreadPoolExecutor() as pool, psycopg.connect(own.dsn, autocommit=True) as other:
        plain = pool.submit(fit, other, out="plain", **TABLE, **grid)
        teams = fit(db, out="teams", **TABLE, **grid, fit_params_grid={"data_parallel": 2})
        assert (teams.failed, plain.result().failed) == (0, 0)
    assert len(rows(db, "SELECT DISTINCT params->>'width' FROM teams_info")) > 1


def test_mistakes_are_named(db):
    with refused(db, "22023", "data_parallel is 3, and this fit has 2 segments"):
        fit(db, out="bad", **TABLE, fit_params_grid={"data_parallel": 3})
    with refused(db, "22023", "cannot split an embedding"):
        given = {"task": "embedding", "target": None, "features": "", **SIGNALS}
        fit(db, "samples", "bad", **given, fit_params_grid={"data_parallel": 2})
