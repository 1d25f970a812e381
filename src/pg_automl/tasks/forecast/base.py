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
from pg_automl.common.time_steps import DAY, Stream
from pg_automl.data.lessons import Segments
from pg_automl.models.forecasters.linear_map import FEWEST_PAIRS, LinearMap, Pairs, tune
from pg_automl.models.history import ROW, SeriesHistory
from pg_automl.models.states import require_stored, stored_array
from pg_automl.models.windows import Windows, nan_mean
from pg_automl.tasks.forecast.gathering import draw_origins, gather_history
from pg_automl.tasks.forecast.grid import values_at
from pg_automl.tasks.forecast.seasons import MOST_CYCLES, MOST_LAGS, Seasons
from pg_automl.tasks.forecast.series import Series

_MOST_PAIRS = 60_000
"""Neighbouring windows overlap, so more would add little to the regression."""
_MOST_PAIR_VALUES = 12_000_000
"""The pairs are held in a segment's memory, and this is 50 MB of float32."""
_LEAST_GROWTH = 0.1
"""In scales. A map that was exact on the training steps must not promise certainty."""
_SAMPLED_CHANGES = 200_000
"""They give a median as well as all would."""
_DAYS_IN_CYCLE = {"day of month": 30, "days to month's end": 30, "day of year": 365, "month": 365}


