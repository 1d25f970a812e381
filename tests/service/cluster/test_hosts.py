"""Segments on other hosts, which share no folder with the service. The tests run in order."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest

from pg_automl.protocol.connection import Connection
from pg_automl.protocol.control import GetStatus, IssueBundle
from pg_automl.service.cluster.tls import Authority
from tests.service.cluster.hosts import Network, in_a_group, wait_until
from tests.support.sandboxes import temporary_sandbox
from tests.support.sql import TINY_MLP, call, create_base, evaluate, fit, rows, value

SHARD_BYTES = 10_000_000  # the table has four
SEARCH = {"model_params_grid": TINY_MLP, "fit_params_grid": {"batch_size": 256}}


@pytest.fixture(scope="module")
def site():
    """A service with one segment of its own, and a search made before any other joined."""
    with contextlib.ExitStack() as stack:
        network = Network(stack)
        address = f"{network.address}:8786"
        sandbox = stack.enter_context(
            temporary_sandbox(segments=1, listen=address, data_parallel_across_hosts=True)
        )
        db = stack.enter_context(psycopg.connect(sandbox.dsn, autocommit=True))
        create_base(db, 12_000)
        db.execute(
            "CREATE TABLE wide AS SELECT id, array_fill(x1::real, '{799}') || x2::real AS x, y"
            " FROM base"
        )
        fit(db, "wide", "replicated", **SEARCH)
        service = stack.enter_context(Connection(str(sandbox.socket)))
        folder = str(sandbox.socket.parents[2])

        def join(bundle=None):
            arguments = ["worker", address, "--bundle", f"{folder}/given", "--segments", "1"]
            arguments += ["--scratch", f"{folder}/scratch"]
            bundle = bundle or service.call(IssueBundle()).pem
            return network.run(arguments, bundle, folder, PG_AUTOML_CACHE_SIZE="15MB")

        def remote():
            found = map(vars, service.call(GetStatus()).segments)
            return [s for s in found if s["segment"] != "0" and s["state"] in ("idle", "busy")]

        def files(segment):
            return list(Path(f"/proc/{segment['pid']}/root{folder}").glob("scratch/**/fit-*/*"))

        yield SimpleNamespace(db=db, dsn=sandbox.dsn, join=join, remote=remote, files=files)


def losses(db, model):
    query = f"SELECT training_loss || validation_loss AS losses FROM {model}_info ORDER BY mst_key"
    return [loss for trial in rows(db, query) for loss in trial.losses]


def test_segments_join_during_a_search(site):
    with ThreadPoolExecutor() as pool, psycopg.connect(site.dsn, autocommit=True) as other:
        grid = TINY_MLP | {"width": [4, 5, 6, 7]}
        endless = {"automl_params": "R=9, sweeps=0", "model_params_grid": grid}
        running = pool.submit(fit, other, "base", "endless", **endless)
        try:
            wait_until(lambda: rows(site.db, "TABLE automl_progress"))
            hosts = {site.join().host, site.join().host}
            wait_until(lambda: sum(segment["received"] > 0 for segment in site.remote()) == 2)
        finally:
            call(site.db, "automl_stop", "endless")
        assert running.result().failed == 0
    assert hosts < {row.host for row in rows(site.db, "TABLE automl_segments")}
    assert evaluate(site.db, "endless")["accuracy"] > 0.8


def test_models_hop_and_shards_cross_the_network_once(site):
    wait_until(lambda: not any(map(site.files, site.remote())))
    before = sum(segment["received"] for segment in site.remote())
    fit(site.db, "wide", "hopping", **SEARCH)
    sent = sum(segment["received"] for segment in site.remote()) - before
    assert 2.8 * SHARD_BYTES < sent < 3 * SHARD_BYTES  # the fourth stays with the local segment
    assert rows(site.db, "SELECT placement, segments FROM hopping_summary") == [("hopping", 3)]
    assert value(site.db, "SELECT placement FROM replicated_summary") == "replicated"
    assert losses(site.db, "hopping") == pytest.approx(losses(site.db, "replicated"), rel=1e-3)
    assert call(site.db, "automl_predict", "hopping", "wide", "p") == [(12_000,)]
    wait_until(lambda: not any(map(site.files, site.remote())))


def test_a_lost_segments_shards_are_sent_again(site):
    with ThreadPoolExecutor() as pool, psycopg.connect(site.dsn, autocommit=True) as other:
        victim = site.remote()[0]
        running = pool.submit(fit, other, "wide", "disturbed", **SEARCH)
        wait_until(lambda: len(site.files(victim)) > 2)
        os.kill(victim["pid"], signal.SIGKILL)
        assert running.result().failed == 0
    assert losses(site.db, "disturbed") == pytest.approx(losses(site.db, "hopping"), rel=1e-6)
    wait_until(lambda: len({s["pid"] for s in site.remote()} - {victim["pid"]}) == 2)


def test_one_model_on_three_hosts_survives_the_loss_of_one(site):
    def given(segments):
        """At a rate so low that rounding does not grow."""
        slow = {"optimizer_params_list": [{"optimizer": "SGD", "lr": [2e-4, 1e-3, "log"]}]}
        keys = {"batch_size": 256, "data_parallel": segments}
        return SEARCH | {"fit_params_grid": keys, "compile_params_grid": slow}

    shared = given(3)
    wait_until(lambda: len(site.remote()) == 2)
    fit(site.db, "wide", "alone", **given(1))
    fit(site.db, "wide", "shared", **shared)
    assert losses(site.db, "shared") == pytest.approx(losses(site.db, "alone"), rel=1e-4)
    with ThreadPoolExecutor() as pool, psycopg.connect(site.dsn, autocommit=True) as other:
        victim = site.remote()[0]
        running = pool.submit(fit, other, "wide", "short", **shared)
        wait_until(lambda: in_a_group(victim["pid"]))
        os.kill(victim["pid"], signal.SIGKILL)
        assert running.result().failed == 0
    assert losses(site.db, "short") == pytest.approx(losses(site.db, "alone"), rel=1e-4)


def test_another_services_bundle_is_refused(site, tmp_path, capfd):
    assert site.join(Authority(tmp_path).issue().encode()).wait(120) == 1
    assert "one that it issued" in capfd.readouterr().err
