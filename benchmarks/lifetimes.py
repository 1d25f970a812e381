"""Lifetimes with censored rows: the suite's sets beside Cox's model, and a fleet that is cut short.

    python benchmarks/lifetimes.py FOLDER

A run with the standard settings is kept in benchmarks/results/lifetimes.json.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psycopg
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index

from sandboxes import temporary_sandbox
from suites import results
from suites.ours import composition, fit
from suites.results import OURS, Record

RESULTS = Path(__file__).parent / "results" / "lifetimes.json"
FLEET = "cmapss_fd001"

_RISK_TOLERANCE = 0.03
"""Between a fifth's mean risk and its Kaplan-Meier estimate, unless sampling error is larger."""
_FAILED_ENGINES = 15
_CAP = 125
"""The fleet's protocol counts any longer remaining life as this."""
_MOST_BIAS = 4
_LEAST_COVERAGE = 0.85
_DEVELOPMENT_SHARE = 0.3
_TYPES = {"b": "boolean", "i": "int", "f": "float8", "O": "text"}

Run = Callable[[psycopg.Connection, dict[str, Any]], Record]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds a folder for each set, with its meta.json")
    add("--sets", metavar="A,B", help="only these sets")
    add("--arguments", type=json.loads, default={}, metavar="JSON", help="more for the fit")
    add("--development", action="store_true", help="score on a part of the training rows")
    options = parser.parse_args()
    runs = read_runs(options.folder, options.development)
    names = options.sets.split(",") if options.sets else list(runs)
    if set(names) - set(runs):
        parser.error(f"choose the sets from {', '.join(runs)}")
    with temporary_sandbox() as sandbox, psycopg.connect(sandbox.dsn, autocommit=True) as db:
        for name in names:
            record = runs[name](db, {"random_state": 0} | options.arguments)
            print(name, json.dumps(record), flush=True)
            if not options.arguments and not options.development:
                results.keep(RESULTS, OURS, name, record | results.machine())


def read_runs(folder: Path, development: bool) -> dict[str, Run]:
    runs: dict[str, Run] = {}
    for file in sorted(folder.glob("*/meta.json")):
        meta = json.loads(file.read_text())
        name = file.parent.name
        if meta["kind"] != "survival" and name != FLEET:
            continue
        rows = pd.read_csv(file.parent / "samples.csv.gz", true_values=["t"], false_values=["f"])
        split = rows.pop("split")
        train = rows[split == "train"]
        test = rows[split == "test"]
        if name == FLEET:
            for cut in (together, staggered):
                # The engines that are cut short have a known future, which nothing learns from.
                scored = train[~train.unit.isin(_failed(train, cut))] if development else test
                runs[f"{name}/{cut.__name__}"] = partial(run_fleet, cut, train, scored)
            continue
        if development:
            test = train.sample(frac=_DEVELOPMENT_SHARE, random_state=0)
            train = train.drop(test.index)
        runs[name] = partial(run_table, meta["target"], meta["event"], train, test)
    return runs


def run_table(
    target: str,
    event: str,
    train: pd.DataFrame,
    test: pd.DataFrame,
    db: psycopg.Connection,
    arguments: dict[str, Any],
) -> Record:
    """Score the order of the medians, and the risks by the training rows' median time."""
    horizon = float(train[target].median())
    _load(db, train, test.drop(columns=[target, event]))
    seconds = fit(db, {"target": target, "event_col": event} | arguments)
    db.execute("SELECT automl_predict('model', 'test', 'output', within => %s)", [horizon])
    output = _output(db).set_index("id").loc[test.id]
    concordance = concordance_index(test[target], output[target], test[event])
    cox = concordance_index(test[target], -_cox_risks(target, event, train, test), test[event])
    fifths = []
    for rows in np.array_split(np.argsort(output.risk.to_numpy()), 5):
        curve = KaplanMeierFitter().fit(test[target].iloc[rows], test[event].iloc[rows])
        low, high = curve.confidence_interval_cumulative_density_.asof(horizon).sort_values()
        risk = float(output.risk.iloc[rows].mean())
        seen = 1 - float(curve.predict(horizon))
        close = abs(risk - seen) <= _RISK_TOLERANCE or low <= risk <= high
        fifths.append({"risk": round(risk, 4), "kaplan_meier": round(seen, 4), "close": close})
    return {
        "concordance": round(concordance, 4),
        "cox": round(cox, 4),
        "horizon": horizon,
        "fifths": fifths,
        "met": bool(concordance > cox and all(fifth["close"] for fifth in fifths)),
        "seconds": round(seconds, 1),
        "composition": composition(db),
    }


