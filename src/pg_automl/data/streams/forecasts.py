"""A forecast as rows of a table: one for each origin, step ahead and target.

A row's number is how far the truth lies from the linear map's forecast, in units of that map's
usual error on that window. So one model serves series of any size, and new ones.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Column, distinct_names
from pg_automl.common.limits import MAX_FORECASTS, check_limit
from pg_automl.common.streams import SECOND, Forecaster, Stream, require
from pg_automl.data.columns import Spooled, Texts
from pg_automl.data.spool import Spool
from pg_automl.data.streams.derived import Derived
from pg_automl.data.streams.grid import Grid, looked_up, row_means
from pg_automl.data.streams.matrices import unpacked
from pg_automl.data.streams.past import Past
from pg_automl.data.streams.theta import Theta

FACTS = np.dtype(
    [
        *((name, float) for name in ("base", "unit", "actual", "naive", "naive_error", "time")),
        ("origin", np.int64),
        ("step", np.int32),
        ("target", np.int32),
        ("negative", bool),
    ]
)
"""The forecast is `base`, plus `unit` times the prediction."""
FURTHEST = 30.0
"""In units. No feature or training target is larger."""
_BLOCK_VALUES = 1 << 19


class ForecastRows:
    def __init__(
        self, spool: Spool, grid: Grid, targets: list[np.ndarray], stream: Stream,
        forecaster: Forecaster,
    ) -> None:  # fmt: skip
        """`targets` has each one's value in each cell."""
        self._grid, self._targets, self._forecaster = grid, targets, forecaster
        self._window, self._weights = stream.window, unpacked(forecaster.weights)
        sound = len(self._weights) <= stream.window and len(targets) == len(forecaster.scales)
        require(sound, "forecaster")
        self._check, time = spool.check, spool.layout.time
        assert time
        given = [column for column in spool.features.values() if column.name != time.name]
        self._ahead = [(column, _in_cells(grid, column)) for column in given]
        self._dated = time.kind == "time"
        names = [time.name, *(column.name for column in given), "history", "step", "target"]
        history, step, target = distinct_names(names)[-3:]
        features = [Column(history, "array"), Column(step, "number"), Column(target, "text")]
        features += [time] * self._dated
        features += [c.column if isinstance(c, Texts) else Column(c.name, "array") for c in given]
        self.derived = Derived(spool, features, FACTS)
        codes = {column.name: column.codes for column in given if isinstance(column, Texts)}
        codes[target] = {column.name: at for at, column in enumerate(spool.layout.targets)}
        for name, own in codes.items():
            column = self.derived.column(name)
            assert isinstance(column, Texts)
            column.codes = own

    def add(
        self, origins: np.ndarray, ahead: np.ndarray,
        wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> None:  # fmt: skip
        """`ahead` is (origins, steps), from 1. `wanted` picks rows by their facts and cells."""
        hint = "Raise stride, or give a later since, or fewer series."
        count = ahead.size * len(self._targets)
        check_limit("the number of values to forecast", count, MAX_FORECASTS, hint)
        each = (self._window + 16 * ahead.shape[1]) * len(self._targets)
        for start in range(0, len(origins), size := max(_BLOCK_VALUES // each, 1)):
            self._check()
            block, steps = origins[start : start + size], ahead[start : start + size]
            cells = self._grid.cells(block, steps)
            features, facts = self._rows(block, steps, cells)
            kept = wanted(facts, cells.repeat(len(self._targets))) if wanted else slice(None)
            self.derived.append([values[kept] for values in features], facts[kept])

    def _rows(
        self, origins: np.ndarray, ahead: np.ndarray, cells: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        forecaster, season = self._forecaster, self._forecaster.seasons[0]
        behind = self._grid.cells(origins, np.arange(1 - self._window, 1))
        facts = np.zeros((*ahead.shape, len(self._targets)), FACTS)
        histories, units = [], []
        for index, (values, usual) in enumerate(zip(self._targets, forecaster.scales, strict=True)):
            past, own = Past(looked_up(values, behind), season, usual), facts[..., index]
            growth = np.array(forecaster.growth)[ahead - 1]
            own["base"] = past.mapped(self._weights, ahead)
            own["unit"] = past.scale[:, None] * growth
            own["actual"], own["target"] = looked_up(values, cells), index
            own["naive"] = past.seasonal_naive(season, ahead)
            own["naive_error"] = past.naive_error[:, None]
            own["negative"] = (past.values < 0).any(1, keepdims=True)
            units.append(np.where(past.scale > 0, past.scale, usual)[:, None] * growth)
            histories.append(self._history(past, ahead, own, units[-1], usual))
        facts["origin"], facts["step"] = origins[:, None, None], ahead[..., None]
        facts["time"] = self._grid.times(origins, ahead)[..., None]
        relative = np.stack(units, 2) / forecaster.scales
        facts = facts.ravel()
        features = [np.stack(histories, 2).reshape(len(facts), -1), facts["step"], facts["target"]]
        features += [facts["time"] / SECOND] * self._dated
        for column, values in self._ahead:
            if isinstance(column, Texts):
                features.append(np.where(cells >= 0, values[cells], -1).repeat(len(self._targets)))
                continue
            # The map has carried the feature's past effect forward, so it is the rest that counts.
            then = looked_up(values, cells)
            news = then - Past(looked_up(values, behind), season, 1.0).mapped(self._weights, ahead)
            then, news = then[..., None], news[..., None]
            parts = np.broadcast_arrays(then, news, news / relative)
            features.append(np.stack(parts, -1).reshape(-1, 3))
        return features, facts

    def _history(
        self, past: Past, ahead: np.ndarray, facts: np.ndarray, unit: np.ndarray, usual: float
    ) -> np.ndarray:
        """(origins, steps, features). The first three are what `models.baseline` reads."""
        seasons, window = self._forecaster.seasons, self._window
        cycle = seasons[0] if seasons[0] > 1 else max(window // 8, 2)
        same, longer = (past.seasons_back(season, ahead) for season in (seasons[0], seasons[-1]))
        theta, last = Theta(past.carried, seasons[0]), past.last[:, None]
        baselines = [last, facts["naive"], theta.forecast(ahead)]
        levels = [
            *([last] * 3 if self._forecaster.steady else baselines),
            *theta.levels(ahead),
            same[..., 1], row_means(same), longer[..., 0],
            *(past.mean(1, before)[:, None] for before in (1, 2)),
            *(past.mean(count)[:, None] for count in (4, cycle, window)),
        ]  # fmt: skip
        rises = [past.mean(count) - past.mean(count, cycle) for count in (1, 3, cycle)]
        columns = [np.nan_to_num((level - facts["base"]) / unit) for level in levels]
        columns += [np.nan_to_num(rise[:, None] / unit) for rise in rises]
        columns += [
            np.arcsinh(facts["base"] / unit),
            np.log(unit / usual),
            theta.rate[:, None],
            row_means(np.where(np.isnan(past.values), np.nan, past.values == 0))[:, None],
        ]
        return np.stack(np.broadcast_arrays(*columns), -1).clip(-FURTHEST, FURTHEST)


def corrections(facts: np.ndarray) -> np.ndarray:
    """What a model should predict. It has no say after a flat window."""
    unit = np.where(facts["unit"] > 0, facts["unit"], np.inf)
    return ((facts["actual"] - facts["base"]) / unit).clip(-FURTHEST, FURTHEST)


def target_cells(spool: Spool, grid: Grid, rows: int) -> list[np.ndarray]:
    """Each target's value in each cell, going by the spool's first `rows` alone."""
    found = []
    for column in spool.targets:
        values = column.finite_numbers()
        values[rows:] = np.nan
        if (np.abs(values) > 1e100).any():
            raise BadData(f'target "{column.name}" has a value too large to compute with')
        found.append(grid.means(values))
    return found


def _in_cells(grid: Grid, column: Spooled) -> np.ndarray:
    if isinstance(column, Texts):
        return column.disk.read()[grid.rows]
    return grid.means(column.finite_numbers())
