"""Choosing a forecast's seasons, and how far it looks back."""

from __future__ import annotations

import numpy as np

from pg_automl.common.limits import MAX_WINDOW
from pg_automl.data.probe import seeded_sample
from pg_automl.tasks.forecast.grid import values_at
from pg_automl.tasks.forecast.series import Series
from pg_automl.tasks.streams.clock import calendar_seasons

MOST_LAGS = 720
"""That the linear map reads: a month of hours. Solving it takes the cube of this."""
_LONGEST_CALENDAR_SEASON = 2016
"""A week of five-minute steps."""
_LONGEST_FOUND_SEASON = 1000
"""Ten such seasons make the longest window."""
_SEASONS_IN_WINDOW = 10
"""Each seasonal index is then a mean of enough values to be steady."""
_HORIZONS_IN_WINDOW = 4
"""The published linear forecasters look back three to four horizons."""
_SHORTEST_WINDOW = 32
"""A window's scale and trend are noise on many fewer steps."""
_FEWEST_CYCLES = 4
"""A cycle that has been seen less often may be chance."""
_SEARCHED_STEPS = 8 * _LONGEST_FOUND_SEASON
_SEARCHED_SERIES = 16
_SEARCHED_TARGETS = 8
"""These three keep the search for a cycle to a million values."""
_LEAST_CORRELATION = 0.3
_LEAST_RISE = 0.4
"""A cycle's autocorrelation is at least the first, and has risen by the second from a trough.
That of a trend or a random walk is high too, but only falls."""


def choose_seasons(series: Series) -> tuple[int, ...]:
    """Return the calendar's seasons, where the series are long enough to show them; or else the
    series' own cycle. They are in steps, the shortest first, and 1 stands for none."""
    longest = min(series.length - 1, _LONGEST_CALENDAR_SEASON)
    seasons = [s for s in calendar_seasons(series.grid.clock.step) if s <= longest]
    if seasons:
        return (seasons[0], *(s for s in seasons[1:] if 2 * s <= series.length))
    grid = series.grid
    lasts = seeded_sample(grid.bounds(series.known & ~series.held)[1], _SEARCHED_SERIES)
    cells = grid.cells(lasts, np.arange(1 - min(series.length, _SEARCHED_STEPS), 1))
    latest = [values_at(values, cells) for values in series.targets[:_SEARCHED_TARGETS]]
    return (find_cycle(np.vstack(latest)),)


def default_window(series: Series, seasons: tuple[int, ...], horizon: int) -> int:
    wanted = max(
        _SEASONS_IN_WINDOW * seasons[0],
        2 * seasons[-1],
        min(_HORIZONS_IN_WINDOW * horizon, MOST_LAGS),
        _SHORTEST_WINDOW,
    )
    # A window's scale needs three values that each have one a season before them.
    return max(min(wanted, series.length, MAX_WINDOW), seasons[-1] + 3)


def find_cycle(values: np.ndarray) -> int:
    """Return the lag at which the rows' mean autocorrelation has its highest peak, or else 1."""
    length = values.shape[1]
    if length < 3 * _FEWEST_CYCLES:
        return 1
    total = np.zeros(length)
    times = np.linspace(-1, 1, length)
    for row in values:
        known = ~np.isnan(row)
        if known.sum() > length / 2 and np.ptp(row[known]):
            trend = np.polyval(np.polyfit(times[known], row[known], 1), times)
            rest = np.nan_to_num(row - trend)
            power = np.abs(np.fft.rfft(rest, 2 * length)) ** 2
            total += np.fft.irfft(power)[:length] / (rest @ rest or 1)
    longest = min(length // _FEWEST_CYCLES, _LONGEST_FOUND_SEASON)
    correlations = total[: longest + 1] / (total[0] or 1)
    rises = correlations - np.minimum.accumulate(correlations)
    peaks = (rises > _LEAST_RISE) & (correlations > _LEAST_CORRELATION)
    return max(int(np.where(peaks, correlations, 0).argmax()), 1)