def together(lives: pd.Series) -> pd.Series:
    """Return each engine's age at the cut, where all of them start on one day."""
    return pd.Series(lives.nsmallest(_FAILED_ENGINES).max(), lives.index)


def staggered(lives: pd.Series) -> pd.Series:
    """Return the same, where they have joined the fleet at random times."""
    shares = pd.Series(np.random.default_rng(0).random(len(lives)), lives.index)
    oldest = (lives / shares).nsmallest(_FAILED_ENGINES).max()
    return (shares * oldest).round().clip(lower=1)


def run_fleet(
    cut: Callable[[pd.Series], pd.Series],
    train: pd.DataFrame,
    test: pd.DataFrame,
    db: psycopg.Connection,
    arguments: dict[str, Any],
) -> Record:
    """Score each test engine's last cycle, as the protocol does, and every cycle too."""
    lives = train.groupby("unit").cycle.max()
    ends = train.unit.map(np.minimum(lives, cut(lives)))
    left = ends - train.cycle
    # An engine that has lasted the cap has a known target, whatever came of it afterwards.
    known = train.unit.isin(_failed(train, cut)) | (left >= _CAP)
    seen = train.assign(rul=left.clip(upper=_CAP), known=known)[left >= 0]
    _load(db, seen.drop(columns="id"), test.drop(columns=["id", "rul"]))
    roles = {"target": "rul", "event_col": "known", "series_col": "unit", "time_col": "cycle"}
    seconds = fit(db, roles | arguments)
    db.execute("SELECT automl_predict('model', 'test', 'output', level => 0.9)")
    scored = test[["unit", "cycle", "rul"]].merge(_output(db), on=["unit", "cycle"])
    scored["error"] = scored.rul_y - scored.rul_x
    scored["inside"] = scored.rul_x.between(scored.rul_lower, scored.rul_upper)

    def scores(rows: pd.DataFrame) -> Record:
        return {
            "bias": round(rows.error.mean(), 2),
            "rmse": round(float(np.sqrt(rows.error.pow(2).mean())), 2),
            "coverage": round(rows.inside.mean(), 3),
        }

    last = scores(scored.sort_values("cycle").groupby("unit").tail(1))
    return {
        "failed_engines": len(_failed(train, cut)),
        "last_cycle": last,
        "every_cycle": scores(scored),
        "met": bool(abs(last["bias"]) < _MOST_BIAS and last["coverage"] >= _LEAST_COVERAGE),
        "seconds": round(seconds, 1),
        "composition": composition(db),
    }


def _failed(train: pd.DataFrame, cut: Callable[[pd.Series], pd.Series]) -> pd.Index:
    lives = train.groupby("unit").cycle.max()
    return (lives / cut(lives)).nsmallest(_FAILED_ENGINES).index


def _cox_risks(target: str, event: str, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Categories are flags, and NULL is the median."""
    rows = pd.get_dummies(pd.concat([train, test]).drop(columns="id"), drop_first=True)
    rows = rows.astype(float)
    rows = rows.fillna(rows.loc[train.index].median())
    model = CoxPHFitter(penalizer=0.01).fit(rows.loc[train.index], target, event)
    return np.asarray(model.predict_partial_hazard(rows.loc[test.index]))


def _load(db: psycopg.Connection, train: pd.DataFrame, test: pd.DataFrame) -> None:
    db.execute("DROP TABLE IF EXISTS train, test, output")
    for table, rows in (("train", train), ("test", test)):
        columns = ", ".join(f'"{name}" {_TYPES[kind.kind]}' for name, kind in rows.dtypes.items())
        db.execute(f"CREATE TABLE {table} ({columns})".encode())
        with db.cursor().copy(f"COPY {table} FROM STDIN CSV".encode()) as copy:
            copy.write(rows.to_csv(header=False, index=False))


def _output(db: psycopg.Connection) -> pd.DataFrame:
    cursor = db.execute("TABLE output")
    return pd.DataFrame(cursor, columns=[column.name for column in cursor.description or ()])


if __name__ == "__main__":
    main()
