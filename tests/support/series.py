"""Series in memory, for forecasters."""

import numpy as np

from pg_automl.models.history import ROW, History


def seasonal(steps, season=12, level=100.0, trend=0.2, noise=1.0, seed=0):
    """A trend times a season, with noise."""
    times = np.arange(steps)
    pattern = 1 + 0.2 * np.sin(2 * np.pi * times / season)
    return (level + trend * times) * pattern + np.random.default_rng(seed).normal(0, noise, steps)


def history_of(values, window, horizon, season=1, held_from=None):
    """A row for every origin that has a whole window and a whole horizon."""
    origins = np.arange(window - 1, len(values) - horizon)
    held = np.arange(len(values)) >= (held_from or len(values))
    rows = np.zeros(len(origins), ROW)
    rows["origin"] = origins
    rows["time"] = origins
    rows["step"] = 1
    rows["held"] = held[origins + 1]
    rows["usual_scale"] = 1
    return History(np.asarray(values, float), held, rows, window, horizon, season)
