"""Steps that the preparation of every stream takes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Input
from pg_automl.data.probe import seeded_sample
from pg_automl.data.scaling import moments, scalar_scaling
from pg_automl.data.values.outliers import READING_ROOM
from pg_automl.data.values.windows import Channel


def sample_rows(rows: np.ndarray, most: int, windowed: bool, notices: list[Notice]) -> np.ndarray:
    """Return at most `most` of the rows, and say so if that is not all of them."""
    if len(rows) > most:
        what = "readings, each with its whole window" if windowed else "rows"
        text = f"the fit learns from a sample: {most:,} of the {len(rows):,} {what}"
        notices.append(Notice(text, left_out=True))
    return seeded_sample(rows, most)


def learn_channel(name: str, readings: np.ndarray, notices: list[Notice]) -> Channel:
    """Learn a channel's scaling from some training readings. Its window is yet to be chosen."""
    if not np.isfinite(readings).any():
        return Channel(0.0, 1.0, -READING_ROOM, READING_ROOM, 1)
    scaling = scalar_scaling(readings, READING_ROOM)
    notices += scaling.warnings(name)
    (low,) = scaling.low
    (high,) = scaling.high
    center, spread = moments(readings[(readings >= low) & (readings <= high)])
    return Channel(float(center), float(spread) or 1.0, low, high, 1)


def cycles_only(times: list[Input]) -> tuple[Input, ...]:
    """Keep only the cycles of times, since those to come lie beyond all that a fit has seen."""
    return tuple(replace(item, trend=False) for item in times if item.cycles)
