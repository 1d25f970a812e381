"""What the members of a forecast are given: a row for each origin, step ahead and target.

A member predicts how far the truth lies from the base forecast, in units of that forecast's usual
error on the row's window. So one model serves series of any size, and new ones. A family for tables
reads the row's features, and a forecaster reads its window.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.layout import Column, distinct_names
from pg_automl.common.limits import MAX_FORECASTS, check_limit
from pg_automl.common.time_steps import SECOND, Stream
from pg_automl.data.columns import Texts
from pg_automl.data.shards import Manifest, record_type
from pg_automl.data.spool import Spool
from pg_automl.models.forecasters.forecaster import FURTHEST, as_corrections
from pg_automl.models.forecasters.theta import ThetaFit
from pg_automl.models.history import ROW
from pg_automl.models.windows import Windows, nan_mean
from pg_automl.tasks.forecast.base import BaseForecast
from pg_automl.tasks.forecast.grid import values_at
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.streams.derived import DerivedRows

FACTS = np.dtype(
    [
        ("base", float),  # the forecast is this, plus `unit` times the members' prediction
        ("unit", float),
        ("actual", float),
        ("naive", float),  # the seasonal naive forecast
        ("naive_error", float),  # its mean error within the window
        ("origin", np.int64),  # a cell of the grid
        ("step", np.int32),
        ("target", np.int32),
        ("negative", bool),  # the window has a negative value
    ]
)
_BLOCK_VALUES = 1 << 19
"""Rows are computed for 4 MB of windows and features at a time."""
_FEATURES_PER_ROW = 16
"""Roughly. It only sizes those blocks."""


class ForecastRows:
    def __init__(self, spool: Spool, series: Series, stream: Stream, base: BaseForecast) -> None:
        self.series = series
        self._stream = stream
        self._base = base
        self._check = spool.check
        time = spool.layout.time
        assert time
        self._dated = time.kind == "time"
        given = list(spool.features.values())
        self._known_ahead = [(column, series.features[column.name].values) for column in given]

        names = [time.name, *(column.name for column in given), "history", "step", "target"]
        history, step, target = distinct_names(names)[-3:]
        features = [Column(history, "array"), Column(step, "number"), Column(target, "text")]
        if self._dated:
            features.append(time)
        features += [c.column if isinstance(c, Texts) else Column(c.name, "array") for c in given]
        self.derived = DerivedRows(spool, features, FACTS)
        codes = {column.name: column.codes for column in given if isinstance(column, Texts)}
        codes[target] = {column.name: index for index, column in enumerate(spool.layout.targets)}
        for name, column in self.derived.spool.features.items():
            if isinstance(column, Texts):
                column.codes = codes[name]

    def add(
        self,
        origins: np.ndarray,
        steps: np.ndarray,
        wanted: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
    ) -> None:
        """Add the rows for `steps`, which is (origins, steps ahead) and counts from 1.

        `wanted` picks among them, given their facts and the cells that they forecast.
        """
        targets = len(self.series.targets)
        hint = "Raise stride, or give a later since, or fewer series."
        check_limit("the number of values to forecast", steps.size * targets, MAX_FORECASTS, hint)
        per_origin = (self._stream.window + _FEATURES_PER_ROW * steps.shape[1]) * targets
        size = max(_BLOCK_VALUES // per_origin, 1)
        for start in range(0, len(origins), size):
            self._check()
            block = slice(start, start + size)
            cells = self.series.grid.cells(origins[block], steps[block])
            features, facts = self._compute(origins[block], steps[block], cells)
            kept = wanted(facts, cells.repeat(targets)) if wanted else slice(None)
            self.derived.append([values[kept] for values in features], facts[kept])

    def with_history(self, manifest: Manifest, folder: Path) -> Manifest:
        """Write, beside each shard of these rows, the values that its forecasters read."""
        shards = []
        for shard in manifest.shards:
            self._check()
            places = np.memmap(folder / shard.name, record_type(manifest.encoder), "r")["place"]
            first = int(places.min())
            facts = self.derived.facts.read(first, int(places.max()) + 1)[places - first]
            rows = np.zeros(len(facts), ROW)
            for name in ("step", "base", "unit"):
                rows[name] = facts[name]
            rows["held"] = self.series.held_after(facts["origin"])
            rows["usual_scale"] = self._base.scales[facts["target"]]
            history = self.series.history(
                facts["origin"], facts["target"], rows, self._stream, self._base.seasons[0]
            )
            path = folder / f"{shard.name}-history"
            history.save(path)
            size = shard.bytes + path.stat().st_size
            shards.append(replace(shard, bytes=size, history_name=path.name))
        return replace(manifest, shards=tuple(shards))

    def _compute(
        self, origins: np.ndarray, steps: np.ndarray, cells: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the rows' features, a column at a time, and their facts."""
        base = self._base
        grid = self.series.grid
        window_cells = grid.cells(origins, np.arange(1 - self._stream.window, 1))
        growth = base.growth[steps - 1]
        facts = np.zeros((*steps.shape, len(base.scales)), FACTS)
        facts["origin"] = origins[:, None, None]
        facts["step"] = steps[..., None]
        summaries = []
        relative_units = []
        for target, usual_scale in enumerate(base.scales):
            values = self.series.targets[target]
            windows = Windows(values_at(values, window_cells), base.seasons[0], usual_scale)
            own = facts[..., target]
            own["target"] = target
            own["base"] = self._mapped(windows, steps)
            own["unit"] = windows.scale[:, None] * growth
            own["actual"] = values_at(values, cells)
            own["naive"] = windows.seasonal_naive(steps)
            own["naive_error"] = windows.naive_error[:, None]
            own["negative"] = (windows.values < 0).any(1, keepdims=True)
            unit = np.where(own["unit"] > 0, own["unit"], usual_scale * growth)
            summaries.append(self._summaries(windows, steps, own, unit, usual_scale))
            relative_units.append(unit / usual_scale)

        facts = facts.ravel()
        features = [np.stack(summaries, 2).reshape(len(facts), -1), facts["step"], facts["target"]]
        if self._dated:
            features.append(grid.times(origins, steps).repeat(len(base.scales)) / SECOND)
        for column, values in self._known_ahead:
            if isinstance(column, Texts):
                features.append(np.where(cells >= 0, values[cells], -1).repeat(len(base.scales)))
                continue
            # The map has carried the feature's past effect forward, so its surprise is what counts.
            ahead = values_at(values, cells)[..., None]
            windows = Windows(values_at(values, window_cells), base.seasons[0], 1.0)
            surprise = ahead - self._mapped(windows, steps)[..., None]
            parts = np.broadcast_arrays(ahead, surprise, surprise / np.stack(relative_units, 2))
            features.append(np.stack(parts, -1).reshape(-1, len(parts)))
        return features, facts

    def _summaries(
        self,
        windows: Windows,
        steps: np.ndarray,
        facts: np.ndarray,
        unit: np.ndarray,
        usual_scale: float,
    ) -> np.ndarray:
        """Return (origins, steps, features): other guesses at the value, each as a correction to
        the base forecast; recent rises; and the size and the character of the series.

        Stored models read these by their order, so they cannot change without a migration.
        """
        seasons = self._base.seasons
        window = self._stream.window
        cycle = seasons[0] if seasons[0] > 1 else max(window // 8, 2)
        theta = ThetaFit(windows)
        same_phase = windows.earlier_seasons(seasons[0], steps)
        guesses = [
            windows.last[:, None],
            facts["naive"],
            theta.forecast(steps),
            *(theta.smoothed(alpha, steps) for alpha in (0.15, 0.5, 1.0)),
            same_phase[..., 1],
            nan_mean(same_phase),
            windows.earlier_seasons(seasons[-1], steps)[..., 0],
            *(windows.mean(1, before)[:, None] for before in (1, 2)),
            *(windows.mean(count)[:, None] for count in (4, cycle, window)),
        ]
        rises = [windows.mean(count) - windows.mean(count, cycle) for count in (1, 3, cycle)]
        zeros = np.where(np.isnan(windows.values), np.nan, windows.values == 0)
        columns = [
            *(np.nan_to_num((guess - facts["base"]) / unit) for guess in guesses),
            *(np.nan_to_num(rise[:, None] / unit) for rise in rises),
            np.arcsinh(facts["base"] / unit),
            np.log(unit / usual_scale),
            theta.alpha[:, None],
            nan_mean(zeros)[:, None],
        ]
        return np.stack(np.broadcast_arrays(*columns), -1).clip(-FURTHEST, FURTHEST)

    def _mapped(self, windows: Windows, steps: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self._base.linear_map.predict(windows), steps - 1, axis=1)


def true_corrections(facts: np.ndarray) -> np.ndarray:
    """Return what a member should predict for each row."""
    return as_corrections(facts["actual"], facts["base"], facts["unit"])


def is_scorable(facts: np.ndarray) -> np.ndarray:
    """Mask the rows that have both a base forecast and a true value."""
    return ~np.isnan(facts["actual"] - facts["base"])
