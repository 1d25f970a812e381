"""Finding the bad values and the past shocks in windows, and putting usual values in their place.

A shock is an episode several times as far from the seasonal pattern as the third largest of its
window. What happens more often than that, such as a promotion or a slow mover's sale, is the
series' nature. An episode that is still going on is a new level, and stays too.
"""

from __future__ import annotations

import numpy as np

from pg_automl.models.windows import by_phase, forward_filled, nan_mean, nan_quantile, repeated

_MOST_SHOCKS = 2
_STEPS_PER_SHOCK = 240
"""A window can hold two shocks, and one more for every so many steps."""
_LEAST_FACTOR = 3.0
_MOST_FACTOR = 20.0
"""A shock is so many times the size of the largest ordinary episode: the first where errors are
normal, and up to the second where their tail is heavy."""
_USUAL_SHARE = 0.75
"""This quantile of the residuals is their usual size, so shocks may fill a quarter of a window."""
_FAR = 2.0
"""An episode is of residuals over so many times the usual size, as 2% of normal ones are."""
_EDGE = 0.15
"""Of a shock's peak. A smaller residual beside it is no part of it."""
_ROUNDING = 1e-3
"""Of the level. In a series without noise, a smaller residual is no episode."""
_UPWARDS = 2.0
"""A peak must be so many times larger than a dip. Sales are skewed, and their peaks count towards
their mean."""
_EXCUSE = 30.0
"""A residual that may have a reason must be so many times larger again to be a shock."""


