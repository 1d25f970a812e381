"""Reading `event_col`, which says whether a row's target is its lifetime or only a lower bound."""

from __future__ import annotations

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.data.spool import Spool
from pg_automl.data.targets.reading import has_target

_MEANING = "It is true or 1 where the event has happened, and false or 0 where it has not yet."


def with_events(spool: Spool, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (rows, 2): the `times` of some of the spool's rows, and 1 or 0 for their events."""
    column = spool.columns["event"]
    events = column.numbers()[rows]
    unreadable = ~np.isin(events, (0, 1))
    if unreadable.any():
        place = unreadable.argmax()
        found = "NULL" if np.isnan(events[place]) else f"{events[place]:.15g}"
        who = spool.name_of(int(rows[place]))
        raise BadData(f'event_col "{column.name}" of {who} is {found}', _MEANING)
    if (times < 0).any():
        who = spool.name_of(int(rows[times.argmin()]))
        raise BadData(
            f'target "{spool.targets[0].name}" of {who} is {times.min():.15g}',
            "A lifetime is zero or more. Correct it, or make it NULL.",
        )
    return np.column_stack([times, events])


def check_censored_times(spool: Spool) -> None:
    """Refuse a source in which only events have a time, since all other rows would be skipped."""
    column = spool.columns["event"]
    censored = column.numbers() == 0
    if censored.any() and not has_target(spool.targets, spool.rows)[censored].any():
        raise BadData(
            f'target "{spool.targets[0].name}" is NULL wherever "{column.name}" is false',
            "Give those rows the time that they are known to last: until they were last seen.",
        )
