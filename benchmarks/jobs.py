"""Time how soon a background job starts after its commit, and how two owners share the segments.

    python benchmarks/jobs.py [--jobs 20] [--seconds 20]

It starts a sandbox of its own. The target is a start within 2 s.
"""

from __future__ import annotations

import argparse
import random
import statistics
import time

import psycopg

from sandboxes import temporary_sandbox

SETUP = """
CREATE TABLE t AS SELECT id, sin(id) AS a, cos(3 * id) AS b, sin(id) > 0 AS label
FROM generate_series(1, 2000) id;
CREATE ROLE many LOGIN IN ROLE automl_user;
CREATE ROLE one LOGIN IN ROLE automl_user;
GRANT SELECT ON t TO PUBLIC;
GRANT CREATE ON SCHEMA public TO PUBLIC
"""
SHORT = """
SELECT automl_fit('t', 'm', target => 'label', family => 'linear', background => true,
    automl_params => 'R=3, skip_last=1')
"""
LONG = """
SELECT automl_fit('t', %s, target => 'label', family => 'mlp', background => true,
    automl_params => 'R=729, eta=9, skip_last=3, sweeps=0', random_state => 0,
    model_params_grid => '{"depth": 1, "width": [16, 24, 32, 40], "dropout": 0, "norm": "none"}',
    fit_params_grid => '{"batch_size": 64, "epochs": 1}')
"""


def seconds_to_start(dsn: str, db: psycopg.Connection, leave: bool) -> float:
    """Until others see it running. With `leave`, the client disconnects at once."""
    with psycopg.connect(dsn) as client:
        client.execute(SHORT)
        time.sleep(random.random())  # out of step with the runner's looks
        client.commit()
        committed = time.monotonic()
        if leave:
            client.close()
        while db.execute("SELECT state FROM m_summary").fetchone() == ("queued",):
            time.sleep(0.01)
        seconds = time.monotonic() - committed
    db.execute("SELECT automl_wait('m')")
    db.execute("SELECT automl_drop('m')")
    return seconds


def shares(dsn: str, db: psycopg.Connection, seconds: float) -> dict[str, float]:
    """Of the iterations done, while one role has three like jobs and another has one."""
    for owner, count in (("many", 3), ("one", 1)):
        with psycopg.connect(dsn, user=owner) as client:
            for number in range(count):
                client.execute(LONG, [f"{owner}_{number}"])

    def done() -> dict[str, int]:
        query = "SELECT split_part(model_table, '_', 1), sum(iterations_done)::int"
        return dict(db.execute(f"{query} FROM automl_progress GROUP BY 1").fetchall())

    waiting = "SELECT FROM automl_progress WHERE iterations_done IS NULL OR iterations_done = 0"
    while db.execute(waiting).rowcount:
        time.sleep(0.5)
    time.sleep(seconds / 2)  # until every job is past its head start
    before = done()
    time.sleep(seconds)
    gained = {owner: count - before[owner] for owner, count in done().items()}
    return {owner: count / sum(gained.values()) for owner, count in gained.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    with temporary_sandbox(segments=2) as box, psycopg.connect(box.dsn, autocommit=True) as db:
        db.execute(SETUP)
        times = [seconds_to_start(box.dsn, db, bool(n % 2)) for n in range(options.jobs)]
        print(f"start: median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
        for owner, share in shares(box.dsn, db, options.seconds).items():
            print(f"the owner of {owner}: {share:.0%} of the iterations")


if __name__ == "__main__":
    main()