def without_shocks(
    values: np.ndarray, cycles: tuple[int, ...], excused: np.ndarray | None = None
) -> np.ndarray:
    """Return windows with their shocks replaced. Nothing outside a window is read.

    `excused` marks the steps at which something known, such as a holiday, may explain a value.
    """
    if values.shape[1] < 3:
        return values
    seasons = sorted(cycle for cycle in cycles if 1 < cycle < values.shape[1])
    pattern, seen_once = _pattern(values, seasons)
    residuals = values - pattern
    doubt = np.where(seen_once if excused is None else seen_once | excused, _EXCUSE, 1.0)
    doubt[residuals > 0] *= _UPWARDS
    level = nan_quantile(np.abs(values), 0.5)
    most = _MOST_SHOCKS + values.shape[1] // _STEPS_PER_SHOCK
    season = seasons[0] if seasons else 1
    struck, shocks = _episodes(residuals, doubt, level, most, max(season // 2, 1))
    if seasons:
        # The latest season was struck where the one before was, so this has not ended either.
        again = struck[:, season:] & struck[:, :-season]
        onsets = np.where(again[:, -season:].any(1), again.argmax(1) - season, values.shape[1])
        shocks &= np.arange(values.shape[1]) < onsets[:, None]
    shocks |= _spikes(np.where(shocks, np.nan, residuals), doubt, level, most)
    shaken = np.flatnonzero(shocks.any(1))
    if not len(shaken):
        return values
    ordinary = np.where(shocks[shaken], np.nan, residuals[shaken])
    before = forward_filled(ordinary)
    after = forward_filled(ordinary[:, ::-1])[:, ::-1]
    bridged = nan_mean(np.stack([before, after], -1))
    lowest = np.fmin.reduce(np.where(shocks[shaken], np.nan, values[shaken]), 1, keepdims=True)
    usual = np.fmax(pattern[shaken] + bridged, np.minimum(lowest, 0))
    cleaned = values.copy()
    cleaned[shaken] = np.where(shocks[shaken], usual, values[shaken])
    return cleaned


def _pattern(values: np.ndarray, seasons: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a line and seasons that a few values cannot move; and the steps whose phase of the
    shortest season the window has only once."""
    pattern = _resistant_line(values, seasons[0] if seasons else 1)
    seen_once = np.zeros(values.shape, bool)
    for season in seasons:
        phases = np.sort(by_phase(values - pattern, season), axis=2)
        counts = (~np.isnan(phases)).sum(2, keepdims=True)
        lower = np.take_along_axis(phases, (counts - 1).clip(0) // 2, 2)
        upper = np.take_along_axis(phases, counts // 2, 2)
        # Of two middle values, one may be the shock, so the pattern is only what both show.
        shown = np.where(counts > 1, np.clip(0, lower, upper), 0)
        pattern += repeated(shown[..., 0], values.shape[1])
        if season == seasons[0]:
            seen_once = repeated(counts[..., 0] == 1, values.shape[1])
    return pattern, seen_once


def _resistant_line(values: np.ndarray, season: int) -> np.ndarray:
    """Return a line whose slope is the median rise over a whole number of seasons."""
    window = values.shape[1]
    slopes = np.full(len(values), np.nan)
    for lag in (max(window // (3 * season), 1) * season, season):  # the second is for young series
        young = np.isnan(slopes)
        slopes[young] = nan_quantile(values[young, lag:] - values[young, :-lag], 0.5) / lag
    line = np.nan_to_num(slopes)[:, None] * np.arange(window)
    return line + nan_quantile(values - line, 0.5)[:, None]


def _episodes(
    residuals: np.ndarray, doubt: np.ndarray, level: np.ndarray, most: int, gap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mask all shocks, and those that have ended.

    Far values with up to `gap` steps between them are one episode.
    """
    sizes = np.abs(residuals)
    usual = nan_quantile(sizes, _USUAL_SHARE)
    least = np.maximum(_FAR * usual, _ROUNDING * level)
    struck, shocks = np.zeros((2, *residuals.shape), bool)
    rows, places = np.nonzero(sizes > least[:, None])
    if not len(rows):
        return struck, shocks
    sizes = sizes[rows, places]
    starts = (np.diff(rows, prepend=-1) > 0) | (np.diff(places, prepend=0) > gap + 1)
    episodes = starts.cumsum() - 1
    firsts = np.flatnonzero(starts)
    owners = rows[firsts]
    peaks = np.maximum.reduceat(sizes, firsts)
    order = np.lexsort((-peaks, owners))
    ranks = np.arange(len(order)) - np.searchsorted(owners, owners)
    ordinary = np.where(least > 0, least, np.inf)
    ordinary[owners[ranks == most]] = peaks[order][ranks == most]
    limits = _limits(ordinary, usual)
    shaken = np.maximum.reduceat(sizes / doubt[rows, places], firsts) > limits[owners]
    edges = np.maximum(ordinary[rows] * doubt[rows, places], _EDGE * peaks[episodes])
    inside = shaken[episodes] & (sizes > edges)
    rows, places, episodes = rows[inside], places[inside], episodes[inside]
    struck[rows, places] = True

    # An episode goes on if it has been quiet for no longer than it was at some time before.
    pauses = np.zeros(len(firsts), np.int64)
    continued = np.flatnonzero(np.diff(episodes) == 0)
    np.maximum.at(pauses, episodes[continued], places[continued + 1] - places[continued])
    latest = np.zeros(len(firsts), np.int64)
    np.maximum.at(latest, episodes, places)
    ends = residuals.shape[1] - 1 - np.isnan(residuals[:, ::-1]).argmin(1)
    ended = (ends[owners] - latest >= pauses)[episodes]
    shocks[rows[ended], places[ended]] = True
    return struck, shocks


def _spikes(residuals: np.ndarray, doubt: np.ndarray, level: np.ndarray, most: int) -> np.ndarray:
    """Mask single values that lie far from both neighbours, which a wandering level would hide."""
    changes = np.diff(forward_filled(residuals))
    sizes = np.abs(changes)
    usual = nan_quantile(sizes, _USUAL_SHARE)
    # Each spike makes two changes. Where there are few, the smallest is the ordinary one.
    largest = -np.sort(-np.nan_to_num(sizes), axis=1)[:, : 2 * most + 1]
    ordinary = np.where(largest > 0, largest, np.inf).min(1)
    limits = _limits(np.maximum(ordinary, _ROUNDING * level), usual)[:, None] * doubt[:, 1:]
    turned = changes[:, :-1] * changes[:, 1:] < 0
    spikes = np.zeros(residuals.shape, bool)
    larger = np.maximum(sizes[:, :-1], sizes[:, 1:])
    smaller = np.minimum(sizes[:, :-1], sizes[:, 1:])
    spikes[:, 1:-1] = turned & (smaller > np.maximum(limits[:, :-1], larger / 2))
    # The last value has one neighbour, so it must also have done most of its own straying.
    rivals = limits[:, -1], _LEAST_FACTOR * sizes[:, -2], np.abs(residuals[:, -1]) / 2
    spikes[:, -1] = sizes[:, -1] > np.maximum.reduce(rivals)
    return spikes


def _limits(ordinary: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return the size above which an episode is a shock, given that of the largest ordinary one."""
    tail = np.divide(ordinary, usual, out=np.full(len(usual), np.inf), where=usual > 0)
    return ordinary * tail.clip(_LEAST_FACTOR, _MOST_FACTOR)
