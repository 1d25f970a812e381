"""Compiled functions: their error beside the model's, and their speed beside orbital's SQL.

    python benchmarks/compiled.py accuracy SUITE_FOLDER [--only NAME ...]
    python benchmarks/compiled.py speed DATA_FOLDER [--orbital PYTHON]

`--orbital` names the Python of an environment that has orbital and pandas. Times but the parallel
scan's are the backend's CPU time, which is read from Linux's /proc.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row
from sklearn.metrics import roc_auc_score

from pg_automl.admin.sandbox import Sandbox
from quality.cases import CASES
from sandboxes import temporary_sandbox
from suites import ours
from suites.scoring import error, score
from suites.sets import TABLE, DataSet, read_suite

ADULT = next(case for case in CASES if case.name == "adult")
STATEMENTS = 50
TURNS = 3


def compile_model(db: psycopg.Connection) -> tuple[Any, float]:
    """Compile `model` as `f`, and return the result and the seconds that it took."""
    started = time.perf_counter()
    cursor = db.cursor(row_factory=namedtuple_row)
    query = "SELECT * FROM automl_compile('model', 'f', 'train', %s)"
    try:
        result = cursor.execute(query, ['{"replace": true}']).fetchone()
    except psycopg.errors.ProgramLimitExceeded as refusal:
        print(f"Refused, and compiled with no limit: {refusal.diag.message_primary}")
        started = time.perf_counter()
        result = cursor.execute(query, ['{"replace": true, "max_loss": 1e9}']).fetchone()
    return result, time.perf_counter() - started


def error_ratio(sandbox: Sandbox, data: DataSet, seconds: float) -> float:
    """Print one set's row. A function of more than two classes gives labels, so errors count."""
    split = data.split()
    truth = split.test[data.target]
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        ours.load_split(sandbox, db, data, split)
        ours.fit(db, ours.roles(data) | {"random_state": 0, "max_seconds": seconds})
        by_model = ours.predict(db, data.target, data.classifies)
        result, took = compile_model(db)
        call = sql.SQL("SELECT id, f(jsonb_populate_record(NULL::train, to_jsonb(test))) FROM test")
        by_function = pd.Series(dict(db.execute(call).fetchall()))
        db.execute("DROP TABLE train CASCADE")
    metric = "accuracy" if result.metric == "accuracy" else data.metric
    if metric == "auc":
        by_function = by_function.to_frame(truth.max())
    errors = [error(metric, score(metric, truth, each)) for each in (by_model, by_function)]
    estimates = [error(result.metric, each) for each in (result.model, result.compiled)]
    estimate = f"{estimates[1] / estimates[0]:.3f}" if estimates[0] else ""
    print(
        f"| {data.name} | {metric} | {errors[0]:.5g} | {errors[1]:.5g}"
        f" | {errors[1] / errors[0]:.3f} | {estimate} | {result.exact} | {took:.0f} |",
        flush=True,
    )
    return errors[1] / errors[0]


def accuracy(sandbox: Sandbox, options: argparse.Namespace) -> None:
    print("| Set | Metric | Model's error | Function's | Ratio | Estimated | Exact | Seconds |")
    sets = [data for data in read_suite(options.folder) if data.kind == TABLE and data.plain]
    wanted = [data for data in sets if data.name in (options.only or [data.name])]
    ratios = [error_ratio(sandbox, data, options.max_seconds) for data in wanted]
    mean = statistics.geometric_mean(ratios)
    print(f"Geometric mean {mean:.3f} (goal 1.02), largest {max(ratios):.3f} (goal 1.05)")


def backend_seconds(db: psycopg.Connection, query: str, times: int = 1) -> float:
    def spent() -> float:
        return int(Path(f"/proc/{db.info.backend_pid}/schedstat").read_text().split()[0]) / 1e9

    before = spent()
    for _ in range(times):
        db.execute(query.encode(), prepare=False)
    return (spent() - before) / times


def wall_seconds(db: psycopg.Connection, query: str) -> float:
    started = time.perf_counter()
    db.execute(query.encode())
    return time.perf_counter() - started


def time_view(sandbox: Sandbox, view: str) -> float:
    """Print the figures of a view of `id` and `risk`, and return its seconds for a row."""
    turns = []
    for _ in range(TURNS):
        with psycopg.connect(sandbox.dsn, autocommit=True) as db:
            db.execute("SET jit = off; SET max_parallel_workers_per_gather = 0")
            backend = psutil.Process(db.info.backend_pid)
            one = f"SELECT risk FROM {view} WHERE id = (SELECT max(id) FROM people)"
            first = backend_seconds(db, one)
            later = backend_seconds(db, one, STATEMENTS)
            ((count,),) = db.execute("SELECT count(*) FROM people")
            row = backend_seconds(db, f"SELECT sum(risk) FROM {view}") / count
            memory = backend.memory_info()
            turns.append((row * 1e6, first * 1e3, later * 1e3, (memory.rss - memory.shared) / 1e6))
    figures = list(map(statistics.median, zip(*turns, strict=True)))
    with psycopg.connect(sandbox.dsn) as db:
        query = f"SELECT income = '>50K', risk FROM {view} JOIN people USING (id)"
        auc = roc_auc_score(*zip(*db.execute(query.encode()), strict=True))
    print(f"| {view} | {auc:.4f} |", *(f"{each:.1f} |" for each in figures), flush=True)
    return figures[0] / 1e6


