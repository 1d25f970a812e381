"""pg_automl's side: one `automl_fit` on the training rows, told only the columns' roles."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import psycopg

from pg_automl.admin.sandbox import Sandbox
from pg_automl.inference.model import Model
from streaming.protocols import Stream
from suites.ours import composition, fit
from suites.results import OURS, Record, Settings

_TYPES = {"b": "boolean", "i": "int", "f": "float8", "M": "timestamp", "O": "text"}


def run(sandbox: Sandbox, data: Stream, settings: Settings) -> Iterator[tuple[str, Record]]:
    told = roles(data) | {"random_state": settings.seed, "max_seconds": settings.max_seconds}
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        notices: list[str | None] = []
        _load(db, data)
        db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        seconds = fit(db, told | settings.arguments)
        record = {"seconds": round(seconds, 1), "call": told, "notices": [*notices]}
        record |= {"trials": _value(db, "SELECT count(*) FROM model_info WHERE kind = 'trial'")}
        profile = Model.load(_value(db, "SELECT model_weights FROM model WHERE is_best")).profile
        assert profile
        record |= {"composition": composition(db), "held_out": profile.findings.scores}
        scores = _backtest(db, data) if data.rolls else _scores(db, data)
    yield OURS, scores | record


def roles(data: Stream) -> dict[str, Any]:
    series, time = data.keys
    told = {"task": data.task, "series_col": series, "time_col": time}
    if data.task == "forecast":
        return told | {"target": ", ".join(data.channels), "horizon": data.meta["horizon"]}
    return told if data.task == "anomaly" else told | {"target": data.meta["target"]}


def _scores(db: psycopg.Connection, data: Stream) -> Record:
    test, column = data.rows[data.rows.test], data.meta["target"]
    if data.task == "forecast":
        db.execute("SELECT automl_forecast('model', 'train', 'output')")
    elif data.task == "anomaly":
        db.execute("SELECT automl_detect('model', 'unlabelled', 'output')")
    else:
        db.execute("SELECT automl_predict('model', 'unlabelled', 'output')")
    cursor = db.execute("TABLE output")
    output = pd.DataFrame(cursor, columns=[column.name for column in cursor.description or ()])
    output = test[data.keys].merge(output, "left", validate="one_to_one")
    scores = data.scores(output["is_anomaly" if data.task == "anomaly" else column].to_numpy())
    if data.task == "forecast":
        actual = test[column].to_numpy()
        inside = (output[f"{column}_lower"] <= actual) & (actual <= output[f"{column}_upper"])
        options = json.dumps({"since": str(test[data.keys[1]].min())})
        mase = _evaluate(db, options)["mase", None]
        scores |= {"coverage": float(inside[~np.isnan(actual)].mean()), "mase": mase}
    return scores


def _backtest(db: psycopg.Connection, data: Stream) -> Record:
    test, horizon = data.rows[data.rows.test], data.meta["horizon"]
    found = _evaluate(db, json.dumps({"since": str(test[data.keys[1]].min()), "stride": 1}))
    assert found["forecasts", None] == (len(test) - horizon + 1) * horizon * len(data.channels)
    scaled = [found["mse", name] / deviation**2 for name, deviation in data.deviations.items()]
    return {"mse": np.mean(scaled)} | {n: found[n, None] for n in ("mase", "coverage")}


def _evaluate(db: psycopg.Connection, options: str) -> dict[tuple[str, str | None], float]:
    query = "SELECT * FROM automl_evaluate('model', 'everything', options => %s::jsonb)"
    return {(metric, part): value for metric, part, value in db.execute(query, [options])}


def _load(db: psycopg.Connection, data: Stream) -> None:
    """A detector never sees the labels, and no prediction does."""
    db.execute("DROP TABLE IF EXISTS everything, output CASCADE")
    columns = ", ".join(f'"{name}" {_TYPES[kind.kind]}' for name, kind in data.rows.dtypes.items())
    db.execute(f"CREATE TABLE everything ({columns})".encode())
    with db.cursor().copy("COPY everything FROM STDIN CSV") as copy:
        copy.write(data.rows.to_csv(header=False, index=False))
    plain = [*data.keys, *data.channels]
    labelled = plain if data.task in ("forecast", "anomaly") else [*plain, data.meta["target"]]
    for view, names, rows in (("train", labelled, "NOT test"), ("unlabelled", plain, "true")):
        query = f"SELECT {', '.join(names)} FROM everything WHERE {rows}"
        db.execute(f"CREATE VIEW {view} AS {query}".encode())


def _value(db: psycopg.Connection, query: str) -> Any:
    return db.execute(query.encode(), binary=True).fetchall()[0][0]