@dataclass(frozen=True)
class BaseForecast:
    linear_map: LinearMap
    growth: np.ndarray
    """For each step ahead, the map's usual error, in units of a window's scale."""
    seasons: tuple[int, ...]
    """In steps, the shortest first. It is 1 where there is none."""
    cycles: tuple[int, ...]
    """The seasons that each window chooses among. With none, every window has the first of
    `seasons`, and is read just as it is."""
    scales: np.ndarray
    """For each target, the usual size of a change."""
    ratios: np.ndarray
    """For each target, the usual size of a change beside the value; or 0 if that means nothing."""
    nonnegative: tuple[bool, ...]
    """For each target, whether no value of it was negative."""
    counts: tuple[bool, ...]
    """For each target, whether they were all whole numbers too."""
    dates: tuple[str, ...]
    """The features of the calendar that members read."""
    digest: str = ""
    """Of the pretrained forecaster's weights, if there is one."""

    def windows(self, values: np.ndarray, target: int, horizon: int) -> Windows:
        """A series too young to have a scale takes one in proportion to its own size."""
        own = self.ratios[target] * nan_mean(np.abs(values))
        usual = np.where(own > 0, own, self.scales[target])
        return Windows(values, self.seasons[0], usual, self.cycles, horizon)

    def dump(self) -> dict[str, Any]:
        return {
            "linear_map": self.linear_map.state(),
            "growth": torch.from_numpy(self.growth),
            "seasons": self.seasons,
            "cycles": self.cycles,
            "scales": torch.from_numpy(self.scales),
            "ratios": torch.from_numpy(self.ratios),
            "nonnegative": self.nonnegative,
            "counts": self.counts,
            "dates": self.dates,
            "digest": self.digest,
        }

    @staticmethod
    def load(state: Mapping[str, Any], stream: Stream, targets: int) -> BaseForecast:
        linear_map = LinearMap(stream.horizon)
        linear_map.load(state["linear_map"])
        base = BaseForecast(
            linear_map,
            stored_array(state, "growth", (stream.horizon,)),
            serial.load(tuple[int, ...], state["seasons"]),
            serial.load(tuple[int, ...], state["cycles"]),
            stored_array(state, "scales", (targets,)),
            stored_array(state, "ratios", (targets,)),
            serial.load(tuple[bool, ...], state["nonnegative"]),
            serial.load(tuple[bool, ...], state["counts"]),
            serial.load(tuple[str, ...], state["dates"]),
            serial.load(str, state["digest"]),
        )
        require_stored(stream.horizon and len(linear_map.weights) <= stream.window, "linear map")
        require_stored((base.growth > 0).all() and (base.scales > 0).all(), "scale")
        require_stored(len(base.nonnegative) == len(base.counts) == targets, "number of targets")
        require_stored(len(base.seasons) in (1, 2), "number of seasons")
        require_stored(len(base.cycles) <= MOST_CYCLES, "number of seasons")
        require_stored(all(1 <= n <= MAX_WINDOW for n in base.seasons + base.cycles), "season")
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
    series: Series, stream: Stream, seasons: Seasons, allow_naive: bool, segments: Segments
) -> LearntBase:
    scales, ratios = np.array([_usual_change(series, values) for values in series.targets]).T.copy()
    season = seasons.shared[0]
    # A series must hold a few stretches of the lags' length to learn from.
    firsts, lasts = series.grid.bounds(series.known & ~series.held)
    length = int((lasts - firsts).max()) + 1
    lags = min(stream.window, MOST_LAGS, max(length // 3, season + 1))
    history = _whole_horizons(series, stream, seasons, lags, scales)
    (maps,) = segments.learn(history.save, [functools.partial(_learn_maps, lags, allow_naive)])
    nonnegative = tuple(not (values < 0).any() for values in series.targets)
    counts = tuple(
        never_negative and not (values != np.floor(values))[~np.isnan(values)].any()
        for never_negative, values in zip(nonnegative, series.targets, strict=True)
    )
    searched = BaseForecast(
        maps.searched,
        maps.growth,
        seasons.shared,
        seasons.cycles,
        scales,
        ratios * nonnegative,
        nonnegative,
        counts,
        _dates_to_read(series),
    )
    return LearntBase(searched, replace(searched, linear_map=maps.refitted), maps.naive)


def _whole_horizons(
    series: Series, stream: Stream, seasons: Seasons, lags: int, scales: np.ndarray
) -> SeriesHistory:
    """Sample the origins that have all the lags before them, and a whole horizon after."""
    firsts, lasts = series.grid.bounds(series.known)
    most = min(_MOST_PAIRS, _MOST_PAIR_VALUES // (stream.window + 2 * stream.horizon))
    origins = draw_origins(
        series, firsts + lags - 1, lasts - stream.horizon, most // len(scales) + 1, stream.window
    )
    targets = np.arange(len(scales)).repeat(len(origins))
    origins = np.tile(origins, len(scales))
    rows = np.zeros(len(origins), ROW)
    rows["held"] = series.held[origins + stream.horizon]
    rows["usual_scale"] = scales[targets]
    history = gather_history(series, origins, targets, rows, stream)
    return replace(history, season=seasons.shared[0], cycles=seasons.cycles)


def _dates_to_read(series: Series) -> tuple[str, ...]:
    """A place in the year or the month that has been seen only once is no more than a time."""
    names = series.calendar.names
    if not names:
        return ()
    grid = series.grid
    firsts, lasts = grid.bounds(series.known)
    times = grid.times(np.concatenate([firsts, lasts]), np.zeros(1, np.int64))
    days = np.ptp(grid.clock.local(times)) / DAY
    return tuple(name for name in names if days >= 2 * _DAYS_IN_CYCLE.get(name, 0))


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


def _usual_change(series: Series, values: np.ndarray) -> tuple[float, float]:
    """Return the median size of a change, or else 1; and its median share of the larger value.

    Changes of zero are left out.
    """
    cells = np.arange(0, len(values), len(values) // _SAMPLED_CHANGES + 1)
    cells = cells[~series.held[cells]]
    pairs = values_at(values, series.grid.cells(cells, np.array([-1, 0])))
    changes = np.abs(pairs[:, 1] - pairs[:, 0])
    changed = changes > 0
    if not changed.any():
        return 1.0, 0.0
    shares = changes[changed] / np.abs(pairs[changed]).max(1)
    return float(np.median(changes[changed])), float(np.median(shares))
