"""pg_automl's side: one `automl_fit` on the training rows, told only the columns' roles."""

from __future__ import annotations

import json
import time
from typing import Any

import pandas as pd
import psutil
import psycopg
from psycopg import sql

from forecasting.sets import KEYS, QUANTILES, ForecastSet
from pg_automl.admin.sandbox import Sandbox
from suites.ours import fit
from suites.results import Record, Settings

_LEAD_TIME_QUANTILE = 0.95
_FEW_SERIES = 10
_BACKTESTED_SHARE = 0.2
"""One origin says little of the bands of few series, so they are fitted again without this."""


def run(sandbox: Sandbox, told: dict[str, Any], data: ForecastSet, settings: Settings) -> Record:
    call = roles(data) | told | {"random_state": settings.seed} | settings.arguments
    if settings.max_seconds:
        call["max_seconds"] = settings.max_seconds
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        _load(db, "train", data, data.train)
        _load(db, "future", data, data.test.drop(columns="y"))
        before = _cpu_seconds(sandbox)
        record: Record = {"seconds": round(fit(db, call), 1), "call": call}
        record["cpu_seconds"] = round(_cpu_seconds(sandbox) - before, 1)
        started = time.perf_counter()
        forecasts = _forecast(db, data, quantiles=list(QUANTILES.values()))
        record["forecast_seconds"] = round(time.perf_counter() - started, 1)
        record |= data.scores(forecasts) | {"composition": _composition(db)}
        if "pretrained" in call:
            return record
        if data.name == "car_parts":
            record["totals_held"] = _totals_held(db, data)
        if data.meta["series"] < _FEW_SERIES and not data.development:
            record["backtest_coverage"] = _backtest_coverage(db, data, call)
    return record


def roles(data: ForecastSet) -> dict[str, Any]:
    told = {"task": "forecast", "target": "y", "series_col": "series", "time_col": "ts"}
    return told | {
        "horizon": data.horizon,
        "features": ", ".join(data.features) or None,
        "objective": "mae" if data.wants_medians else None,
    }


def _cpu_seconds(sandbox: Sandbox) -> float:
    """Return what the service and its segments have used so far."""
    service = psutil.Process(sandbox.service_pid)
    return sum(sum(each.cpu_times()[:2]) for each in (service, *service.children(recursive=True)))


def _forecast(db: psycopg.Connection, data: ForecastSet, **arguments: Any) -> pd.DataFrame:
    arguments["future_table"] = "future" if data.features else None
    named = sql.SQL(", ").join(
        sql.SQL("{} => {}").format(sql.Identifier(name), value) for name, value in arguments.items()
    )
    db.execute("DROP TABLE IF EXISTS output")
    db.execute(sql.SQL("SELECT automl_forecast('model', 'train', 'output', {})").format(named))
    cursor = db.execute("TABLE output")
    found = pd.DataFrame(cursor, columns=[column.name for column in cursor.description or ()])
    return found.astype({"ts": data.test.ts.dtype})


def _totals_held(db: psycopg.Connection, data: ForecastSet) -> float:
    """Return the share of the totals up to each step that lie within their 95th percentile."""
    totals = _forecast(db, data, cumulative=True, quantiles=[_LEAD_TIME_QUANTILE])
    rows = data.beside_truth(totals).sort_values(KEYS)
    return float((rows.groupby("series").actual.cumsum() <= rows.y_q95).mean())


def _backtest_coverage(db: psycopg.Connection, data: ForecastSet, call: dict[str, Any]) -> float:
    rows = pd.concat([data.train, data.test])
    since = rows.ts.quantile(1 - _BACKTESTED_SHARE, "higher")
    _load(db, "train", data, rows[rows.ts < since])
    _load(db, "everything", data, rows)
    fit(db, call)
    options = json.dumps({"since": str(since), "stride": data.horizon // 4 + 1})
    query = """SELECT value FROM automl_evaluate('model', 'everything', options => %s::jsonb)
        WHERE metric = 'coverage' AND class IS NULL"""
    return db.execute(query, [options]).fetchall()[0][0]


def _composition(db: psycopg.Connection) -> dict[str, float]:
    """Return each family's share of the winner. `baseline` is divided by method."""
    shares = db.execute("""SELECT coalesce(params->>'method', family), sum(weight)
        FROM model_info WHERE weight > 0 GROUP BY 1 ORDER BY 2 DESC, 1""")
    return {member: round(share, 3) for member, share in shares}


def _load(db: psycopg.Connection, table: str, data: ForecastSet, rows: pd.DataFrame) -> None:
    columns = ", ".join(f'"{name}" {data.meta["columns"][name]}' for name in rows.columns)
    db.execute(f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} ({columns})".encode())
    with db.cursor().copy(f"COPY {table} FROM STDIN CSV".encode()) as copy:
        copy.write(rows.to_csv(header=False, index=False))
