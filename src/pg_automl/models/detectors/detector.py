"""The contract of a member that scores how unlike normal a row is."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pg_automl.models.member import Member


class AnomalyScores(NamedTuple):
    sizes: np.ndarray
    """(rows,): zero or more, and higher for a stranger row. Held-out rows calibrate them."""
    causes: np.ndarray
    """(rows,): the channel that is most to blame."""


class Detector(Member[np.ndarray, np.ndarray, AnomalyScores]):
    """It learns from normal rows and scores others. Both are (rows, channels, summaries).

    A channel's first summary is its value. On a stream, the mean and the spread of its window
    follow. Each is standardised for its series, and none is missing.
    """

    def __init__(self, channels: int, summaries: int) -> None:
        self.channels = channels
        self.summaries = summaries
