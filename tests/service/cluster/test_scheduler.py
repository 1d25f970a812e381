"""The service on a Dask cluster that someone else runs."""

import psycopg
from distributed import LocalCluster

from tests.service.cluster.hosts import wait_until
from tests.support.sandboxes import temporary_sandbox
from tests.support.sql import create_base, evaluate, fit, rows


def test_a_fit_runs_on_an_existing_cluster(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(name="theirs", n_workers=1, threads_per_worker=1, **options) as cluster:
        with (
            temporary_sandbox(scheduler=cluster.scheduler_address) as sandbox,
            psycopg.connect(sandbox.dsn, autocommit=True) as db,
        ):
            wait_until(lambda: rows(db, "SELECT state FROM automl_segments") == [("idle",)])
            create_base(db)
            fit(db, automl_params="R=9")
            assert evaluate(db)["accuracy"] > 0.9
        with cluster.get_client() as client:  # it is theirs, and still at their service
            assert client.submit(abs, -1).result() == 1
