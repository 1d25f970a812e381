"""Record this release's tables in stored/VERSION.sql, for every later release to open.

python -m tests.durable.make_stored
"""

import os
import re
import subprocess
from pathlib import Path

import psycopg

from pg_automl import __version__
from pg_automl.admin.sandbox import Sandbox
from tests.support.sandboxes import temporary_sandbox
from tests.support.searches import interrupt_after, plan, search

FOLDER = Path(__file__).parent / "stored"
_DATA = """
CREATE SCHEMA stored;
SET search_path = stored, public;
CREATE TABLE samples AS
SELECT id, round(sin(id)::numeric, 2)::float8 AS x, chr(97 + id % 3) AS batch,
       CASE WHEN sin(id) > 0 THEN 'high' ELSE 'low' END AS y
FROM generate_series(1, 24) id;
CREATE TABLE readings AS
SELECT id AS sample, t, round((x + sin(t))::numeric, 2)::real AS level
FROM samples, generate_series(1, 8) t;
"""
_FAMILIES = {
    "mlp": {"model_params_grid": {"depth": 1, "width": 4, "activation": "relu"}},
    "signal_net": {
        "signal_table": "readings",
        "signal_key": "sample",
        "signal_order": "t",
        "model_params_grid": {
            "preset": "pooled",
            "conv_width": 2,
            "conv_depth": 1,
            "conv_kernel_size": 3,
            "ff_depth": 0,
            "ff_width": 4,
            "param_ff_width": 2,
            "param_ff_depth": 0,
        },
    },
}


def record(sandbox):
    with sandbox.server.connect("postgres") as admin:
        admin.execute("DROP DATABASE IF EXISTS stored")
        admin.execute("CREATE DATABASE stored")
    with psycopg.connect(sandbox.dsn_of("stored"), autocommit=True) as db:
        db.execute("CREATE EXTENSION pg_automl CASCADE")
        db.execute(_DATA)
        for family, own in _FAMILIES.items():
            arguments = {"source": "samples", "automl_params": "R=4, eta=2", "keep_models": 1} | own
            search(db, family, **arguments)
            db.execute(f"SELECT automl_predict('{family}', 'samples', '{family}_predicted')")
            plan(db, f"{family}_half", **arguments)
            interrupt_after(db, f"{family}_half", diagonal=1)
    installation = sandbox.installation
    command = [installation.bindir / "pg_dump", "--schema=stored", "--no-owner"]
    command += ["--rows-per-insert=1000", sandbox.dsn_of("stored")]
    dump = subprocess.check_output(command, env=installation.environment(), text=True)
    # What is left is plain SQL that any supported server takes.
    dump = re.sub(
        r"^(--|\\|SET |SELECT pg_catalog\.set_config|$).*\n", "", dump, flags=re.MULTILINE
    )
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{__version__}.sql").write_text(f"-- Made by tests/durable/make_stored.py.\n{dump}")


if __name__ == "__main__":
    if home := os.environ.get("PG_AUTOML_TEST_HOME"):
        record(Sandbox(home).up(segments=2))
    else:
        with temporary_sandbox(segments=2) as private:
            record(private)
