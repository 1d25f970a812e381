"""Choosing a forecast's seasons, and how far it looks back."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from pg_automl.common.limits import MAX_WINDOW
from pg_automl.data.probe import seeded_sample
from pg_automl.tasks.forecast.grid import values_at
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.streams.clock import calendar_seasons

MOST_LAGS = 720
"""That the linear map reads: a month of hours. Solving it takes the cube of this."""
MOST_CYCLES = 8
"""That a window chooses among. Each costs a pass over every window."""
_LONGEST_CALENDAR_SEASON = 2016
"""A week of five-minute steps."""
_LONGEST_FOUND_SEASON = 1000
"""Ten such seasons make the longest window."""
_SEASONS_IN_WINDOW = 10
"""Each seasonal index is then a mean of enough values to be steady."""
_LONG_SEASONS_IN_WINDOW = 4
"""A median of four weeks of hours is steady, and still recent."""
_HORIZONS_IN_WINDOW = 4
"""The published linear forecasters look back three to four horizons."""
_SHORTEST_WINDOW = 32
"""A window's scale and trend are noise on many fewer steps."""
_FEWEST_CYCLES = 4
"""A cycle that has been seen less often may be chance."""
_SEARCHED_STEPS = 8 * _LONGEST_FOUND_SEASON
_SEARCHED_SERIES = 32
_SEARCHED_TARGETS = 8
"""These three keep the search for a cycle to two million values."""
_LEAST_CORRELATION = 0.3
_LEAST_RISE = 0.4
"""A cycle's autocorrelation is at least the first, and has risen by the second from a trough.
That of a trend or a random walk is high too, but only falls."""


class Seasons(NamedTuple):
    """In steps, the shortest first. A season of 1 stands for none."""

    shared: tuple[int, ...]
    """One or two, which are those of most series."""
    cycles: tuple[int, ...]
    """All that any series has. Each window chooses its own among them."""


def choose_seasons(series: Series) -> Seasons:
    """Return the calendar's seasons, where some series is long enough to show them; or else the
    cycles that the series have."""
    longest = min(series.length - 1, _LONGEST_CALENDAR_SEASON)
    seasons = [s for s in calendar_seasons(series.grid.clock.step) if s <= longest]
    if seasons:
        return Seasons(tuple(seasons), tuple(seasons))
    grid = series.grid
    lasts = seeded_sample(grid.bounds(series.known)[1], _SEARCHED_SERIES)
    cells = grid.cells(lasts, np.arange(1 - min(series.length, _SEARCHED_STEPS), 1))
    latest = np.vstack([values_at(values, cells) for values in series.targets[:_SEARCHED_TARGETS]])
    own = Counter(find_cycle(row[None]) for row in latest)
    shared = find_cycle(latest)
    cycles = {shared, *(cycle for cycle, _ in own.most_common(MOST_CYCLES - 1))}
    return Seasons((shared,), tuple(sorted(cycles)))


def default_window(series: Series, seasons: Seasons, horizon: int) -> int:
    longest = max(seasons.cycles)
    wanted = max(
        _SEASONS_IN_WINDOW * seasons.shared[0],
        min(_LONG_SEASONS_IN_WINDOW * longest, MOST_LAGS),
        2 * longest + seasons.shared[0],
        min(_HORIZONS_IN_WINDOW * horizon, MOST_LAGS),
        _SHORTEST_WINDOW,
    )
    # A window's scale needs three values that each have one a season before them.
    return min(max(min(wanted, series.length), longest + 3), MAX_WINDOW)


def find_cycle(values: np.ndarray) -> int:
    """Return the lag at which the rows' mean autocorrelation has its highest peak, or else 1."""
    length = values.shape[1]
    if length < 3 * _FEWEST_CYCLES:
        return 1
    total = np.zeros(length)
    times = np.linspace(-1, 1, length)
    for row in values:
        known = ~np.isnan(row)
        if known.sum() >= 3 * _FEWEST_CYCLES and np.ptp(row[known]):
            # What a cycle reaches, it reaches several times. One bad value would drown it.
            ordered = np.sort(row[known])
            row = row.clip(ordered[_FEWEST_CYCLES - 1], ordered[-_FEWEST_CYCLES])
            trend = np.polyval(np.polyfit(times[known], row[known], 1), times)
            rest = np.nan_to_num(row - trend)
            power = np.abs(np.fft.rfft(rest, 2 * length)) ** 2
            total += np.fft.irfft(power)[:length] / (rest @ rest or 1)
    longest = min(length // _FEWEST_CYCLES, _LONGEST_FOUND_SEASON)
    correlations = total[: longest + 1] / (total[0] or 1)
    rises = correlations - np.minimum.accumulate(correlations)
    peaks = (rises > _LEAST_RISE) & (correlations > _LEAST_CORRELATION)
    return max(int(np.where(peaks, correlations, 0).argmax()), 1)
