"""Preparing a forecast: its seasons and window, its base forecast, and the rows of its search."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import brentq

from pg_automl.common.errors import counted
from pg_automl.common.layout import Notice
from pg_automl.common.time_steps import Stream
from pg_automl.data.encoder import Input, Target
from pg_automl.data.probe import seeded_sample
from pg_automl.data.rows.holdout import Split
from pg_automl.data.rows.selection import Selection
from pg_automl.data.shards import Manifest
from pg_automl.data.steps import Description
from pg_automl.models.forecasters.chronos import tokens
from pg_automl.models.forecasters.forecaster import FURTHEST
from pg_automl.tasks.forecast.backtests import LEAST_HISTORY
from pg_automl.tasks.forecast.base import LearntBase, learn_base
from pg_automl.tasks.forecast.gathering import draw_origins
from pg_automl.tasks.forecast.hindsight import clean_series
from pg_automl.tasks.forecast.reading import training_series
from pg_automl.tasks.forecast.rows import ForecastRows, is_scorable, true_corrections
from pg_automl.tasks.forecast.seasons import choose_seasons, default_window
from pg_automl.tasks.streams.derived import DerivedPreparer, one_thread
from pg_automl.tasks.streams.learning import cycles_only
from pg_automl.tasks.workflow import FitInputs

_MOST_ROWS = 30_000
"""That the search is given. Forecasts from neighbouring origins say much the same."""
_FEWEST_ROWS_OF_TARGET = 1000
"""Each of many targets gets this many all the same."""
_WINDOW_VALUES = 6_000_000
"""In all the search's windows. Where they are long, fewer origins each forecast more steps."""
_FEWEST_ORIGINS = 200
"""However long the windows, fewer could neither train nor rank."""
_TOKENS_PER_SECOND = 150
"""Of the time that a pretrained network may take. One core reads about so many."""
_UNTIMED_SECONDS = 120
"""Without `max_seconds`, the pretrained forecaster gets as much work as in so many."""
_FEWEST_PRETRAINED_ORIGINS = 24
"""It is backtested from so many, however little time there is."""
_MOST_SHIFT = 0.01
"""Of the forecasts' size. Huber's loss is used where it would move them less than this."""


