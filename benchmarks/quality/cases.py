"""The data sets, the question asked of each, and the calls that put it to pg_automl."""

from __future__ import annotations

import gzip
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from psycopg import Connection


@dataclass(frozen=True)
class Data:
    """A folder with `samples.csv.gz`, and with `readings.csv.gz` if it has channels."""

    name: str
    columns: str
    channels: tuple[str, ...] = ()

    def load(self, db: Connection, folder: Path) -> None:
        tables = {"samples": f"id int PRIMARY KEY, split text, {self.columns}"}
        if self.channels:
            readings = ", ".join(f"{channel} real" for channel in self.channels)
            tables["readings"] = f"sample_id int, t int, {readings}"
        for part, columns in tables.items():
            table, file = f"{self.name}_{part}", folder / self.name / f"{part}.csv.gz"
            db.execute(f"CREATE TABLE {table} ({columns})")
            with db.cursor().copy(f"COPY {table} FROM STDIN CSV HEADER") as copy:
                copy.write(gzip.decompress(file.read_bytes()))
            db.execute(f"ANALYZE {table}")

    def signal_arguments(self) -> dict[str, str]:
        if not self.channels:
            return {}
        table = f"{self.name}_readings"
        return {"signal_table": table, "signal_key": "sample_id", "signal_order": "t"}

    def signals(self, db: Connection, samples: str) -> list[np.ndarray]:
        """(readings, channels) for each row of `samples`, in the order of their ids."""
        rows = db.execute(
            f"SELECT array_agg(ARRAY[{', '.join(self.channels)}] ORDER BY t)"
            f" FROM {self.name}_readings JOIN {samples} ON id = sample_id GROUP BY id ORDER BY id",
            binary=True,
        )
        return [np.array(signal) for (signal,) in rows]


@dataclass(frozen=True)
class Case:
    name: str
    data: Data
    target: str
    features: str
    goal: float | None = None
    task: str = "classification"
    split: str = "split"
    group: str | None = None

    @property
    def metric(self) -> str:
        return "r2" if self.task == "regression" else "accuracy"

    def create_views(self, db: Connection) -> None:
        """`train` and `test`."""
        db.execute("DROP VIEW IF EXISTS train, test")
        for side in ("train", "test"):
            db.execute(
                f"CREATE VIEW {side} AS SELECT * FROM {self.data.name}_samples"
                f" WHERE {self.split} = '{side}' AND {self.target} IS NOT NULL"
            )

    def arguments(self) -> dict[str, Any]:
        """All that `automl_fit` is told about the data."""
        roles = {"target": self.target, "features": self.features, "group_col": self.group}
        return roles | {"task": self.task, "id_col": "id"} | self.data.signal_arguments()


def fit(db: Connection, seed: int, budget: str | None, **arguments: Any) -> float:
    """Fit `model` on `train`, in place of any earlier one, and return the seconds that it took."""
    if db.execute("SELECT WHERE to_regclass('model') IS NOT NULL").rowcount:
        db.execute("SELECT automl_drop('model')")
    arguments |= {"random_state": seed, "automl_params": budget}
    named = ", ".join(f"{name} => %({name})s" for name in arguments)
    start = time.perf_counter()
    db.execute(f"SELECT * FROM automl_fit('train', 'model', {named})", arguments)
    return time.perf_counter() - start


WATCH = Data("watch_demo", "subject int, side text, exercise text", ("ax", "ay", "az"))
BEARINGS = Data(
    "cwru_bearing",
    "split_by_load text, bearing text, recording text, start_index int, load_hp int,"
    " speed_rpm int, fault_end text, fault_diameter_mil int, fault_type text",
    ("acc_drive_end", "acc_fan_end", "acc_base"),
)
VOWELS = Data(
    "japanese_vowels", "source_row int, speaker text", tuple(f"lpc{n}" for n in range(1, 13))
)
PLAID = Data("plaid", "source_row int, appliance text", ("value",))
PENGUINS = Data(
    "penguins",
    "island text, bill_length_mm float8, bill_depth_mm float8, flipper_length_mm int,"
    " body_mass_g int, sex text, year int, species text",
)
ADULT = Data(
    "adult",
    "age int, workclass text, fnlwgt int, education text, education_num int, marital_status text,"
    " occupation text, relationship text, race text, sex text, capital_gain int,"
    " capital_loss int, hours_per_week int, native_country text, income text",
)
MNIST = Data("mnist_5k", "digit int, pixels smallint[]")

_MOTOR = "load_hp, speed_rpm"
_BIRD = "island, bill_length_mm, bill_depth_mm, flipper_length_mm, sex"
_PERSON = (
    "age, workclass, fnlwgt, education, education_num, marital_status, occupation, relationship,"
    " race, sex, capital_gain, capital_loss, hours_per_week, native_country"
)
EXERCISES = Case("watch_demo", WATCH, "exercise", "side", 0.92, group="subject")
CASES = (
    EXERCISES,
    Case("cwru_bearing", BEARINGS, "fault_type", _MOTOR, 0.98, split="split_by_load"),
    Case("cwru_size", BEARINGS, "fault_diameter_mil", _MOTOR, 0.9, "regression", "split_by_load"),
    Case("japanese_vowels", VOWELS, "speaker", "", 0.985),
    Case("plaid", PLAID, "appliance", "", 0.94),
    Case("penguins", PENGUINS, "species", f"{_BIRD}, body_mass_g", 0.97),
    Case("penguin_mass", PENGUINS, "body_mass_g", f"{_BIRD}, species", task="regression"),
    Case("adult", ADULT, "income", _PERSON, 0.865),
    Case("mnist_5k", MNIST, "digit", "pixels", 0.98),
)
