"""Whether intervals cover, explanations are quick, and drift is not cried without cause.

    python benchmarks/understanding.py SUITE_FOLDER DATA_FOLDER [--only intervals explain drift]

SUITE_FOLDER is the one that suite.py takes, and DATA_FOLDER the one that accuracy.py takes.
"""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path

import psycopg
from sklearn.model_selection import train_test_split

from pg_automl.admin.sandbox import Sandbox
from quality.cases import CASES
from sandboxes import temporary_sandbox
from suites import ours
from suites.results import Settings, describe_shares, machine
from suites.sets import SPLIT, TABLE, DataSet, Split, read_suite

ADULT = next(case for case in CASES if case.name == "adult")
LEVEL, EXPLAINED_ROWS, CHECKED_ROWS = 0.9, 40, 3
ONE_SMALL_MODEL = {
    "family": "linear",
    "automl_method": "hyperopt",
    "automl_params": "num_configs=1, num_iterations=1",
}


def intervals(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print(f"\n{LEVEL:.0%} intervals, max_seconds => {options.max_seconds:g}")
    print("goal: 87% to 93% where rows are exchangeable; at least 85% where they are later")
    for data in (data for data in tables(options) if not data.classifies):
        splits = {"random": data.split()}
        if data.meta["protocol"].startswith("By time"):
            splits = {"random": at_random(data, 0.25, options.seed), "later": data.split()}
            splits["time_col"] = splits["later"]
        for name, split in splits.items():
            told = {"time_col": data.meta["date_columns"][0]} if name == "time_col" else {}
            ours.run(sandbox, data, split, Settings(options.seed, options.max_seconds, told))
            db.execute("SELECT automl_predict('model', 'test', 'ranges', level => %s)", [LEVEL])
            low, high = (f'r."{data.target}_{end}"' for end in ("lower", "upper"))
            ((covered, width, rows),) = db.execute(
                f'SELECT avg((s."{data.target}" BETWEEN {low} AND {high})::int),'
                f" avg({high} - {low}), count(*) FROM ranges r JOIN samples s USING (id)"
            )
            db.execute("DROP TABLE ranges")
            flagged = ", ".join(drifted(db)[0]) or "nothing"
            print(
                f"  {data.name:16}{name:9}{covered:6.1%} of {rows:5,} rows, mean width {width:.4g};"
                f" drift in {flagged}",
                flush=True,
            )


def explain(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print(f"\nexplanations on adult, max_seconds => {options.adult_seconds:g}")
    ADULT.data.load(db, options.data)
    db.execute("DROP TABLE IF EXISTS train, test")
    ADULT.create_views(db)
    budget = {"max_seconds": options.adult_seconds, "random_state": options.seed}
    ours.fit(db, ADULT.arguments() | budget)
    print(f"  winner: {describe_shares(ours.composition(db))}")
    rows = [
        row for (row,) in db.execute("SELECT to_json(t)::text FROM test t ORDER BY id LIMIT 99")
    ]

    def shares(row: str, options: str = "{}") -> dict[str | None, float]:
        query = "SELECT feature, contribution FROM automl_explain('model', %s, %s)"
        return dict(db.execute(query, [row, options]).fetchall())

    shares(rows[-1])  # this loads the model
    seconds, missed = [], 0.0
    for row in rows[:EXPLAINED_ROWS]:
        started = time.perf_counter()
        found = shares(row)
        seconds.append(time.perf_counter() - started)
        ((chances,),) = db.execute("SELECT automl_predict_proba('model', %s)", [row])
        missed = max(missed, abs(sum(found.values()) - max(chances.values())))
    middle, slowest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"  {middle:.0f} ms a row, and {slowest:.0f} at most (goal: under 100)")
    print(f"  the sum misses the prediction by at most {missed:.1g}")
    gaps = [
        abs(share - precise[name])
        for row in rows[:CHECKED_ROWS]
        for precise in [shares(row, '{"background_rows": 1024}')]
        for name, share in shares(row).items()
    ]
    print(
        f"  from 1,024 background rows, contributions differ by {statistics.fmean(gaps):.3f}"
        f" on average, and {max(gaps):.3f} at most"
    )
    db.execute("DROP VIEW train, test")


def drift(sandbox: Sandbox, db: psycopg.Connection, options: argparse.Namespace) -> None:
    print(f"\ndrift between random halves, {options.halvings} of each table")
    alarms = columns = 0
    for data in tables(options):
        for seed in range(options.seed, options.seed + options.halvings):
            split = at_random(data, 0.5, seed)
            ours.run(sandbox, data, split, Settings(seed, None, ONE_SMALL_MODEL))
            flagged, count = drifted(db)
            alarms, columns = alarms + len(flagged), columns + count
            print(f"  {data.name:16}{len(flagged)} of {count} {', '.join(flagged)}", flush=True)
    print(f"  {alarms} of {columns} columns flagged (goal: at most one in 100)")


def drifted(db: psycopg.Connection) -> tuple[list[str], int]:
    """The columns of `test` that are flagged, and the number of all."""
    found = db.execute("SELECT feature, drifted FROM automl_drift('model', 'test')").fetchall()
    return [feature for feature, flagged in found if flagged], len(found)


def tables(options: argparse.Namespace) -> list[DataSet]:
    return [data for data in read_suite(options.suite) if data.kind == TABLE]


def at_random(data: DataSet, test_share: float, seed: int) -> Split:
    rows = data.samples().drop(columns=SPLIT)
    return Split(*train_test_split(rows, test_size=test_share, random_state=seed))


def main() -> None:
    parts = {part.__name__: part for part in (intervals, explain, drift)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suite", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--max-seconds", type=float, default=12, help="for each regression")
    parser.add_argument("--adult-seconds", type=float, default=30)
    parser.add_argument("--halvings", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("{processor}, {cores} cores".format_map(machine()))
    with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
        for name in options.only:
            parts[name](sandbox, db, options)


if __name__ == "__main__":
    main()
