"""What a forecast learns before its search: the seasons, the window and a linear map.

The map is NLinear's (Zeng and others, "Are Transformers Effective for Time Series Forecasting?",
2023), solved as a ridge regression. The search's models then correct it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.limits import MAX_WINDOW
from pg_automl.common.streams import Forecaster
from pg_automl.data.probe import evenly
from pg_automl.data.streams.clock import calendar_seasons
from pg_automl.data.streams.grid import Grid, carried_forward, looked_up
from pg_automl.data.streams.matrices import packed
from pg_automl.data.streams.past import Past

_LONGEST_SEASON, _LONGEST_FOUND = 2016, 1000
_SHORTEST_WINDOW, _CYCLES, _MOST_LAGS = 32, 10, 720
_MOST_PAIRS, _MOST_VALUES, _FEWEST_PAIRS = 60_000, 25_000_000, 8
_BLOCK_VALUES = 1 << 20
_PENALTIES = 10.0 ** np.arange(-6, 2.1, 0.5)
"""Relative to the lags' mean square."""
_JUDGING_SHARE = 0.25
_CLEAR_GAIN, _SURE = 0.1, 3.0
"""A gain on the latest value counts if it is that large, or that many standard errors."""


@dataclass(frozen=True)
class Series:
    """A grid's targets, and which of its cells are held out."""

    grid: Grid
    targets: list[np.ndarray]
    held: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return ~np.logical_and.reduce([np.isnan(values) for values in self.targets])

    @property
    def length(self) -> int:
        """The steps that a typical series trains on."""
        firsts, lasts = self.grid.bounds(self.known & ~self.held)
        return int(np.median(self.grid.positions[lasts] - self.grid.positions[firsts])) + 1


def choose_seasons(series: Series) -> tuple[int, ...]:
    """The calendar's, where the series are long enough to show them; or else their own."""
    longest = min(series.length - 1, _LONGEST_SEASON)
    seasons = [s for s in calendar_seasons(series.grid.clock.step) if s <= longest]
    seasons = [s for s in seasons if s == seasons[0] or 2 * s <= series.length]
    return tuple(seasons) or (_own_season(series),)


def default_window(series: Series, seasons: tuple[int, ...], horizon: int) -> int:
    cycles = max(_CYCLES * seasons[0], 2 * seasons[-1])
    wanted = max(cycles, min(4 * horizon, _MOST_LAGS), _SHORTEST_WINDOW)
    return max(min(wanted, series.length, MAX_WINDOW), seasons[-1] + 3)


def learn_forecaster(
    series: Series, seasons: tuple[int, ...], window: int, horizon: int, may_rest: bool,
    check: Callable[[], None],
) -> tuple[Forecaster, Forecaster]:  # fmt: skip
    """That of the training cells, and that of all. One that `may_rest` can turn out `steady`."""
    training = [values[~series.held] for values in series.targets]
    scales = tuple(float(np.nan_to_num(_usual_change(values))) or 1.0 for values in training)
    pairs = _Pairs(series, seasons[0], window, horizon, scales, check)
    own = ~pairs.ends_held
    weights = final = _seasonal_weights(min(seasons[0], window), horizon)
    steady = False
    if own.sum() >= _FEWEST_PAIRS:
        lags, penalty, steady = pairs.choose(own)
        steady &= may_rest
        lags *= not steady
        weights, final = (pairs.solve(rows, lags, penalty) for rows in (own, np.ones_like(own)))
    growth = np.ones(horizon)
    if own.any():
        growth = np.abs(pairs.errors(own, weights)).mean(0)
        growth = np.maximum.accumulate(growth.clip(0.1))
    nonnegative = tuple(not (values < 0).any() for values in series.targets)
    learnt = Forecaster(
        horizon, seasons, packed(weights), tuple(growth.tolist()), scales, nonnegative, steady
    )
    return learnt, replace(learnt, weights=packed(final))


