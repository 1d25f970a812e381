"""The contract of a member that scores how unlike normal a window is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pg_automl.models.member import Member
from pg_automl.models.readings import ScaledReadings

FURTHEST_LEARNT = 8.0
"""In spreads. A fault among the training rows stretches a variance no further than this."""
_MOST_SEGMENTS = 32
"""A longer window is read as so many means, which also forgives a small shift in time."""
_MOST_VALUES = 128
"""In a window of all channels. Distances in more dimensions cost more, and tell less."""


class AnomalyScores(NamedTuple):
    sizes: np.ndarray
    """(rows,): zero or more, and higher for a stranger row. Held-out rows calibrate them."""
    causes: np.ndarray
    """(rows,): the channel that is most to blame."""

    @staticmethod
    def of_squares(squares: np.ndarray) -> AnomalyScores:
        """Make distances of (rows, channels, width) squared errors."""
        by_channel = squares.sum(axis=2)
        return AnomalyScores(np.sqrt(by_channel.sum(axis=1).clip(0)), by_channel.argmax(axis=1))

    @staticmethod
    def of_largest(sizes: np.ndarray) -> AnomalyScores:
        """Take each row's largest of (rows, channels) sizes, among which NaN counts as zero."""
        known = np.nan_to_num(sizes)
        return AnomalyScores(known.max(axis=1), known.argmax(axis=1))


class Detector(Member[np.ndarray, np.ndarray, AnomalyScores]):
    """It learns from normal windows and scores others. Both are (rows, channels, width).

    Values are standardised for their series. One that is missing is NaN, and must add nothing
    to a score: a reading with little history then raises no more false alarms than any other.
    """

    per_series = True
    """A long series gets one of its own, unless the fit has many series."""
    most_rows = 8000
    """It learns from a sample of so many windows."""
    slow = False
    """A search tries it only to fill `max_seconds`, or where it is named."""

    def __init__(self, channels: int, window: int) -> None:
        self.channels = channels
        self.window = window
        self.width = min(window, _MOST_SEGMENTS, max(_MOST_VALUES // channels, 1))

    @classmethod
    def suits(cls, channels: int, window: int) -> bool:
        """Return whether a default search tries it with windows of so many steps."""
        return True

    def read(self, readings: ScaledReadings) -> np.ndarray:
        """Return the means of `width` equal parts of each window, the oldest first."""
        return readings.segments(self.window, self.width)
