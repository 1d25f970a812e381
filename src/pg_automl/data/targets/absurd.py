"""Targets that are errors of entry, which would decide a regression's scale and score alone."""

from __future__ import annotations

import re

import numpy as np

from pg_automl.common.errors import BadData
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Target
from pg_automl.data.probe import PROBE_ROWS, Probe, evenly
from pg_automl.data.spool import Spool
from pg_automl.data.values import outliers

_GAP = 50
_NINES = re.compile(r"-?9{3,}(\.9+)?")
"""What people type for "unknown". It need not lie so far out, nor be so rare."""
_NINES_GAP = 8
_LEAST_EVENTS = 6
_LARGEST = 1e150
"""Squared errors must stay finite."""
_LARGEST_SCALED = 1e30


def set_aside(
    target: Target, values: np.ndarray, rows: np.ndarray, spool: Spool, notices: list[Notice]
) -> None:
    """Make NaN what is absurd in `values`, which are (the spool's `rows`, the target's columns).

    The source's rows are judged among themselves, and a validation table's beside them.
    """
    given, source = values.copy(), rows < spool.rows - spool.validation_rows
    absurd = np.zeros(values.shape, bool)
    absurd[source] = _absurd(values[source], np.ones(source.sum(), bool))
    if events := _are_events(values[source], absurd[source], rows[source], spool):
        absurd[:] = False
    values[absurd] = np.nan
    if not events and not source.all():
        absurd[~source] = _absurd(values, ~source)[~source]
        values[absurd] = np.nan
    if (huge := np.abs(values) > _LARGEST).any():
        raise _too_large(target, values, huge, rows, spool)
    if absurd.any():
        text = f"{_named(target, given, absurd, rows, spool)}, far from all its other values"
        them = "it counts" if absurd.sum() == 1 else f"{absurd.sum()} such values count"
        notices.append(Notice(f"{text}; {them} as NULL", warning=True))


def check_scored(
    target: Target, values: np.ndarray, rows: np.ndarray, spool: Spool
) -> list[Notice]:
    """Of a table that a model is evaluated on, whose every row counts."""
    scaled = np.arcsinh(values / target.log.unit) if target.log else values
    far = np.abs(scaled - target.center) / _LARGEST_SCALED > target.scale
    if (huge := far | (np.abs(values) > _LARGEST)).any():
        raise _too_large(target, values, huge, rows, spool)
    absurd = _absurd(values, np.ones(len(rows), bool))
    if target.log:
        absurd &= np.abs(values) > target.log.greatest
    if not absurd.any() or _are_events(values, absurd, rows, spool):
        return []
    text = f"{_named(target, values, absurd, rows, spool)}, far from all its other values"
    return [Notice(f"{text}; it dominates the errors", warning=True)]


def _absurd(values: np.ndarray, suspects: np.ndarray) -> np.ndarray:
    absurd = np.zeros(values.shape, bool)
    for column, found in zip(values.T, absurd.T, strict=True):
        known = ~np.isnan(column)
        if count := int((known & suspects).sum()):
            with np.errstate(over="ignore"):
                middle = np.quantile(column[known], 0.5, method="lower")
                distances = np.nan_to_num(np.abs(column - middle))
            found |= distances > outliers.reach(distances, _GAP, outliers.most_absurd(count))
            nines = distances > outliers.reach(distances, _NINES_GAP, count // 2)
            found |= nines & _all_nines(column[nines & ~found])
    return absurd


def _all_nines(values: np.ndarray) -> bool:
    return all(_NINES.fullmatch(f"{value:.15g}") for value in np.unique(values))


def _are_events(values: np.ndarray, absurd: np.ndarray, rows: np.ndarray, spool: Spool) -> bool:
    """Far values are real if the features foretell which rows have them."""
    far = absurd.any(axis=1)
    if far.sum() < _LEAST_EVENTS or _all_nines(values[absurd]):
        return False
    events, others = evenly(rows[far], PROBE_ROWS // 10), evenly(rows[~far], PROBE_ROWS)
    is_event = np.arange(len(events) + len(others)) < len(events)
    (chances,) = Probe(spool).held_out_predictions(np.append(events, others), is_event * 1.0)
    return bool(is_event[np.argsort(chances)[-len(events) :]].mean() >= 0.5)


def _named(
    target: Target, values: np.ndarray, chosen: np.ndarray, rows: np.ndarray, spool: Spool
) -> str:
    row, column = np.unravel_index(np.where(chosen, np.abs(values), -1).argmax(), values.shape)
    who = spool.name_of(int(rows[row]))
    return f'target "{target.parts[column]}" of {who} is {values[row, column]:.15g}'


def _too_large(
    target: Target, values: np.ndarray, huge: np.ndarray, rows: np.ndarray, spool: Spool
) -> BadData:
    return BadData(
        f"{_named(target, values, huge, rows, spool)}, which is too large to compute with",
        "Correct it, or change its units in a view.",
    )
