"""The default detector on the suite's sets of kind `anomaly`, and on `skab`, beside its targets.

    python benchmarks/anomalies.py FOLDER

The fit sees only the training rows, and no label. The peers' scores are those in each set's
meta.json. A run with the standard settings is kept in benchmarks/results/anomalies.json.
"""

from __future__ import annotations

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from sklearn.metrics import average_precision_score, f1_score

from sandboxes import temporary_sandbox
from suites import results
from suites.ours import fit
from suites.results import OURS, Record

RESULTS = Path(__file__).parent / "results" / "anomalies.json"
_PEERS = ("isolation_forest", "pca_error", "knn_distance")
_TYPES = {"i": "bigint", "f": "float8", "M": "timestamp", "O": "text", "b": "boolean"}
_MEMBERS = """
SELECT params->>'method', (params->>'window')::int, sum(weight) FROM model_info
WHERE weight > 0 GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2
"""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json")
    add("--sets", metavar="A,B", help="only these sets")
    add("--seed", type=int, default=0)
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more for the fit")
    options = parser.parse_args()
    records = {}
    with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
        for file in sorted(options.folder.glob("*/meta.json")):
            name = file.parent.name
            meta = json.loads(file.read_text())
            wanted = not options.sets or name in options.sets.split(",")
            if meta.get("task") != "anomaly_detection" or not wanted:
                continue
            arguments = {"random_state": options.seed} | options.arguments
            records[name] = run(db, file.parent, meta, arguments)
            print(name, json.dumps(records[name]), flush=True)
            if not (options.seed or options.arguments):
                results.keep(RESULTS, OURS, name, records[name] | results.machine())
    print_targets(records)


def run(
    db: psycopg.Connection, folder: Path, meta: dict[str, Any], arguments: dict[str, Any]
) -> Record:
    rows = pd.read_csv(folder / "samples.csv.gz", true_values=["t"], false_values=["f"])
    keys = ["id"]
    roles = {"id_col": "id"}
    if "time_column" in meta:
        keys = [meta["unit_column"], meta["time_column"]]
        roles = {"series_col": keys[0], "time_col": keys[1]}
    for name in meta.get("date_columns", ()):
        rows[name] = pd.to_datetime(rows[name])
    rows = rows.sort_values(keys, ignore_index=True)
    channels = meta.get("channel_columns") or [*rows.columns.drop([*keys, meta["target"], "split"])]
    _load(db, rows, [*keys, *channels])
    seconds = fit(db, {"task": "anomaly"} | roles | arguments)
    db.execute("SELECT automl_detect('model', 'unlabelled', 'output')")
    cursor = db.execute(f"SELECT {', '.join(keys)}, score, is_anomaly FROM output".encode())
    output = pd.DataFrame(cursor, columns=[*keys, "score", "alarm"])
    rows = rows.merge(output, on=keys, validate="one_to_one")
    members = db.execute(_MEMBERS).fetchall()
    window = max(window or 1 for _, window, _ in members)
    record = scores(rows, meta, window) | {"seconds": round(seconds, 1)}
    return record | {"composition": {f"{name} {span}": round(w, 3) for name, span, w in members}}


def scores(rows: pd.DataFrame, meta: dict[str, Any], window: int) -> Record:
    """A false alarm is one on a normal test row that has no fault in the model's longest window."""
    faulty = rows[meta["target"]].astype(bool)
    series = rows[meta["unit_column"]] if "unit_column" in meta else np.zeros(len(rows))
    test = rows.split == "test"
    recent = faulty.groupby(series).transform(lambda own: own.rolling(window, 1).max()) > 0
    if meta["metric"] == "f1":
        f1 = f1_score(faulty[test], rows.alarm[test])
        return {"f1": f1, "false_alarms": rows.alarm[test & ~faulty].mean()}
    each = [
        average_precision_score(faulty[own.index], own.score)
        for _, own in rows[test].groupby(series[test])
        if faulty[own.index].any()
    ]
    return {
        "average_precision": statistics.fmean(each),
        "best_peer": max(meta["measured"][peer] for peer in _PEERS),
        "false_alarms": rows.alarm[test & ~recent].mean(),
    }


def print_targets(records: dict[str, Record]) -> None:
    ranked = {name: record for name, record in records.items() if "best_peer" in record}
    if ranked:
        mean = statistics.fmean(record["average_precision"] for record in ranked.values())
        behind = [n for n, r in ranked.items() if r["average_precision"] < r["best_peer"] - 0.05]
        quiet = sum(record["false_alarms"] <= 0.03 for record in ranked.values())
        print(f"mean average precision of {len(ranked)} sets: {mean:.3f} (target: 0.58)")
        print(f"over 0.05 below their best peer: {', '.join(behind) or 'none'} (target: none)")
        print(f"sets with at most 3% false alarms: {quiet} (target: 9)")
    if "skab" in records:
        found = "F1 {f1:.3f} with {false_alarms:.1%} false alarms".format_map(records["skab"])
        print(f"skab: {found} (target: 0.76 with under 25%)")


def _load(db: psycopg.Connection, rows: pd.DataFrame, names: list[str]) -> None:
    db.execute("DROP TABLE IF EXISTS everything, output CASCADE")
    given = rows[[*names, "split"]]
    columns = ", ".join(f"{name} {_TYPES[kind.kind]}" for name, kind in given.dtypes.items())
    db.execute(f"CREATE TABLE everything ({columns})".encode())
    with db.cursor().copy("COPY everything FROM STDIN CSV") as copy:
        copy.write(given.to_csv(header=False, index=False))
    for view, condition in (("train", "split = 'train'"), ("unlabelled", "true")):
        query = f"SELECT {', '.join(names)} FROM everything WHERE {condition}"
        db.execute(f"CREATE VIEW {view} AS {query}".encode())


if __name__ == "__main__":
    main()
