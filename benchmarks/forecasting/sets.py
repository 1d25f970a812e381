"""Each forecasting set's rows, its split and its scores, by the protocol in its `meta.json`."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

CHRONOS = "amazon/chronos-2"
KEYS = ["series", "ts"]
QUANTILES = {"y_q10": 0.1, "y_q50": 0.5, "y_q90": 0.9}
"""Those of the pinball loss, by their columns."""
_MEDIAN_SETS = ("car_parts", "orange_juice")
"""Their sales are so skewed that MASE, which rewards the median, would punish a true mean."""
_PINBALL_SERIES = 40
"""The pinball loss is of a fixed sample, since Chronos-2 takes a quarter of an hour for all."""


@dataclass(frozen=True)
class ForecastSet:
    name: str
    meta: dict[str, Any]
    train: pd.DataFrame
    test: pd.DataFrame
    development: bool
    """The test rows are the last of the protocol's training rows."""

    @property
    def horizon(self) -> int:
        return self.meta["horizon"]

    @property
    def features(self) -> list[str]:
        return self.meta["known_ahead"]

    @property
    def wants_medians(self) -> bool:
        return self.name in _MEDIAN_SETS

    @cached_property
    def scales(self) -> pd.Series:
        """Each series' mean error of the seasonal naive forecast, where that is above zero."""
        changes = self.train.groupby("series").y.diff(self.meta["season"]).abs()
        scales = changes.groupby(self.train.series).mean()
        return scales[scales > 0]

    @property
    def sampled_series(self) -> pd.Index:
        return self.scales.sample(min(_PINBALL_SERIES, len(self.scales)), random_state=0).index

    def beside_truth(self, forecasts: pd.DataFrame) -> pd.DataFrame:
        """Return the scored test rows, with their forecasts and the truth as `actual`."""
        truth = self.test.rename(columns={"y": "actual"}).dropna(subset="actual")
        rows = truth.merge(forecasts, "left", KEYS, validate="one_to_one")
        assert rows.y.notna().all(), "a test row has no forecast"
        return rows

    def scores(self, forecasts: pd.DataFrame) -> dict[str, float]:
        """`forecasts` has the keys, `y` and the `QUANTILES`; and perhaps a band."""
        rows = self.beside_truth(forecasts)
        errors = (rows.actual - rows.y).abs().groupby(rows.series).mean()
        scores = {"mase": float((errors / self.scales).mean()), "pinball": self.pinball(forecasts)}
        if not self.development:
            scores["of_chronos"] = scores["mase"] / self.meta["measured"]["chronos_2"]
        if "y_lower" in rows:
            inside = rows.actual.between(rows.y_lower, rows.y_upper)
            scores["coverage"] = float(inside.mean())
            if "deal" in rows:
                scores["promotion_coverage"] = float(inside[rows.deal > 0].mean())
        return scores

    def pinball(self, forecasts: pd.DataFrame) -> float:
        """Return the mean loss at the `QUANTILES`, scaled as MASE is, on the sampled series."""
        rows = self.test[self.test.series.isin(self.sampled_series)].dropna(subset="y")
        rows = rows.merge(forecasts[[*KEYS, *QUANTILES]], "left", KEYS)
        errors = rows[["y"]].to_numpy() - rows[list(QUANTILES)].to_numpy()
        shares = np.array(list(QUANTILES.values()))
        losses = pd.Series(np.maximum(shares * errors, (shares - 1) * errors).mean(1))
        return float((losses.groupby(rows.series).mean() / self.scales).mean())


def names_in(folder: Path) -> list[str]:
    files = sorted(folder.glob("*/meta.json"))
    return [f.parent.name for f in files if json.loads(f.read_text())["kind"] == "forecast"]


def read_set(folder: Path, development: bool) -> ForecastSet:
    meta = json.loads((folder / "meta.json").read_text())
    rows = pd.read_csv(
        folder / "samples.csv.gz",
        dtype={"series": str},
        parse_dates=["ts"],
        true_values=["t"],
        false_values=["f"],
    ).sort_values(KEYS, ignore_index=True)
    test = rows.pop("split") == "test"
    if development:
        rows = rows[~test]
        from_end = rows.groupby("series").cumcount(ascending=False)
        # A series whose last training value is NULL would be forecast from an earlier origin.
        unknown_origins = rows[(from_end == meta["horizon"]) & rows.y.isna()]
        rows = rows[~rows.series.isin(unknown_origins.series)]
        test = from_end[rows.index] < meta["horizon"]
        # A step with no record is not scored, but a forecast needs its features.
        known = meta["known_ahead"]
        rows.loc[test, known] = rows.groupby("series")[known].ffill()[test]
    return ForecastSet(folder.name, meta, rows[~test], rows[test], development)
