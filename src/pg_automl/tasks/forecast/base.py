"""The base forecast, which all the models of a search share and which their members correct.

It is the linear map, with the usual size of its errors. A segment learns it before the first round.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pg_automl.common import serial
from pg_automl.common.limits import MAX_WINDOW
from pg_automl.common.time_steps import Stream
from pg_automl.data.lessons import Segments
from pg_automl.data.probe import seeded_sample
from pg_automl.models.forecasters.linear_map import FEWEST_PAIRS, LinearMap, Pairs, tune
from pg_automl.models.history import ROW, SeriesHistory
from pg_automl.models.states import require_stored, stored_array
from pg_automl.tasks.forecast.seasons import MOST_LAGS
from pg_automl.tasks.forecast.series import Series

_MOST_PAIRS = 60_000
"""Neighbouring windows overlap, so more would add little to the regression."""
_MOST_PAIR_VALUES = 25_000_000
"""The pairs are held in a segment's memory, and this is 100 MB of float32."""
_LEAST_GROWTH = 0.1
"""In scales. A map that was exact on the training steps must not promise certainty."""


@dataclass(frozen=True)
class BaseForecast:
    linear_map: LinearMap
    growth: np.ndarray
    """For each step ahead, the map's usual error, in units of a window's scale."""
    seasons: tuple[int, ...]
    """In steps, the shortest first. It is 1 where there is none."""
    scales: np.ndarray
    """For each target, the usual scale of a window."""
    nonnegative: tuple[bool, ...]
    """For each target, whether no value of it was negative."""

    def dump(self) -> dict[str, Any]:
        return {
            "linear_map": self.linear_map.state(),
            "growth": torch.from_numpy(self.growth),
            "seasons": self.seasons,
            "scales": torch.from_numpy(self.scales),
            "nonnegative": self.nonnegative,
        }

    @staticmethod
    def load(state: Mapping[str, Any], stream: Stream, targets: int) -> BaseForecast:
        linear_map = LinearMap(stream.horizon)
        linear_map.load(state["linear_map"])
        base = BaseForecast(
            linear_map,
            stored_array(state, "growth", (stream.horizon,)),
            serial.load(tuple[int, ...], state["seasons"]),
            stored_array(state, "scales", (targets,)),
            serial.load(tuple[bool, ...], state["nonnegative"]),
        )
        require_stored(stream.horizon and len(linear_map.weights) <= stream.window, "linear map")
        require_stored((base.growth > 0).all() and (base.scales > 0).all(), "scale")
        require_stored(len(base.nonnegative) == targets, "number of targets")
        require_stored(len(base.seasons) in (1, 2), "number of seasons")
        require_stored(all(1 <= season <= MAX_WINDOW for season in base.seasons), "season")
        return base


class LearntBase(NamedTuple):
    searched: BaseForecast
    """It has learnt from the training steps, so the search can be scored on the others."""
    refitted: BaseForecast
    """It has learnt from the held-out steps too."""
    naive: bool
    """Nothing foretold the changes, so both only repeat the last value."""


class _Maps(NamedTuple):
    searched: LinearMap
    refitted: LinearMap
    growth: np.ndarray
    naive: bool


def learn_base(
    series: Series, stream: Stream, seasons: tuple[int, ...], allow_naive: bool, segments: Segments
) -> LearntBase:
    scales = np.array([_median_change(values[~series.held]) for values in series.targets])
    # A series must hold a few stretches of the lags' length to learn from.
    lags = min(stream.window, MOST_LAGS, max(series.length // 3, seasons[0] + 1))
    history = _whole_horizons(series, stream, seasons[0], lags, scales)
    (maps,) = segments.learn(history.save, [functools.partial(_learn_maps, lags, allow_naive)])
    nonnegative = tuple(not (values < 0).any() for values in series.targets)
    searched = BaseForecast(maps.searched, maps.growth, seasons, scales, nonnegative)
    return LearntBase(searched, replace(searched, linear_map=maps.refitted), maps.naive)


def _whole_horizons(
    series: Series, stream: Stream, season: int, lags: int, scales: np.ndarray
) -> SeriesHistory:
    """Sample the origins that have all the lags before them, and a whole horizon after."""
    grid = series.grid
    cells = np.flatnonzero(series.known)
    firsts, lasts = grid.bounds(series.known)
    own = np.searchsorted(firsts, cells, "right") - 1
    before = cells - firsts[own]
    after = lasts[own] - cells
    most = min(_MOST_PAIRS, _MOST_PAIR_VALUES // (stream.window + 2 * stream.horizon))
    origins = seeded_sample(
        cells[(before >= lags - 1) & (after >= stream.horizon)], most // len(scales) + 1
    )
    targets = np.arange(len(scales)).repeat(len(origins))
    origins = np.tile(origins, len(scales))
    ends = origins + stream.horizon
    rows = np.zeros(len(origins), ROW)
    rows["held"] = series.held[ends]
    rows["usual_scale"] = scales[targets]
    return series.history(origins, targets, rows, stream, season)


def _learn_maps(lags: int, allow_naive: bool, path: Path, check: Callable[[], object]) -> _Maps:
    """Learn from the saved history. This runs on a segment."""
    history = SeriesHistory.load(path)
    pairs = Pairs.of(history, lags)
    training = pairs.training
    searched = LinearMap(history.horizon, min(history.season, history.window))
    refitted = searched
    naive = False
    if len(training) >= FEWEST_PAIRS:
        check()
        tuning = tune(training, history.season)
        naive = allow_naive and not tuning.beats_naive
        chosen = 0 if naive else tuning.lags
        searched = LinearMap(history.horizon, chosen, tuning.penalty)
        refitted = LinearMap(history.horizon, chosen, tuning.penalty)
        for _ in itertools.chain(searched.learn(training), refitted.learn(pairs)):
            check()
    growth = np.ones(history.horizon)
    if len(training) and len(searched.weights) <= lags:
        errors = np.abs(training.errors(searched.weights)).mean(0, dtype=np.float64)
        growth = np.maximum.accumulate(errors.clip(_LEAST_GROWTH))
    return _Maps(searched, refitted, growth, naive)


def _median_change(values: np.ndarray) -> float:
    """Return the median size of a change, leaving out those of zero; or 1 if all are."""
    changes = np.abs(np.diff(values[~np.isnan(values)]))
    return float(np.median(changes[changes > 0])) if changes.any() else 1.0
