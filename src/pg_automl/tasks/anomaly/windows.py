"""The lengths of window that a search of detectors tries."""

from __future__ import annotations

import numpy as np
from scipy import signal

from pg_automl.models.readings import ScaledReadings

DEFAULT_WINDOW = 16
"""Its mean has a quarter of a reading's noise, and still follows a fault within a few steps."""
_WINDOWS = (1, 4, DEFAULT_WINDOW, 64)
_MOST_VALUES = 512
"""In a window longer than the default, over all channels. Many channels say enough at once."""
_WINDOWS_IN_A_SERIES = 4
"""A usual series must hold so many, end to end, or there is too little to learn from."""
_EXAMINED_SERIES = 16
_EXAMINED_READINGS = 4096
"""The season is sought in the latest readings of a few series, which takes milliseconds."""
_LEAST_PROMINENCE = 0.25
"""Of the peak of autocorrelation at a season. Noise and drift make lower ones."""
_ALIKE = 1.5
"""A window within this factor of the season gives way to it."""


def choose_windows(readings: ScaledReadings, series: np.ndarray) -> tuple[int, ...]:
    """Return some lengths, ascending, with the season among them. `series` is that of each row."""
    lengths = np.bincount(series)
    longest = max(_MOST_VALUES // readings.channels, DEFAULT_WINDOW)
    longest = min(longest, int(np.median(lengths[lengths > 0])) // _WINDOWS_IN_A_SERIES)
    windows = [window for window in _WINDOWS if window <= max(longest, 1)]
    examined = [n for n in np.argsort(-lengths, kind="stable")[:_EXAMINED_SERIES] if lengths[n]]
    latest = (readings[np.flatnonzero(series == n)[-_EXAMINED_READINGS:]].own for n in examined)
    seasons = [season for values in latest if (season := _season(values, longest))]
    if 2 * len(seasons) < len(examined):
        return tuple(windows)
    season = int(np.median(seasons))
    unlike = [window for window in windows if not 1 / _ALIKE < window / season < _ALIKE]
    return tuple(sorted([*unlike, season]))


def _season(values: np.ndarray, longest: int) -> int | None:
    """Return the first lag at which the channels' mean autocorrelation has a clear peak."""
    offsets = np.nan_to_num(values)
    offsets -= offsets.mean(axis=0)
    products = signal.fftconvolve(offsets, offsets[::-1], axes=0)[len(offsets) - 1 :]
    varied = products[:, products[0] > 0]
    if not varied.size:
        return None
    correlations = (varied / varied[0]).mean(axis=1)[: 2 * longest]
    peaks, _ = signal.find_peaks(correlations, height=0, prominence=_LEAST_PROMINENCE)
    return int(peaks[0]) if len(peaks) and peaks[0] <= longest else None
