"""Finding the steps that never occur, such as weekends, nights or a closed season."""

from __future__ import annotations

import numpy as np
from scipy.stats import binom

from pg_automl.common.time_steps import DAY, Step

JUDGED_CYCLES = 104
"""Two years of weeks show today's habits, and older ones do not count."""
STRAY_SHARE = 0.05
"""A Saturday or two in a year of working days is a stocktake, and no reason to forecast them."""
_CHANCE = 0.01
"""That any step of the cycle would be so often empty by luck, if it were like the others."""


def open_steps(step: Step, ticks: np.ndarray, strays: float) -> tuple[int, ...]:
    """Return the places in the step's cycle that occur, or none if all do.

    `ticks` are those at which any series has a row. A place with up to the share `strays` of the
    usual rows counts as closed.
    """
    cycle = step.cycle
    if cycle < 2 or not len(ticks):
        return ()
    last = int(ticks.max())
    ticks = ticks[ticks > last - JUDGED_CYCLES * cycle]
    span = np.arange(ticks.min(), last + 1)
    seen = np.isin(span, ticks)
    periods = [cycle]
    if step.unit == "microsecond" and step.size < DAY and not DAY % step.size:
        periods.insert(0, int(DAY // step.size))  # a few days show the nights; weekends take longer
    is_open = np.ones(cycle, bool)
    for period in periods:
        possible = is_open[span % cycle]
        chances = np.bincount(span[possible] % period, minlength=period)
        counts = np.bincount(span[possible & seen] % period, minlength=period)
        is_open &= np.tile(~are_closed(counts, chances, strays), cycle // period)
    return () if is_open.all() else tuple(np.flatnonzero(is_open).tolist())


def are_closed(counts: np.ndarray, chances: np.ndarray, strays: float) -> np.ndarray:
    """Mask the places of a cycle that have too few rows for luck to explain.

    The arguments are (..., places): how often each had a row, and how often it came round.
    """
    shares = counts / np.maximum(chances, 1)
    rare = shares <= strays * shares.max(axis=-1, keepdims=True)
    # The share of rows at the other places, by Laplace's rule of succession.
    usual = ((counts * ~rare).sum(axis=-1) + 1) / ((chances * ~rare).sum(axis=-1) + 2)
    luck = binom.cdf(counts, chances, np.asarray(usual)[..., None])
    return rare & (chances > 1) & (luck * counts.shape[-1] < _CHANCE)
