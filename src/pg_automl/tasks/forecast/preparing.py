"""Preparing a forecast: its split, its seasons and window, its base forecast, and its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pg_automl.common.errors import counted
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Input, Target
from pg_automl.data.probe import seeded_sample
from pg_automl.data.rows.selection import Selection
from pg_automl.data.shards import Manifest
from pg_automl.tasks.forecast.backtests import LEAST_HISTORY
from pg_automl.tasks.forecast.base import LearntBase, learn_base
from pg_automl.tasks.forecast.reading import training_series
from pg_automl.tasks.forecast.rows import ForecastRows, is_scorable, true_corrections
from pg_automl.tasks.forecast.seasons import choose_seasons, default_window
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.streams.derived import DerivedPreparer, one_thread
from pg_automl.tasks.streams.learning import cycles_only

_MOST_ROWS = 60_000
"""That the search is given. Forecasts from neighbouring origins say much the same."""
_FEWEST_ROWS_OF_TARGET = 1000
"""Each of many targets gets this many all the same."""


class ForecastPreparer(DerivedPreparer):
    base: LearntBase

    @one_thread
    def select(self) -> Selection:
        how = self.how
        assert how.horizon
        series, stream = training_series(self.source, how, self.held_as_asked(), self.notices)

        seasons = choose_seasons(series)
        window = how.window_size or default_window(series, seasons, how.horizon)
        self.stream = replace(stream, window=window)
        text = f"a forecast looks back {counted(window, 'step')}"
        if seasons != (1,):
            text += f", with a season of {' and '.join(map(str, seasons))}"
        self.notices.append(Notice(text))

        allow_naive = how.family in (None, "baseline") and not (how.shaped or self.source.features)
        self.base = learn_base(series, self.stream, seasons, allow_naive, self.segments)
        if self.base.naive:
            text = "the past did not foretell the changes, so the forecast is the latest value"
            self.notices.append(Notice(f"{text}; family => 'auto' searches all the same"))
            self.resolved["family"] = "baseline"

        self._rows = ForecastRows(self.source, series, self.stream, self.base.searched)
        self._add_sample(series, seasons[0], how.horizon)
        facts = self._rows.derived.facts.read()
        target = Target("correction", "number", center=(0.0,), scale=(1.0,))
        held = series.held_after(facts["origin"])
        return self.adopt(self._rows.derived, target, true_corrections(facts)[:, None], held)

    def other_inputs(self, inputs: list[Input]) -> tuple[Input, ...]:
        """A category with one value, such as the name of the only target, says nothing."""
        times = [item for item in inputs if item.kind == "time"]
        others = [item for item in inputs if item.kind != "time" and len(item.categories) != 1]
        return (*others, *cycles_only(times))

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        return self._rows.with_history(super().write(folder, check), folder)

    def _add_sample(self, series: Series, season: int, horizon: int) -> None:
        """Draw origins, and for each some steps that are spread over the horizon.

        No training forecast reaches a held-out step, and no held-out one a training step.
        """
        least_age = min(max(2 * season, LEAST_HISTORY), series.length // 3)
        origins = np.flatnonzero(series.known & (series.grid.ages(series.known) > least_age))
        most = max(_MOST_ROWS // len(series.targets), _FEWEST_ROWS_OF_TARGET)
        origins = seeded_sample(origins, most // min(horizon, 2))  # two steps share a window's cost
        count = min(max(most // max(len(origins), 1), 1), horizon)
        phases = np.random.default_rng(0).random((len(origins), 1))
        steps = ((np.arange(count) + phases) * horizon // count + 1).astype(np.int64)

        def wanted(facts: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return is_scorable(facts) & (series.held[cells] == series.held_after(facts["origin"]))

        self._rows.add(origins, steps, wanted)
