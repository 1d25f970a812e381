"""Totals of forecasts, over the steps so far or over series, and the quantiles of those totals.

Quantiles do not add up, and errors move together. So the same totals are backtested on the source's
own past, and their errors give the bands.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.time_steps import Stream
from pg_automl.tasks.forecast.bands import Bands, Forecasts
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.continuations import Continuations
from pg_automl.tasks.forecast.grid import Grid
from pg_automl.tasks.forecast.uncertainty import Distribution, describe

_BACKTEST_ROWS = 150_000
"""About so many values are forecast for the backtest."""
_FEWEST_ORIGINS = 6
_MOST_ORIGINS = 200
"""For each total. Errors at one origin are alike, so even a large table is given several."""
_FEWEST_TOTALS = 20
"""A backtest that cannot afford all the totals takes a sample of at least so many."""
_LARGEST_ERROR = 10.0
"""In spreads, where errors are averaged."""
_PARTS = ("forecast", "actual", "level", "spread", "variance", "step_variance", "count", "negative")
_SUMS = np.dtype([(name, float) for name in _PARTS])


def group_series(grid: Grid, origins: np.ndarray, kept: Sequence[int] | None) -> np.ndarray:
    """Number the total that each origin's series goes into, by the `kept` parts of its key.

    With None, each series is its own.
    """
    if kept is None:
        return np.arange(len(origins))
    series = grid.series_of(origins)
    numbers: dict[tuple[str | None, ...], int] = {}
    keys = (tuple(grid.keys(one)[part] for part in kept) for one in series.tolist())
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
    ends = grid.steps_of(origins)
    latest = np.full(len(numbers), np.iinfo(np.int64).min)
    np.maximum.at(latest, groups, ends)
    early = ends < latest[groups]
    if early.any():
        raise BadData(
            f"{grid.describe(series[early])} ends before others of its total, so their steps ahead "
            "are not the same",
            "Leave out the series that have ended. If a missing row means that nothing was sold, "
            "fit with missing_steps => 'zero'.",
        )
    return groups


def backtest_origins(
    ahead: Continuations, groups: np.ndarray, horizon: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending origins in the later half of the past, and the total that each goes into."""
    series = ahead.series
    sizes = np.bincount(groups) * horizon * len(series.targets)
    count = int(np.clip(_BACKTEST_ROWS // sizes.sum(), _FEWEST_ORIGINS, _MOST_ORIGINS))
    order = np.random.default_rng(0).permutation(len(sizes))
    affordable = np.searchsorted(sizes[order].cumsum() * count, _BACKTEST_ROWS, "right")
    chosen = np.isin(groups, order[: max(affordable, _FEWEST_TOTALS)]) & ~ahead.spread.any(0)

    nearest = max(min(horizon, series.length // 2), 1)
    reach = min(count * horizon, (series.length - nearest) // 2)
    offsets = -np.unique(np.linspace(nearest, nearest + reach, count).round().astype(np.int64))
    cells = series.grid.cells(ahead.origins[chosen], offsets[::-1])
    totals = groups[chosen, None] * len(offsets) + np.arange(len(offsets))
    usable = (cells >= 0) & series.known[cells]
    return cells[usable], np.unique(totals[usable], return_inverse=True)[1]


class RunningTotals:
    """Adds forecasts up as they arrive, for each total, step and target."""

    def __init__(self, origins: np.ndarray, totals: np.ndarray, horizon: int, targets: int) -> None:
        self._origins = origins
        self._totals = totals
        self._sums = np.zeros((totals.max(initial=-1) + 1, horizon, targets), _SUMS)
        self._errors = np.zeros(targets)
        self._counts = np.zeros(targets)

    def add(self, facts: np.ndarray, parts: Distribution) -> None:
        """Add those of some forecasts that are from this one's origins."""
        own = np.isin(facts["origin"], self._origins)
        facts = facts[own]
        spreads = parts.spreads[own]
        totals = self._totals[np.searchsorted(self._origins, facts["origin"])]
        terms = {
            "forecast": parts.values[own],
            "actual": facts["actual"],
            "level": facts["level"],
            "spread": spreads,
            "variance": spreads**2,
            "count": 1.0,
            "negative": ~parts.floored[own],
        }
        for name, values in terms.items():
            np.add.at(self._sums[name], (totals, facts["step"] - 1, facts["target"]), values)
        varied = spreads > 0
        errors = np.abs(facts["actual"] - parts.values[own])[varied] / spreads[varied]
        np.add.at(self._errors, facts["target"][varied], errors.clip(max=_LARGEST_ERROR))
        np.add.at(self._counts, facts["target"][varied], 1)

    @property
    def present(self) -> np.ndarray:
        """(totals, steps): which have any forecast."""
        return np.asarray((self._sums["count"] > 0).any(2))

    def sums(self, cumulative: bool, correlation: float) -> np.ndarray:
        """Return (the totals and steps that are present, targets).

        `step_variance` allows for the `correlation` between series, but for none between steps.
        """
        sums = self._sums.copy()
        together = sums["spread"] ** 2
        sums["step_variance"] = sums["variance"] + correlation * (together - sums["variance"])
        if cumulative:
            for name in _PARTS:
                sums[name] = sums[name].cumsum(1)
        return sums[self.present]

    def optimism(self, target: int) -> float:
        """Return how many times larger the parts' held-out errors were than these."""
        return self._counts[target] / self._errors[target] if self._errors[target] else 1.0


def total_distributions(
    ahead: RunningTotals,
    past: RunningTotals,
    cumulative: bool,
    correlation: float,
    stream: Stream,
    base: BaseForecast,
) -> list[Distribution]:
    """Return, for each target, the distribution of the totals that are present."""
    coming = ahead.sums(cumulative, correlation)
    earlier = past.sums(cumulative, correlation)
    found = []
    for target, is_count in enumerate(base.counts):
        scored = earlier["count"][:, target] > 0
        if not scored.any():
            raise BadData(
                "the source has too little history to backtest these totals",
                "Give more of each series' past.",
            )
        backtest = _described(earlier[:, target], past, is_count).at(scored)
        errors = (earlier["actual"][scored, target] - backtest.values) * past.optimism(target)
        # The model has learnt from this past, and may know what befell all the series on a date.
        varied = backtest.units > 0
        size = np.abs(errors[varied] / backtest.units[varied]).mean() if varied.any() else 0.0
        errors /= size if 0 < size < 1 else 1.0
        # Medians do not add up, so the bias of their sum is lasting.
        centre: Literal["mean"] | None = None if stream.medians else "mean"
        bands = Bands.learn(backtest, backtest.values + errors, stream.horizon, centre)

        forecasts = _described(coming[:, target], ahead, is_count)
        total = Distribution(
            forecasts.values,
            bands.spreads(forecasts),
            forecasts,
            (bands,),
            np.zeros(len(coming), np.int64),
            coming["negative"][:, target] == 0,
            np.full(len(coming), is_count),
        )
        if stream.medians:
            alone = coming["count"][:, target] == 1
            total = replace(total, values=np.where(alone, total.values, total.quantile(0.5)))
        found.append(total)
    return found


def _described(sums: np.ndarray, totals: RunningTotals, is_count: bool) -> Forecasts:
    """The more parts a total has, the more it matters how they move together."""
    units = np.sqrt(sums["step_variance"])
    parts = np.log(np.fmax(sums["spread"] / np.where(units > 0, units, np.inf), 1))
    steps = np.nonzero(totals.present)[1] + 1
    counts = np.full(len(sums), is_count)
    clues = parts, np.zeros(len(sums))
    return describe(sums["forecast"], units, sums["level"], steps, counts, clues)
