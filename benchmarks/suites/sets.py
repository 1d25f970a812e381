"""A data set of the suite, as its `meta.json` describes it, and its training and test rows."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

TABLE, SIGNAL = "table", "signal"
KINDS = (TABLE, SIGNAL)
"""The kinds that can be run. The suite also holds sets of the kind `stream`."""

ID, SPLIT = "id", "split"
DEVELOPMENT_SHARE = 0.3
BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


@dataclass(frozen=True)
class Split:
    """Rows of `samples`, indexed by their id, with the target among the columns."""

    train: pd.DataFrame
    test: pd.DataFrame


@dataclass(frozen=True)
class DataSet:
    folder: Path
    meta: dict[str, Any]

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def kind(self) -> str:
        return self.meta["kind"]

    @property
    def target(self) -> str:
        return self.meta["target"]

    @property
    def metric(self) -> str:
        return self.meta["metric"]

    @property
    def classifies(self) -> bool:
        return self.meta["task"] == "classification"

    @property
    def texts(self) -> list[str]:
        return self.meta["text_columns"]

    @property
    def dates(self) -> list[str]:
        return self.meta["date_columns"]

    @property
    def plain(self) -> bool:
        return not self.texts and not self.dates

    @property
    def features(self) -> list[str]:
        return [name for name in self.meta["columns"] if name not in (ID, SPLIT, self.target)]

    @property
    def categories(self) -> list[str]:
        types = self.meta["columns"]
        return [name for name in self.features if types[name] == "text" and name not in self.texts]

    @property
    def channels(self) -> list[str]:
        return [f"c{number}" for number in range(self.meta["channels"])]

    def samples(self) -> pd.DataFrame:
        """Every row, typed as PostgreSQL has it. Classes are text, spelled as SQL casts them."""
        frame = pd.read_csv(
            self.folder / "samples.csv.gz", dtype=object, keep_default_na=False, na_values=[""]
        )
        for name, sql_type in self.meta["columns"].items():
            frame[name] = _typed(frame[name], sql_type)
        if self.meta["columns"][self.target] == "boolean":
            frame[self.target] = frame[self.target].map({True: "true", False: "false"})
        return frame.set_index(ID)

    def signals(self, ids: pd.Index) -> np.ndarray:
        """The readings of these samples: samples by channels by steps."""
        readings = pd.read_csv(self.folder / "readings.csv.gz", index_col=["sample_id", "t"])
        readings = readings.sort_index()[self.channels]
        return np.stack([readings.loc[sample].to_numpy(float).T for sample in ids])

    def split(self) -> Split:
        """The split that the set prescribes."""
        rows = self.samples()
        parts = rows.pop(SPLIT)
        return Split(rows[parts == "train"], rows[parts == "test"])

    def development_split(self, seed: int) -> Split:
        """The training rows alone, divided in the way that the set's protocol divides all rows."""
        rows = self.split().train
        if self.meta["protocol"].startswith("By time"):
            time = rows[self.dates[0]]
            later = time >= time.quantile(1 - DEVELOPMENT_SHARE)
            return Split(rows[~later], rows[later])
        train, test = train_test_split(
            rows,
            test_size=DEVELOPMENT_SHARE,
            random_state=seed,
            stratify=rows[self.target] if self.classifies else None,
        )
        return Split(train.sort_index(), test.sort_index())


def read_suite(folder: Path) -> list[DataSet]:
    """The sets that can be run: plain tables, then the other tables, then signals."""
    found = [
        DataSet(file.parent, json.loads(file.read_text())) for file in folder.glob("*/meta.json")
    ]
    return sorted(
        (data for data in found if data.kind in KINDS),
        key=lambda data: (KINDS.index(data.kind), not data.plain, data.name),
    )


def _typed(column: pd.Series, sql_type: str) -> pd.Series:
    match sql_type:
        case "text":
            return column
        case "int":
            return column.astype(int)
        case "float8":
            return column.astype(float)
        case "date" | "timestamp":
            return pd.to_datetime(column)
        case "boolean":
            values = column.str.lower().map(BOOLEANS)
            return values.astype(float if values.hasnans else bool)
    raise ValueError(f"column {column.name} has the unknown type {sql_type}")