class ForecastPreparer(DerivedPreparer):
    base: LearntBase
    times: np.ndarray
    """For each row of the search, the number of the step that it forecasts."""
    effects: np.ndarray
    """For each row, what each feature adds to the forecast of exponential smoothing."""

    def __init__(self, inputs: FitInputs) -> None:
        seconds = inputs.backbones.seconds if inputs.backbones else math.inf
        self._pretrained_seconds = seconds if math.isfinite(seconds) else _UNTIMED_SECONDS
        super().__init__(inputs)

    @one_thread
    def select(self) -> Selection:
        how = self.how
        assert how.horizon
        series, stream = training_series(self.source, how, self.held_as_asked(), self.notices)
        seasons = choose_seasons(series)
        stream = replace(
            stream,
            window=how.window_size or default_window(series, seasons, how.horizon),
            loss="mae" if how.objective == "mae" else "mse",
            pretrained=how.pretrained and how.pretrained.strip(),
        )
        text = f"a forecast looks back {counted(stream.window, 'step')}"
        if seasons.shared != (1,):
            text += f", with a season of {' and '.join(map(str, seasons.shared))}"
        self.notices.append(Notice(text))

        self._cleaned = clean_series(series, stream, seasons.cycles, self.segments)
        if len(self._cleaned.shocks):
            values = counted(len(self._cleaned.shocks), "value")
            self.notices.append(Notice(f"not learnt from: {values} of one-off spikes or shocks"))
        asked = how.shaped or self.source.features or stream.pretrained or stream.holidays
        allow_naive = how.family in (None, "baseline") and not asked
        self.base = learn_base(self._cleaned.series, stream, seasons, allow_naive, self.segments)
        if self.base.naive:
            text = "the past did not foretell the changes, so the forecast is the latest value"
            self.notices.append(Notice(f"{text}; family => 'auto' searches all the same"))
            self.resolved["family"] = "baseline"

        self.stream = stream = replace(stream, nonnegative=all(self.base.searched.nonnegative))
        self.rows = ForecastRows(self.source, series, stream, self.base.searched, self.segments)
        self._add_sample(stream, seasons.shared[0])
        facts = self.rows.derived.facts.read()
        target = Target("correction", "number", center=(0.0,), scale=(1.0,))
        held = series.held_after(facts["origin"])
        selection = self.adopt(self.rows.derived, target, true_corrections(facts)[:, None], held)
        if how.objective == "likelihood" and _huber_keeps_the_mean(self.facts):
            self.stream = replace(stream, loss="huber")
        self.times = series.grid.steps_of(self.facts["origin"]) + self.facts["step"]
        self.effects = np.vstack(self.rows.effects or [])
        return selection

    def describe_split(self, split: Split) -> Description:
        """The stored members learn from the latest steps too, unless those are another table's."""
        return super().describe_split(replace(split, refitted=not self.source.layout.validation))

    def other_inputs(self, inputs: list[Input]) -> tuple[Input, ...]:
        """A category with one value, such as the name of the only target, says nothing."""
        times = [item for item in inputs if item.kind == "time"]
        others = [item for item in inputs if item.kind != "time" and len(item.categories) != 1]
        return (*others, *cycles_only(times))

    def write(self, folder: Path, check: Callable[[], None]) -> Manifest:
        manifest = self.rows.with_history(
            super().write(folder, check), folder, self._cleaned.series
        )
        del self.rows, self._cleaned  # the series are not needed while the search runs
        return manifest

    def _add_sample(self, stream: Stream, season: int) -> None:
        """Draw origins, and for each some steps that are spread over the horizon.

        No training forecast reaches a held-out step, and no held-out one a training step.
        """
        series = self._cleaned.series
        firsts, lasts = series.grid.bounds(series.known)
        least_ages = np.minimum(max(2 * season, LEAST_HISTORY), (lasts + 1 - firsts) // 3)
        targets = len(series.targets)
        most = max(_MOST_ROWS // targets, _FEWEST_ROWS_OF_TARGET)
        affordable = max(_WINDOW_VALUES // (stream.window * targets), _FEWEST_ORIGINS)
        count = min(most // min(stream.horizon, 2), affordable)  # two steps share a window's cost
        origins = draw_origins(series, firsts + least_ages, lasts - 1, count, stream.window)
        rows_of_origin = most / max(len(origins), 1)
        if not stream.pretrained:
            self._add_origins(origins, rows_of_origin, stream.horizon)
            return
        # Every trial is scored on the same rows, so they are as few as the slowest can forecast.
        held = series.held_after(origins)
        cost = targets * tokens(stream.window, stream.horizon, len(series.features))
        count = max(int(_TOKENS_PER_SECOND * self._pretrained_seconds / cost), 1)
        count = self.how.pretrained_rows or max(count, _FEWEST_PRETRAINED_ORIGINS)
        self.resolved["pretrained_rows"] = count
        scored = seeded_sample(origins[held], count)
        self._add_origins(origins[~held], rows_of_origin, stream.horizon)
        rows_of_origin *= held.sum() / max(len(scored), 1)
        self._add_origins(scored, rows_of_origin, stream.horizon, pretrained=True)
        text = f"{stream.pretrained} is backtested from {counted(len(scored), 'origin')}"
        self.notices.append(Notice(text))
        refitted = replace(self.base.refitted, digest=self.rows.digest)
        searched = replace(self.base.searched, digest=self.rows.digest)
        self.base = self.base._replace(searched=searched, refitted=refitted)

    def _add_origins(
        self, origins: np.ndarray, rows_of_origin: float, horizon: int, pretrained: bool = False
    ) -> None:
        series = self._cleaned.series
        count = min(max(int(rows_of_origin), 1), horizon)
        phases = np.random.default_rng(0).random((len(origins), 1))
        steps = ((np.arange(count) + phases) * horizon // count + 1).astype(np.int64)

        def wanted(facts: np.ndarray) -> np.ndarray:
            cells = np.minimum(facts["origin"] + facts["step"], series.grid.size - 1)
            one_side = series.held[cells] == series.held_after(facts["origin"])
            return is_scorable(facts) & one_side & ~self._cleaned.is_shock(facts)

        self.rows.add(origins, steps, wanted, series, pretrained)


def _huber_keeps_the_mean(facts: np.ndarray) -> bool:
    """Say whether the errors are even enough for a loss that no one origin can dominate.

    Huber's loss cuts each error's pull to one unit. Where the large errors are all on one side, as
    a slow mover's are, that would forecast too little.
    """
    errors = true_corrections(facts)
    centre = brentq(lambda at: (errors - at).clip(-1, 1).mean(), -FURTHEST, FURTHEST)
    ignored = errors - centre - (errors - centre).clip(-1, 1)
    sizes = np.maximum.reduce([np.abs(facts["base"]), facts["level"], facts["unit"]])
    shares = ignored * facts["unit"] / np.where(sizes > 0, sizes, 1)
    return bool(abs(shares.mean()) < _MOST_SHIFT)
