"""The day of the month, or the time of day, at which each series is continued."""

from __future__ import annotations

import numpy as np

from pg_automl.common.time_steps import DAY
from pg_automl.tasks.forecast.row_steps import RowSteps
from pg_automl.tasks.streams.clock import MONTH
from pg_automl.tasks.streams.spellings import months_of

_SAME_LATENESS = 1e-7
"""In steps. It allows for the rounding of float64."""


def lateness_of(table: RowSteps) -> np.ndarray:
    """Return how long after the clock's steps each series is to be continued, in its units.

    One whose last two readings were late alike stays so, which keeps its day of the month.
    """
    clock = table.clock
    lateness = table.phases.copy()
    if clock.step.pooled:
        return lateness
    last_steps = table.extreme_steps(np.maximum, table.placed)
    earlier = table.where(lambda rows: table.steps[rows] < last_steps[table.series[rows]])
    last, present = table.extreme_times(np.maximum, table.placed)
    before, several = table.extreme_times(np.maximum, table.placed & earlier)
    times = np.stack([np.where(several, before, last), last])[:, present]
    ticks = clock.nearest(times, table.phases[present])
    own = (clock.units(times) - clock.start(ticks)).max(axis=0)
    if clock.step.unit == "month":
        moments = clock.local(times) if clock.step.wall or clock.step.spelling else times
        at_ends = (months_of(moments + DAY) > months_of(moments)).all(axis=0)
        days_short = (MONTH - 1 - (clock.start(ticks[1]) + own) % MONTH) // DAY
        own += np.where(at_ends, days_short * DAY, 0)
    tolerance = 0 if times.dtype.kind == "i" else _SAME_LATENESS * clock.size
    habitual = (np.abs(clock.times(ticks, own) - times) <= tolerance).all(axis=0)
    lateness[present] = np.where(habitual, own, lateness[present])
    return lateness