def prepare_adult(sandbox: Sandbox, options: argparse.Namespace) -> None:
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        ADULT.data.load(db, options.folder)
        ADULT.create_views(db)
        db.execute("CREATE TABLE people AS TABLE test; ALTER TABLE people ADD PRIMARY KEY (id)")
        ours.fit(db, ADULT.arguments() | {"max_seconds": options.max_seconds, "random_state": 0})
        print(ours.composition(db), *compile_model(db))
        db.execute(f"CREATE VIEW compiled AS SELECT id, f({ADULT.features}) AS risk FROM people")


def time_function(sandbox: Sandbox) -> None:
    print("| Route | Test AUC | A row, µs | First call, ms | Later statement, ms | Memory, MB |")
    row = time_view(sandbox, "compiled")
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        some = "SELECT count(automl_predict_proba('model', p)) FROM (TABLE people LIMIT 500) p"
        service = min(wall_seconds(db, some) for _ in range(TURNS)) / 500
        query = "SELECT income = '>50K', probability FROM automl_predictions('model', 'people') r"
        pairs = db.execute(f"{query} JOIN people p ON p.id = r.id::int").fetchall()
        auc = roc_auc_score(*zip(*pairs, strict=True))
        print(f"| service | {auc:.4f} | {service * 1e6:.0f}, {service / row:.0f} times as long |")


def time_parallel(sandbox: Sandbox) -> None:
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        db.execute("CREATE TEMP VIEW copies AS SELECT p.* FROM people p, generate_series(1, 6)")
        db.execute("CREATE TABLE crowd AS TABLE copies; ANALYZE crowd")
        db.execute("ALTER TABLE crowd SET (parallel_workers = 2)")
        scan = f"SELECT count(*) FROM crowd WHERE f({ADULT.features}) > 0.8"
        times: dict[int, list[float]] = {0: [], 2: []}
        for workers in [0, 2] * TURNS:
            db.execute(f"SET max_parallel_workers_per_gather = {workers}")
            times[workers].append(wall_seconds(db, scan))
        alone, parallel = map(statistics.median, times.values())
        db.execute("SET parallel_leader_participation = off")
        unaided = statistics.median(wall_seconds(db, scan) for _ in range(TURNS))
        db.execute("SET jit = off")
        without_jit = statistics.median(wall_seconds(db, scan) for _ in range(TURNS))
    print(f"A scan takes {alone:.2f} s. With two workers it is quicker by {alone / parallel:.2f};")
    print(f"with an idle leader, {alone / unaided:.2f}; with no JIT too, {alone / without_jit:.2f}")
    print(f"Two separate scans at once gain {2 * alone / _two_at_once(sandbox, scan):.2f}")


def _two_at_once(sandbox: Sandbox, scan: str) -> float:
    """Return the seconds of two serial scans side by side, which shows what the machine gives."""

    def serial(_: int) -> float:
        with psycopg.connect(sandbox.dsn, autocommit=True) as db:
            db.execute("SET max_parallel_workers_per_gather = 0")
            return statistics.median(wall_seconds(db, scan) for _ in range(TURNS))

    with ThreadPoolExecutor(2) as threads:
        return max(threads.map(serial, range(2)))


def time_orbital(sandbox: Sandbox, options: argparse.Namespace) -> None:
    peer = Path(__file__).with_name("orbital_peer.py")
    samples = options.folder / ADULT.data.name / "samples.csv.gz"
    query = subprocess.run([options.orbital, peer, samples], check=True, stdout=subprocess.PIPE)
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        named = 'SELECT id, "output_probability.1" AS risk'
        db.execute(f"CREATE VIEW orbital AS {named} FROM (".encode() + query.stdout + b") scored")
    time_view(sandbox, "orbital")


def speed(sandbox: Sandbox, options: argparse.Namespace) -> None:
    prepare_adult(sandbox, options)
    time_function(sandbox)
    if options.orbital:
        time_orbital(sandbox, options)
    time_parallel(sandbox)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measurement", choices=("accuracy", "speed"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--orbital", type=Path)
    parser.add_argument("--max-seconds", type=float, default=30)
    options = parser.parse_args()
    with temporary_sandbox() as sandbox:
        {"accuracy": accuracy, "speed": speed}[options.measurement](sandbox, options)


if __name__ == "__main__":
    main()
