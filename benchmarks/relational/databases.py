"""A set of the kind `relational`: its tables, their keys, and its examples."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from suites.sets import DataSet, Split

DEVELOPMENT_SHARE = 0.2
"""The latest of the training rows, on which an experiment is scored."""


class ForeignKey(NamedTuple):
    child: str
    column: str
    parent: str


@dataclass(frozen=True)
class RelationalSet(DataSet):
    @property
    def metric(self) -> str:
        return self.meta["metric"].removeprefix("roc_")

    @property
    def time(self) -> str:
        return self.meta["time_column"]

    @property
    def definitions(self) -> dict[str, str]:
        """The SQL that declares each table's columns."""
        script = (self.folder / "load.sql").read_text()
        return dict(re.findall(r"CREATE TABLE (\w+) \((.*?)\n\);", script, re.DOTALL))

    @property
    def foreign_keys(self) -> list[ForeignKey]:
        return [
            ForeignKey(table, column, parent)
            for table, columns in self.definitions.items()
            for column, parent in re.findall(r'"(\w+)" \w+ REFERENCES (\w+)', columns)
        ]

    def primary_key(self, table: str) -> list[str]:
        (key,) = re.findall(r"PRIMARY KEY \((.*)\)", self.definitions[table])
        return re.findall(r"\w+", key)

    def table(self, name: str) -> pd.DataFrame:
        types = dict(re.findall(r'"(\w+)" (\w+)', self.definitions[name]))
        return pd.read_csv(
            self.folder / f"{name}.csv.gz",
            dtype={column: str for column, kind in types.items() if kind == "text"},
            parse_dates=[c for c, kind in types.items() if kind in ("date", "timestamp")],
            true_values=["t"],
            false_values=["f"],
        )

    def development_split(self, seed: int) -> Split:
        rows = self.split().train
        later = rows[self.time] >= rows[self.time].quantile(1 - DEVELOPMENT_SHARE)
        return Split(rows[~later], rows[later])


def read_databases(folder: Path) -> list[RelationalSet]:
    files = sorted(folder.glob("*/meta.json"))
    found = [RelationalSet(file.parent, json.loads(file.read_text())) for file in files]
    return [data for data in found if data.kind == "relational"]
