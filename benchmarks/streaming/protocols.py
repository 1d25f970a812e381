"""Each stream's rows, its split and its scores, by the protocol in its `meta.json`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_ETT_ROWS, _ETT_TRAINING = 14_400, 11_520
_SCALING_ROWS = {"etth1": 8640, "exchange_rate": 5311}
"""The first so many rows give each channel its standard deviation."""
_DEVELOPMENT_SHARE = 0.3


@dataclass(frozen=True)
class Stream:
    name: str
    meta: dict[str, Any]
    rows: pd.DataFrame
    """In the order of series and time, with a boolean column `test`."""

    @property
    def task(self) -> str:
        return self.meta["task"].removesuffix("_detection")

    @property
    def keys(self) -> list[str]:
        return [self.meta["unit_column"], self.meta["time_column"]]

    @property
    def channels(self) -> list[str]:
        return self.meta.get("channel_columns", [self.meta["target"]])

    @property
    def rolls(self) -> bool:
        """It is forecast from every origin of the test rows, and not only from the first."""
        return self.name in _SCALING_ROWS

    @property
    def deviations(self) -> pd.Series:
        return self.rows[self.channels][: _SCALING_ROWS[self.name]].std(ddof=0)

    def scores(self, predicted: np.ndarray) -> dict[str, float]:
        """Of a value for each test row."""
        test = self.rows[self.rows.test]
        actual, units = test[self.meta["target"]].to_numpy(), test[self.keys[0]].to_numpy()
        if self.task == "classification":
            right = pd.Series(actual == predicted).groupby(units).mean()
            return {f"accuracy on unit {unit}": share for unit, share in right.items()}
        if self.task == "anomaly":
            hits, alarms = (actual & predicted).sum(), predicted.sum()
            return {
                "f1": 2 * hits / (alarms + actual.sum()),
                "false_alarm_rate": (alarms - hits) / (~actual).sum(),
                "missed_rate": 1 - hits / actual.sum(),
            }
        errors = predicted - actual
        if self.task == "forecast":
            return {"mae": float(np.abs(errors[~np.isnan(actual)]).mean())}
        last = pd.Series(errors).groupby(units).last()
        return {"rmse": np.mean(last**2) ** 0.5, "rmse on every row": np.mean(errors**2) ** 0.5}


def read_streams(folder: Path, development: bool) -> list[Stream]:
    found = []
    for file in sorted(folder.glob("*/meta.json")):
        if (meta := json.loads(file.read_text()))["kind"] == "stream":
            data = Stream(file.parent.name, meta, _rows(file.parent, meta))
            found.append(_of_training_rows(data) if development else data)
    return found


def _rows(folder: Path, meta: dict[str, Any]) -> pd.DataFrame:
    if folder.name == "etth1":
        rows = pd.read_csv(folder / "ETTh1.csv.gz", nrows=_ETT_ROWS).rename(columns=str.lower)
        rows = rows.rename(columns={"date": "ts"}).assign(unit=1, test=rows.index >= _ETT_TRAINING)
    else:
        truths = {"true_values": ["t"], "false_values": ["f"]}
        rows = pd.read_csv(folder / "samples.csv.gz", **truths).drop(columns="id")
        rows["test"] = rows.pop("split") == "test"
    time, target = meta["time_column"], meta["target"]
    if not pd.api.types.is_numeric_dtype(rows[time]):
        rows[time] = pd.to_datetime(rows[time])
    if meta.get("columns", {}).get(target) == "boolean":
        rows[target] = rows[target].astype(bool)
    return rows.sort_values([meta["unit_column"], time], ignore_index=True)


def _of_training_rows(data: Stream) -> Stream:
    """Divided again, in the way that the protocol divides all rows."""
    rows = data.rows[~data.rows.test].reset_index(drop=True)
    unit, time = (rows[key] for key in data.keys)
    if data.rolls:
        test = rows.index >= _SCALING_ROWS[data.name]
    elif data.task == "forecast":
        test = time.isin(np.unique(time)[-data.meta["horizon"] :])
    elif data.task == "regression":
        test = unit > unit.quantile(1 - _DEVELOPMENT_SHARE)
    else:
        test = time.groupby(unit).rank(pct=True) > 1 - _DEVELOPMENT_SHARE
    return Stream(data.name, data.meta, rows.assign(test=test))
