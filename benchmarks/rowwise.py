"""Time row-wise prediction when warm: idle, and while a search fills the segments.

    python benchmarks/rowwise.py [--rows 2000] [--repeats 5]

It starts a sandbox of its own. The target is at most 1 ms a row for the single small mlp.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import threading
import time
from collections.abc import Iterator

import psutil
import psycopg

from pg_automl.admin.sandbox import Sandbox
from sandboxes import temporary_sandbox

TARGET_MS = 1.0
TABLE = """
SELECT setseed(0);
CREATE TABLE t AS
SELECT id, a, b, c, d, (ARRAY['x', 'y', 'z'])[1 + id % 3] AS kind, a + b * c > d + 0.25 AS label
FROM (SELECT id, random() a, random() b, random() c, random() d
      FROM generate_series(1, 20000) id) r;
ALTER TABLE t ADD PRIMARY KEY (id);
CREATE VIEW few AS SELECT * FROM t WHERE id <= 800
"""
MODELS = {"one mlp": "R=9", "ensemble of 5": "R=9, refit=true, ensemble=5"}
SEARCH = "SELECT automl_fit('t', 'endless', target => 'label', automl_params => 'R=27, sweeps=0')"


@contextlib.contextmanager
def searching(dsn: str, db: psycopg.Connection) -> Iterator[None]:
    with psycopg.connect(dsn, autocommit=True) as other:
        thread = threading.Thread(target=other.execute, args=[SEARCH])
        thread.start()
        while not db.execute("SELECT bool_and(state = 'busy') FROM automl_segments").fetchall()[0][
            0
        ]:
            if not thread.is_alive():
                raise SystemExit("the search failed")
            time.sleep(0.1)
        try:
            yield
        finally:
            db.execute("SELECT automl_stop('endless')")
            thread.join()


def measure(
    db: psycopg.Connection, service: psutil.Process, model: str, rows: int, repeats: int
) -> list[float]:
    """Milliseconds: a row of a scan; CPU for it in backend and service; a query's p50 and p99."""

    def cpu() -> list[float]:
        return [sum(p.cpu_times()[:2]) for p in (psutil.Process(db.info.backend_pid), service)]

    query = f"SELECT count(automl_predict_label('\"{model}\"', t)) FROM t WHERE id {{}} %s"
    db.execute(query.format("<="), [200])
    scans, before = [], cpu()
    for _ in range(repeats):
        started = time.perf_counter()
        db.execute(query.format("<="), [rows])
        scans.append((time.perf_counter() - started) / rows)
    spent = [(now - then) / rows / repeats for now, then in zip(cpu(), before, strict=True)]
    singles = []
    for row in range(1, rows + 1):
        started = time.perf_counter()
        db.execute(query.format("="), [row], prepare=True)
        singles.append(time.perf_counter() - started)
    cuts = statistics.quantiles(singles, n=100)
    return [1000 * value for value in (statistics.median(scans), *spent, cuts[49], cuts[98])]


def run(sandbox: Sandbox, rows: int, repeats: int) -> None:
    service = psutil.Process(sandbox.service_pid)
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        db.execute(TABLE)
        for name, budget in MODELS.items():
            db.execute(
                "SELECT automl_fit('few', %s, target => 'label', automl_params => %s,"
                " random_state => 0)",
                [f'"{name}"', budget],
            )
        print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; all times in ms\n")
        print("| Model | Segments | Row of a scan | Backend CPU | Service CPU | Query p50 | p99 |")
        print("|---|---|--:|--:|--:|--:|--:|")
        worst = 0.0
        states = {"idle": contextlib.nullcontext(), "searching": searching(sandbox.dsn, db)}
        for state, context in states.items():
            with context:
                for name in MODELS:
                    found = measure(db, service, name, rows, repeats)
                    print(f"| {name} | {state} |", *(f"{value:.2f} |" for value in found))
                    worst = max(worst, found[0]) if name == "one mlp" else worst
        print(f"\nThe target of {TARGET_MS:g} ms is {'met' if worst <= TARGET_MS else 'missed'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with temporary_sandbox() as sandbox:
        run(sandbox, options.rows, options.repeats)


if __name__ == "__main__":
    main()
