"""pg_automl's side: one `automl_fit` on the table `train`, applied to the table `test`."""

from __future__ import annotations

import json
import os
import subprocess
import time
from typing import Any

import pandas as pd
import psycopg
from psycopg import sql

import pg_automl
from pg_automl.admin.sandbox import Sandbox
from suites.results import Outcome, RunFailed, Settings
from suites.scoring import Predictions
from suites.sets import ID, SIGNAL, DataSet, Split


def run(sandbox: Sandbox, data: DataSet, split: Split, settings: Settings) -> Outcome:
    told = roles(data) | {"random_state": settings.seed, "max_seconds": settings.max_seconds}
    call = told | settings.arguments
    with psycopg.connect(sandbox.dsn, autocommit=True) as db:
        load_split(sandbox, db, data, split)
        try:
            seconds = fit(db, call)
            predictions = predict(db, data.target, data.classifies)
        except psycopg.Error as error:
            raise RunFailed(error.diag.message_primary or str(error)) from error
        ((trials, failed),) = db.execute(
            "SELECT count(*), count(*) FILTER (WHERE status = 'failed') FROM model_info"
        )
        details = {
            "seconds": round(seconds, 1),
            "version": pg_automl.__version__,
            "call": call,
            "trials": trials,
            "failed_trials": failed,
            "composition": composition(db),
        }
    return Outcome(predictions, details)


def load_split(sandbox: Sandbox, db: psycopg.Connection, data: DataSet, split: Split) -> None:
    """Create the tables `train` and `test`, of which only the first has the target."""
    db.execute("DROP TABLE IF EXISTS samples, readings, train, test, predictions")
    load(sandbox, data)
    _copy_samples(db, "train", [*data.features, data.target], split.train.index)
    _copy_samples(db, "test", data.features, split.test.index)


def roles(data: DataSet) -> dict[str, Any]:
    """What the peers are told too. Those for tables get the metric, and MiniRocket does not."""
    told = {"target": data.target, "task": data.meta["task"], "id_col": ID}
    if data.kind == SIGNAL:
        return told | {"signal_table": "readings", "signal_key": "sample_id", "signal_order": "t"}
    return told | {"objective": data.metric}


def fit(db: psycopg.Connection, arguments: dict[str, Any]) -> float:
    """Fits `model` in place of any earlier one. Returns the seconds from the call to its commit."""
    if db.execute("SELECT WHERE to_regclass('model') IS NOT NULL").rowcount:
        db.execute("SELECT automl_drop('model')")
    named = sql.SQL(", ").join(
        sql.SQL("{} => {}").format(
            sql.Identifier(name), json.dumps(value) if isinstance(value, dict) else value
        )
        for name, value in arguments.items()
    )
    started = time.perf_counter()
    db.execute(sql.SQL("SELECT * FROM automl_fit('train', 'model', {})").format(named))
    return time.perf_counter() - started


def predict(db: psycopg.Connection, target: str, classifies: bool) -> Predictions:
    db.execute("SELECT automl_predict('model', 'test', 'predictions')")
    column = sql.Identifier("probabilities" if classifies else target)
    query = sql.SQL("SELECT {}, {} FROM predictions").format(sql.Identifier(ID), column)
    by_id: dict[int, Any] = dict(db.execute(query).fetchall())
    return pd.DataFrame.from_dict(by_id, orient="index") if classifies else pd.Series(by_id)


def composition(db: psycopg.Connection) -> dict[str, float]:
    """Each family's share of the winner, the largest first. `signal_net` is divided by preset."""
    shares = db.execute(
        """
        SELECT CASE family
                   WHEN 'signal_net' THEN 'signal_net/' || coalesce(params->>'preset', 'pooled')
                   ELSE family
               END,
               sum(weight)
        FROM model_info WHERE weight > 0 GROUP BY 1 ORDER BY 2 DESC, 1
        """
    )
    return {member: round(share, 4) for member, share in shares}


def load(sandbox: Sandbox, data: DataSet) -> None:
    installation = sandbox.installation
    psql = [str(installation.bindir / "psql"), "-Xq", "-v", "ON_ERROR_STOP=1", "-d", sandbox.dsn]
    environment = {**os.environ, **installation.libraries()}
    subprocess.run([*psql, "-f", "load.sql"], cwd=data.folder, env=environment, check=True)


def _copy_samples(db: psycopg.Connection, table: str, columns: list[str], ids: pd.Index) -> None:
    db.execute(
        sql.SQL("CREATE TABLE {} AS SELECT {} FROM samples WHERE {} = ANY({})").format(
            sql.Identifier(table),
            sql.SQL(", ").join(map(sql.Identifier, [ID, *columns])),
            sql.Identifier(ID),
            ids.tolist(),
        )
    )
