"""Days that begin at midnight in another time zone than that of the session.

A `timestamptz` does not say where it is from. But a shop's days that start at 23:00 in winter and
at 22:00 in summer do, by the dates on which that changes.
"""

from __future__ import annotations

import datetime
import zoneinfo

import numpy as np

from pg_automl.common.time_steps import DAY, HOUR, SECOND
from pg_automl.tasks.forecast.row_steps import RowSteps, distinct
from pg_automl.tasks.streams.clock import zone_of

_QUARTER_HOUR = HOUR // 4
"""Every zone's offset is a multiple of it."""
_MOST_SHIFT = 2 * HOUR
"""The clocks of two zones may change in opposite directions."""


def zones_of(table: RowSteps) -> np.ndarray:
    """Return the zone of each series whose days begin at midnights that the clock misses."""
    clock = table.clock
    zones = np.full(table.count, "", object)
    if not zone_of(table.spool.layout) or clock.step.pooled or clock.size % DAY:
        return zones
    earliest = np.full(table.count, DAY)
    latest = np.full(table.count, 0)
    for rows in table.blocks():
        series = table.series[rows][table.placed[rows]]
        times_of_day = clock.units(table.times(rows, table.placed)) % DAY
        np.minimum.at(earliest, series, times_of_day)
        np.maximum.at(latest, series, times_of_day)
    # Series that shift alike are taken together, since a zone takes a search to find.
    habits = earliest // _QUARTER_HOUR * DAY + latest
    habits[~_shift_with_seasons(earliest, latest)] = -1
    for habit in np.unique(habits[habits >= 0]):
        alike = habits == habit
        own = alike[table.series] & table.placed
        zones[alike] = _zone_of_midnights(distinct(table.times(r, own) for r in table.blocks()))
    return zones


def _shift_with_seasons(earliest: np.ndarray, latest: np.ndarray) -> np.ndarray:
    """Mask the series whose earliest and latest times of day could both be one zone's midnight."""
    shifts = latest - earliest
    small = np.minimum(shifts, DAY - shifts) <= _MOST_SHIFT
    return (shifts > 0) & small & (earliest % _QUARTER_HOUR == 0) & (latest % _QUARTER_HOUR == 0)


def _zone_of_midnights(instants: np.ndarray) -> str:
    """Return a zone in which a day begins at each of some instants, or "" if there is none."""
    seconds = (instants // SECOND).tolist()
    for name in sorted(zoneinfo.available_timezones()):
        zone = zoneinfo.ZoneInfo(name)
        if all(_nearest_midnight(zone, second)[0] == second for second in seconds):
            return name
    return ""


def nearest_midnights(name: str, instants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest midnights in a zone: as instants, and on its wall's clock."""
    zone = zoneinfo.ZoneInfo(name)
    moments, places = np.unique(instants, return_inverse=True)
    found = [_nearest_midnight(zone, second) for second in (moments // SECOND).tolist()]
    midnights = np.array(found, np.int64).reshape(-1, 2)[places.reshape(instants.shape)] * SECOND
    return midnights[..., 0], midnights[..., 1]


def _nearest_midnight(zone: zoneinfo.ZoneInfo, second: int) -> tuple[int, int]:
    day = datetime.datetime.fromtimestamp(second + DAY // SECOND // 2, zone).date()
    instant, on_wall = (
        int(datetime.datetime.combine(day, datetime.time(), clock).timestamp())
        for clock in (zone, datetime.timezone.utc)
    )
    return instant, on_wall