class _Pairs:
    """Windows, each with the whole horizon after it: less their latest value, and scaled."""

    def __init__(
        self, series: Series, season: int, window: int, horizon: int, scales: tuple[float, ...],
        check: Callable[[], None],
    ) -> None:  # fmt: skip
        grid, known, self._season, self._horizon = series.grid, series.known, season, horizon
        lags = min(window, _MOST_LAGS, max(series.length // 3, season + 1))
        most = min(_MOST_PAIRS, _MOST_VALUES // (window + 2 * horizon)) // len(scales) + 1
        firsts, lasts = grid.bounds(known)
        cells = np.flatnonzero(known)
        whose = np.searchsorted(firsts, cells, "right") - 1
        since, left = (grid.positions[cells] - grid.positions[e[whose]] for e in (firsts, lasts))
        origins = evenly(cells[(since >= lags - 1) & (-left >= horizon)], most)
        empty = np.empty((0, horizon), np.float32)
        parts = [(origins[:0], np.empty((0, lags), np.float32), empty, empty)]
        size = max(_BLOCK_VALUES // (window + horizon), 1)
        for start in range(0, len(origins), size):
            check()
            block = origins[start : start + size]
            around = grid.cells(block, np.arange(1 - window, horizon + 1))
            ahead = np.broadcast_to(np.arange(1, horizon + 1), (len(block), horizon))
            for values, usual in zip(series.targets, scales, strict=True):
                found = looked_up(values, around)
                past = Past(found[:, :window], season, usual)
                after = carried_forward(np.column_stack([past.last, found[:, window:]]))[:, 1:]
                naive = past.seasonal_naive(season, ahead)
                kept = (past.scale > 0) & ~np.isnan(past.last + found[:, window:].T).all(0)
                sides = past.lags(lags), after - past.last[:, None], naive - past.last[:, None]
                scaled = ((side[kept] / past.scale[kept, None]).clip(-1e6, 1e6) for side in sides)
                parts.append((block[kept], *(side.astype(np.float32) for side in scaled)))
        origins, self._x, self._y, self._naive = map(np.concatenate, zip(*parts, strict=True))
        self._steps = grid.steps[origins]
        ends = np.searchsorted(grid.positions, grid.positions[origins] + horizon, "right") - 1
        self.ends_held = series.held[ends]
        if (~self.ends_held).any():  # a quiet window before a burst must not drown out the others
            sizes = np.maximum(*(np.abs(side).mean(1) for side in (self._x, self._y)))
            excess = (sizes / (5 * np.median(sizes[~self.ends_held]) or 1)).clip(1)[:, None]
            for side in (self._x, self._y, self._naive):
                side /= excess

    def choose(self, rows: np.ndarray) -> tuple[int, float, bool]:
        """The lags and the penalty that do best on the latest of `rows`, having learnt from the
        earlier; and whether the latest value does about as well."""
        most = self._x.shape[1]
        split = np.quantile(self._steps[rows], 1 - _JUDGING_SHARE)
        early, late = rows & (self._steps <= split - self._horizon), rows & (self._steps > split)
        if min(early.sum(), late.sum()) < _FEWEST_PAIRS:
            return min(most, max(self._season, int(rows.sum()) // 4)), 0.01, False
        learning, (gram, moment) = self._moments(early), self._moments(late)
        found = []
        for lags in {most >> halvings for halvings in range(4)} | {min(self._season + 1, most)}:
            if lags >= min(self._season, most, 2):
                solution, own = _ridge(*learning, lags), slice(most - lags, None)
                for penalty in _PENALTIES.tolist():
                    w = solution(penalty)
                    error = (w * (gram[own, own] @ w - 2 * moment[own])).sum()
                    found.append((error, lags, penalty))
        _, lags, penalty = min(found)
        plain = np.square(self._y[late]).mean(1)
        rivals = self.errors(late, _ridge(*learning, lags)(penalty)), (self._y - self._naive)[late]
        gains = (plain - np.square(errors).mean(1) for errors in rivals)
        steady = not any(self._is_real(gain, plain, self._steps[late]) for gain in gains)
        return lags, penalty, steady

    def solve(self, rows: np.ndarray, lags: int, penalty: float) -> np.ndarray:
        return _ridge(*self._moments(rows), lags)(penalty)

    def errors(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._y[rows] - self._x[rows, self._x.shape[1] - len(weights) :] @ weights

    def _moments(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self._x[rows].astype(np.float64)
        return x.T @ x / len(x), x.T @ self._y[rows] / len(x)

    def _is_real(self, gains: np.ndarray, errors: np.ndarray, steps: np.ndarray) -> bool:
        """Forecasts that overlap err together, so stretches of time are what is counted."""
        count = int(np.clip(np.ptp(steps) // self._horizon, 3, 10))
        stretches = np.array_split(gains[np.argsort(steps, kind="stable")], min(count, len(gains)))
        means = np.array([stretch.mean() for stretch in stretches])
        sure = means.mean() > _SURE * means.std(ddof=1) / np.sqrt(len(means))
        return bool(sure or gains.mean() > _CLEAR_GAIN * errors.mean())


def _ridge(gram: np.ndarray, moment: np.ndarray, lags: int) -> Callable[[float], np.ndarray]:
    """Maps a penalty to the weights of the latest `lags`."""
    own = slice(len(gram) - lags, None)
    squares, axes = np.linalg.eigh(gram[own, own])
    turned, unit = axes.T @ moment[own], squares.sum() / max(lags, 1) or 1.0
    return lambda penalty: axes @ (turned / (squares[:, None] + penalty * unit))


def _seasonal_weights(season: int, horizon: int) -> np.ndarray:
    return np.eye(season)[:, np.arange(horizon) % season]


def _usual_change(values: np.ndarray) -> float:
    changes = np.abs(np.diff(values[~np.isnan(values)]))
    return float(np.median(changes[changes > 0])) if changes.any() else 0.0


def _own_season(series: Series) -> int:
    """The lag at which the autocorrelation, having fallen, has climbed highest again."""
    grid, length = series.grid, min(series.length, 8 * _LONGEST_FOUND)
    if length < 12:
        return 1
    lasts = evenly(grid.bounds(series.known & ~series.held)[1], 16)
    cells = grid.cells(lasts, np.arange(1 - length, 1))
    values = np.vstack([looked_up(target, cells) for target in series.targets[:8]])
    total, times = np.zeros(length), np.linspace(-1, 1, length)
    for row in values:
        if (known := ~np.isnan(row)).sum() > length / 2 and np.ptp(row[known]):
            rest = np.nan_to_num(row - np.polyval(np.polyfit(times[known], row[known], 1), times))
            power = np.abs(np.fft.rfft(rest, 2 * length)) ** 2
            total += np.fft.irfft(power)[:length] / (rest @ rest or 1)
    correlations = total[: min(length // 4, _LONGEST_FOUND) + 1] / (total[0] or 1)
    risen = correlations - np.minimum.accumulate(correlations) > 0.4
    return max(int(np.where(risen & (correlations > 0.3), correlations, 0).argmax()), 1)
