"""From members' corrections to forecasts in their own units, and to their quantiles and bands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pg_automl.common import serial
from pg_automl.common.time_steps import Stream
from pg_automl.models.states import require_stored
from pg_automl.tasks.forecast.bands import Bands, Forecasts
from pg_automl.tasks.forecast.base import BaseForecast

_ROWS_OF_TARGET = 500
"""Each target has bands of its own if there are so many held-out forecasts of each."""
_SMALL = 0.1
"""In units. It keeps logarithms finite."""
_MEAN_DEVIATION = 0.8
"""Of a normal variable, in standard deviations."""
_FURTHEST_ERROR = 5.0
"""In spreads. Larger errors would decide a correlation by themselves."""


@dataclass(frozen=True)
class Distribution:
    """That of some forecasts. Each array has an entry for each."""

    values: np.ndarray
    spreads: np.ndarray
    forecasts: Forecasts
    bands: tuple[Bands, ...]
    band_of: np.ndarray
    floored: np.ndarray
    """It cannot be negative."""
    whole: np.ndarray
    """It is of a count."""

    def quantile(self, probability: float) -> np.ndarray:
        errors = np.empty(len(self.values))
        for index, bands in enumerate(self.bands):
            own = self.band_of == index
            errors[own] = bands.scaled_quantile(self.forecasts.at(own), probability)
        found = self.forecasts.values + self.spreads * errors
        return _possible(found, self.floored, self.whole)

    def band(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and the upper ends. A band always holds the forecast itself."""
        lower = np.minimum(self.quantile((1 - level) / 2), self.values)
        return lower, np.maximum(self.quantile((1 + level) / 2), self.values)


@dataclass(frozen=True)
class Uncertainty:
    """What a model's held-out forecasts have shown of its errors."""

    bands: tuple[Bands, ...]
    """One for each target, or one for all."""
    correlation: float
    """Between the errors of different series at the same time."""

    @staticmethod
    def learn(
        facts: np.ndarray, values: np.ndarray, times: np.ndarray, stream: Stream, base: BaseForecast
    ) -> Uncertainty:
        """`times` are the step numbers that the held-out `values` forecast."""
        targets = len(base.scales)
        enough = np.bincount(facts["target"], minlength=targets).min() >= _ROWS_OF_TARGET
        count = targets if enough else 1
        forecasts = _described(facts, values, base, count)
        centre: Literal["mean", "median"] = "median" if stream.medians else "mean"
        errors = np.zeros(len(facts))
        found = []
        for index in range(count):
            own = facts["target"] % count == index
            bands = Bands.learn(forecasts.at(own), facts["actual"][own], stream.horizon, centre)
            spreads = bands.spreads(forecasts.at(own))
            errors[own] = (facts["actual"] - values)[own] / np.where(spreads > 0, spreads, np.inf)
            found.append(bands)
        return Uncertainty(tuple(found), _correlation(errors, times * targets + facts["target"]))

    def of(self, facts: np.ndarray, values: np.ndarray, base: BaseForecast) -> Distribution:
        forecasts = _described(facts, values, base, len(self.bands))
        band_of = facts["target"] % len(self.bands)
        spreads = np.empty(len(facts))
        for index, bands in enumerate(self.bands):
            spreads[band_of == index] = bands.spreads(forecasts.at(band_of == index))
        spreads = np.hypot(spreads, _MEAN_DEVIATION * facts["borrowed"])
        whole = np.array(base.counts)[facts["target"]]
        floored = _floored(facts, base)
        return Distribution(values, spreads, forecasts, self.bands, band_of, floored, whole)

    def dump(self) -> dict[str, Any]:
        return {"bands": [bands.dump() for bands in self.bands], "correlation": self.correlation}

    @staticmethod
    def load(state: Mapping[str, Any], stream: Stream, targets: int) -> Uncertainty:
        require_stored(len(state["bands"]) in (1, targets), "number of bands")
        correlation = serial.load(float, state["correlation"])
        require_stored(0 <= correlation <= 1, "correlation")
        bands = tuple(Bands.load(each, stream.horizon) for each in state["bands"])
        return Uncertainty(bands, correlation)


def forecast_values(
    facts: np.ndarray, corrections: np.ndarray, stream: Stream, base: BaseForecast
) -> np.ndarray:
    """Return each row's forecast, or NaN where its window was empty. A count's median is whole."""
    whole = np.array(base.counts)[facts["target"]] & stream.medians
    return _possible(facts["base"] + facts["unit"] * corrections, _floored(facts, base), whole)


def describe(
    values: np.ndarray,
    units: np.ndarray,
    levels: np.ndarray,
    steps: np.ndarray,
    counts: np.ndarray,
    clues: tuple[np.ndarray, np.ndarray],
) -> Forecasts:
    """Add the clues that every forecast has to two of the caller's own.

    The shape of a count's errors goes by its size. That of other errors goes by how far the
    forecast is from the series' level, as on a promotion.
    """
    small = np.where(units > 0, _SMALL * units, 1.0)
    lifts = np.log((np.abs(values) + small) / (levels + small))
    sizes = np.log((np.abs(values) + levels) / 2 + _SMALL**2)
    found = np.nan_to_num(np.column_stack([lifts, np.where(counts, sizes, 0), *clues]))
    return Forecasts(values, units, steps, np.where(counts, found[:, 1], found[:, 0]), found)


def _described(facts: np.ndarray, values: np.ndarray, base: BaseForecast, bands: int) -> Forecasts:
    """Targets that share their bands count as counts only if all of them are."""
    counts = np.array(base.counts)[facts["target"]] & (bands > 1 or all(base.counts))
    clues = facts["volatility"], np.log(facts["doubt"] + _SMALL)
    return describe(values, facts["unit"], facts["level"], facts["step"], counts, clues)


def _correlation(errors: np.ndarray, groups: np.ndarray) -> float:
    """Return the mean product of two errors of one group, beside the mean square."""
    errors = errors.clip(-_FURTHEST_ERROR, _FURTHEST_ERROR)
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    squares = errors @ errors
    pairs = counts @ (counts - 1)
    if not (pairs and squares):
        return 0.0
    products = np.square(np.bincount(members, errors)).sum() - squares
    return float(np.clip(products / pairs / (squares / len(errors)), 0, 1))


def _floored(facts: np.ndarray, base: BaseForecast) -> np.ndarray:
    """A target that was never negative stays so, unless it is in this window."""
    return np.array(base.nonnegative)[facts["target"]] & ~facts["negative"]


def _possible(values: np.ndarray, floored: np.ndarray, whole: np.ndarray) -> np.ndarray:
    values = np.where(whole, np.rint(values) + 0.0, values)  # adding makes -0.0 a plain zero
    return np.where(floored, np.maximum(values, 0), values)
