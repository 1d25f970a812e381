"""Targets that lie far from all others. They are real, unless they plainly stand for "unknown"."""

from __future__ import annotations

import re

import numpy as np

from pg_automl.common.errors import BadData, counted
from pg_automl.common.layout import Notice
from pg_automl.data.encoder import Target
from pg_automl.data.spool import Spool
from pg_automl.data.values import outliers

_NINES = re.compile(r"-?9{3,}(\.9+)?")
"""What people type for "unknown"."""
_NINES_GAP = 8
"""Nines that are so many times as far from the median as all else are no price tag: 999 among
values up to 200, but not among values up to 500."""
_VAST_GAP = 1e6
"""So far out, any value is a placeholder, such as the largest of its type."""
_SUSPECT_GAP = 50
"""So far out, a handful of values decide a squared error alone, and the user should know."""
_HANDFUL = 5
_HANDFUL_SHARE = 0.005
"""A handful is five rows, or this share of a large table. More are part of the distribution."""
_LARGEST = 1e150
"""Squared errors must stay finite in float64."""
_LARGEST_SCALED = 1e30
"""Scaled targets must stay finite in float32."""


def set_aside(
    target: Target, values: np.ndarray, rows: np.ndarray, spool: Spool, notices: list[Notice]
) -> None:
    """Make NaN the placeholders in `values`, which are (the spool's `rows`, the target's columns).

    The source's rows are judged among themselves, and a validation table's beside them.
    """
    given = values.copy()
    source = rows < spool.rows - spool.validation_rows
    placeholders = np.zeros(values.shape, bool)
    placeholders[source] = np.apply_along_axis(_placeholders, 0, values[source])
    values[placeholders] = np.nan
    if not source.all():
        placeholders[~source] = np.apply_along_axis(_placeholders, 0, values)[~source]
        values[placeholders] = np.nan
    _refuse(target, values, np.abs(values) > _LARGEST, rows, spool)
    if placeholders.any():
        text = (
            f"{_named(target, given, placeholders, rows, spool)}, far from all its other values; "
            f"it is taken for a placeholder, and counts as NULL in "
            f"{counted(int(placeholders.sum()), 'row')}"
        )
        notices.append(Notice(text, warning=True))
    notices += _suspect_warning(target, values, rows, spool, "is learnt and scored as it is")


def check_scored(
    target: Target, values: np.ndarray, rows: np.ndarray, spool: Spool
) -> list[Notice]:
    """Check the targets of a table that a model is evaluated on, whose every row counts."""
    scaled = np.arcsinh(values / target.log.unit) if target.log else values
    too_far = np.abs(scaled - target.center) / _LARGEST_SCALED > target.scale
    _refuse(target, values, too_far | (np.abs(values) > _LARGEST), rows, spool)
    # Beside the few rows at hand, what training saw often may look far.
    seen = (
        target.log.greatest if target.log else np.abs(target.center) + 10 * np.array(target.scale)
    )
    if not (np.abs(values) > seen).any():
        return []
    return _suspect_warning(target, values, rows, spool, "dominates the errors")


def _placeholders(column: np.ndarray) -> np.ndarray:
    most = _handful(column)
    nines = _far_nines(column, most)
    return nines | _beyond_a_gap(np.where(nines, np.nan, column), _VAST_GAP, most)


def _suspects(column: np.ndarray) -> np.ndarray:
    """Mark a handful of far values, and nines that are too common to be dropped unasked."""
    few = _beyond_a_gap(column, _SUSPECT_GAP, _handful(column))
    return few | _far_nines(column, len(column) // 2)


def _far_nines(column: np.ndarray, most: int) -> np.ndarray:
    far = _beyond_a_gap(column, _NINES_GAP, most)
    nines = [value for value in np.unique(column[far]) if _NINES.fullmatch(f"{value:.15g}")]
    return np.isin(column, nines)


def _handful(column: np.ndarray) -> int:
    most = max(_HANDFUL, int(_HANDFUL_SHARE * len(column)))
    return min(most, outliers.most_outliers(len(column)))


def _beyond_a_gap(column: np.ndarray, gap: float, most: int) -> np.ndarray:
    known = column[~np.isnan(column)]
    if not len(known):
        return np.zeros(len(column), bool)
    with np.errstate(over="ignore"):
        distances = np.nan_to_num(np.abs(column - np.quantile(known, 0.5, method="lower")))
    beyond: np.ndarray = distances > outliers.furthest_inlier(distances, gap, most)
    return beyond


def _suspect_warning(
    target: Target, values: np.ndarray, rows: np.ndarray, spool: Spool, effect: str
) -> list[Notice]:
    suspects = np.apply_along_axis(_suspects, 0, values)
    if not suspects.any():
        return []
    text = (
        f"{_named(target, values, suspects, rows, spool)}, far from all its other values; "
        f"it {effect}, so make it NULL if it is no real value"
    )
    return [Notice(text, warning=True)]


def _refuse(
    target: Target, values: np.ndarray, too_large: np.ndarray, rows: np.ndarray, spool: Spool
) -> None:
    if too_large.any():
        raise BadData(
            f"{_named(target, values, too_large, rows, spool)}, which is too large to compute with",
            "Correct it, or change its units in a view.",
        )


def _named(
    target: Target, values: np.ndarray, chosen: np.ndarray, rows: np.ndarray, spool: Spool
) -> str:
    row, column = np.unravel_index(np.where(chosen, np.abs(values), -1).argmax(), values.shape)
    who = spool.name_of(int(rows[row]))
    return f'target "{target.parts[column]}" of {who} is {values[row, column]:.15g}'
