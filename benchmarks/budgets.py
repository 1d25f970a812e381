"""Whether a fit keeps to its time and memory, and what it gives for them.

    python benchmarks/budgets.py DATA_FOLDER [--only adult large small]

DATA_FOLDER is the one that accuracy.py takes. Each measurement has a sandbox of its own.
"""

from __future__ import annotations

import argparse
import re
import statistics
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
from lightgbm import LGBMClassifier

from pg_automl.admin import service
from pg_automl.admin.sandbox import Sandbox
from quality.cases import CASES
from sandboxes import temporary_sandbox
from suites import ours
from suites.results import describe_shares, machine, stopwatch
from suites.scoring import score

ADULT = next(case for case in CASES if case.name == "adult")
NUMBERS, LEVELS = 18, (8, 50)
SMALL_ROWS, TEST_ROWS, COPY_ROWS = 1_000, 100_000, 50_000
SCANS = 5


def adult(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print("\nadult, max_seconds => 10")
    ADULT.data.load(db, options.folder)
    ADULT.create_views(db)
    seconds = ours.fit(db, ADULT.arguments() | {"max_seconds": 10, "random_state": options.seed})
    truth = pd.Series(dict(db.execute(f"SELECT id, {ADULT.target} FROM test").fetchall()))
    accuracy = score("accuracy", truth, ours.predict(db, ADULT.target, classifies=True))
    shares = ours.composition(db)
    families = {member.partition("/")[0] for member in shares}
    report("accuracy", f"{accuracy:.4f}", "at least 0.87", accuracy >= 0.87)
    report("fit", f"{seconds:.1f} s", "at most 15 s", seconds <= 15)
    report("winner", describe_shares(shares), "several families", len(families) > 1)


def large(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print(f"\n{options.rows:,} generated rows, max_seconds => {options.max_seconds:g}")
    rows = generate(options.rows + TEST_ROWS)
    train, test = rows.iloc[: options.rows], rows.iloc[options.rows :]
    load(db, "train", train)
    load(db, "test", test.drop(columns="label"))
    segments = [segment.pid for segment in service.status(sandbox.socket).segments]
    seconds = ours.fit(
        db, {"target": "label", "max_seconds": options.max_seconds, "random_state": options.seed}
    )
    peak = max(map(peak_rss, segments)) / 1e9
    report("fit", f"{seconds:.1f} s", "on time", seconds <= options.max_seconds)
    report("peak RSS of a segment", f"{peak:.2f} GB", "at most 2 GB", peak <= 2)
    report("winner", describe_shares(ours.composition(db)))
    our_predictions = ours.predict(db, "label", classifies=True)

    peer = LGBMClassifier(random_state=options.seed, verbose=-1)
    with stopwatch() as times:
        peer.fit(train.drop(columns="label"), train["label"])
    probabilities = peer.predict_proba(test.drop(columns="label"))
    peer_predictions = pd.DataFrame(probabilities, test.index, peer.classes_)
    report("LightGBM's fit", f"{times['seconds']} s")
    for name, metric, sign in (("log loss", "loss", -1), ("AUC", "auc", 1)):
        mine, theirs = (
            score(metric, test["label"], p) for p in (our_predictions, peer_predictions)
        )
        report(name, f"{mine:.4f}", f"LightGBM's {theirs:.4f}", sign * (mine - theirs) >= 0)


def small(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print(f"\n{SMALL_ROWS:,} generated rows, defaults")
    load(db, "train", generate(SMALL_ROWS))
    seconds = ours.fit(db, {"target": "label", "random_state": options.seed})
    report("fit", f"{seconds:.1f} s", "at most 20 s", seconds <= 20)
    report("winner", describe_shares(ours.composition(db)))
    scan_seconds(db)  # the first scan loads the model
    each = 1000 * statistics.median(scan_seconds(db) for _ in range(SCANS)) / SMALL_ROWS
    report("row-wise prediction", f"{each:.2f} ms a row", "under 2 ms", each < 2)


def scan_seconds(db: psycopg.Connection) -> float:
    started = time.perf_counter()
    db.execute("SELECT count(automl_predict_label('model', train)) FROM train")
    return time.perf_counter() - started


def generate(count: int) -> pd.DataFrame:
    """A noisy label from slopes, curves, steps, products and categories. Six numbers are idle."""
    random = np.random.default_rng(0)
    effects = [random.normal(0, 0.6, levels) for levels in LEVELS]
    x = random.standard_normal((NUMBERS, count)).round(4)
    kinds = [random.integers(levels, size=count) for levels in LEVELS]
    logit = (
        0.8 * x[0]
        - 0.5 * x[1]
        + np.sin(2 * x[2])
        + 0.4 * (x[3] ** 2 - 1)
        + 0.8 * x[4] * x[5]
        + 1.5 * ((x[6] > 0.5) & (x[7] < 0))
        - 1.0 * (np.abs(x[8]) > 1.2)
        + 0.5 * (np.maximum(x[9], x[10]) - 0.5)
        + effects[0][kinds[0]] * x[11]
        + effects[1][kinds[1]]
    )
    columns = {f"x{number}": values for number, values in enumerate(x)}
    for number, (codes, levels) in enumerate(zip(kinds, LEVELS, strict=True)):
        names = [f"k{level}" for level in range(levels)]
        columns[f"kind{number}"] = pd.Categorical.from_codes(codes, names)
    columns["label"] = np.where(logit + random.logistic(size=count) > 0, "yes", "no")
    return pd.DataFrame(columns)


def load(db: psycopg.Connection, table: str, rows: pd.DataFrame) -> None:
    columns = ", ".join(
        f"{name} {'float8' if dtype.kind == 'f' else 'text'}" for name, dtype in rows.dtypes.items()
    )
    db.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
    with db.cursor().copy(f"COPY {table} FROM STDIN CSV") as copy:
        for start in range(0, len(rows), COPY_ROWS):
            copy.write(rows.iloc[start : start + COPY_ROWS].to_csv(header=False))
    db.execute(f"VACUUM ANALYZE {table}")


def peak_rss(pid: int) -> int:
    """The most bytes that the process has had resident since it started, mapped files included."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(kibibytes)


def report(what: str, figure: str, goal: str = "", met: bool = True) -> None:
    verdict = f"  (goal: {goal}, {'met' if met else 'missed'})" if goal else ""
    print(f"  {what:<24}{figure}{verdict}", flush=True)


MEASUREMENTS = {"adult": adult, "large": large, "small": small}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("folder", type=Path, help="holds adult/samples.csv.gz")
    add("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    add("--seed", type=int, default=0)
    add("--rows", type=int, default=1_000_000, help="of the large table")
    add("--max-seconds", type=float, default=60, help="for the large table")
    options = parser.parse_args()
    file = options.folder / ADULT.data.name / "samples.csv.gz"
    if "adult" in options.only and not file.exists():
        parser.error(f"{file} does not exist; benchmarks/README.md says what it should hold")
    print("{processor}, {cores} cores".format_map(machine()))
    for name in options.only:
        with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
            MEASUREMENTS[name](sandbox, db, options)


if __name__ == "__main__":
    main()
