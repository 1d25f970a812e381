"""Naming features that may not be known when a prediction is made. Only the user can tell."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata
from scipy.stats.contingency import crosstab

from pg_automl.common.layout import DATE_TYPES, Notice
from pg_automl.common.time_steps import DAY, SECOND
from pg_automl.data.columns import Arrays, Integers, Numbers, Spooled, Texts
from pg_automl.data.encoder import Input, Target
from pg_automl.data.features.keys import column_of
from pg_automl.data.kinds import kind_named
from pg_automl.data.spool import Spool
from pg_automl.data.values.parsing import is_blank

_FEWEST_ROWS = 20
"""On fewer, a column can agree with the target by chance."""
_REPEATED_SHARE = 0.8
"""A column determines any target where its values do not repeat, so most of them must."""
_COPY_CORRELATION = 0.9999
"""A number that follows the target this closely, in value or in rank, is the target rescaled."""
_STRAY_SHARE = 0.05
"""Of the mistakes of always guessing the commonest class. A copy with a few slips makes fewer."""
_NULL_CORRELATION = 0.7
"""About what a column reaches that is filled for half of one class, and for no other row."""
_COMMON_VALUES = 20
"""Of the target: those that a column's NULLs are compared with. It gets as many quantiles."""
_LATE_SHARE = 0.01
"""Of the dates. Fewer that lie in the future are typing errors."""
_POSTGRES_EPOCH = 10_957 * DAY
"""`time_col` travels as microseconds since 2000, and a feature as seconds since 1970."""
_ADVICE = "exclude it unless new rows will have it"


def warn_of_leaks(
    spool: Spool, inputs: tuple[Input, ...], target: Target, values: np.ndarray, rows: np.ndarray
) -> list[Notice]:
    """Find single columns that give the target away. `values` are the target's, in `rows`."""
    rows = rows[~np.isnan(values)]
    values = values[~np.isnan(values)]
    if len(rows) < _FEWEST_ROWS:
        return []
    flags = _outcome_flags(target, values)
    related = spool.layout.related
    # These are NULL where nothing had happened by the example's time, which is fair to know.
    of_the_past = {f.name for f in related.features if f.path.is_timed} if related else set()
    notices = []
    for item in inputs:
        column = column_of(spool, item)
        may_be_absent = item.missing or item.categories or not item.shape
        may_be_absent = may_be_absent and item.name not in of_the_past
        text = f'column "{item.label}" alone gives away "{target.name}"'
        if not item.shape and _gives_away(item, column, rows, target, values):
            notices.append(Notice(f"{text}; {_ADVICE}", warning=True))
        elif may_be_absent and _nulls_give_away(_unfilled(item, column, rows), flags):
            notices.append(Notice(f"{text}, by where it is NULL; {_ADVICE}", warning=True))
    return notices


def warn_of_later_dates(spool: Spool, inputs: tuple[Input, ...], rows: np.ndarray) -> list[Notice]:
    """Find dates that lie after `time_col`. One that is always equally far ahead tells nothing."""
    time = spool.layout.time
    if time is None or time.kind != "time":
        return []
    now = (spool.columns["time"].numbers()[rows] + _POSTGRES_EPOCH) / SECOND
    notices = []
    for item in inputs:
        column = column_of(spool, item)
        if item.kind != "time" or column.column.time_type not in (*DATE_TYPES, None):
            continue
        ahead = _encoded(item, column, rows) - now
        ahead = ahead[np.isfinite(ahead)]
        # Times of different types are in different zones, or one of them is only a day.
        slack = 0 if column.column.time_type == time.time_type else DAY / SECOND
        late = ahead > slack + 1
        if late.any() and late.mean() > _LATE_SHARE and np.ptp(ahead) > slack + 1:
            share = late.sum() / len(rows)
            text = f'column "{item.label}" is later than "{time.name}" in {share:.0%} of the rows'
            advice = "exclude it unless it is known that early"
            notices.append(Notice(f"{text}; {advice}", warning=True))
    return notices


def null_mask(column: Spooled, rows: np.ndarray) -> np.ndarray:
    """Mask those of the spool's `rows` where a column of any kind is NULL or blank."""
    if isinstance(column, Arrays):
        return np.asarray(np.diff(column.offsets)[rows] == 0)
    if isinstance(column, Numbers | Integers):
        return np.isnan(column.numbers()[rows])
    if isinstance(column, Texts) and column.fully_coded:
        by_code = np.array([_is_absent(value) for value in (*column.codes, None)])
        return np.asarray(by_code[column.disk.read()[rows]])
    return np.array([_is_absent(value) for value in column.at(rows)])


def _unfilled(item: Input, column: Spooled, rows: np.ndarray) -> np.ndarray:
    """As `null_mask`, and where a date or a number has 'infinity' or a word for "not yet"."""
    if item.kind in ("number", "time"):
        return ~np.isfinite(_encoded(item, column, rows))
    return null_mask(column, rows)


def _is_absent(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return bool(np.isnan(value).all())
    return value is None or (isinstance(value, str) and is_blank(value))


def _encoded(item: Input, column: Spooled, rows: np.ndarray) -> np.ndarray:
    if isinstance(column, Numbers):
        return column.numbers()[rows]
    if item.field == "codes":
        return column.disk.read()[rows].astype(np.float64)
    return np.asarray(kind_named(item.kind)(item, column.column).encode(column.at(rows)), float)


def _gives_away(
    item: Input, column: Spooled, rows: np.ndarray, target: Target, values: np.ndarray
) -> bool:
    """Say whether the target is a function of a scalar or a category."""
    feature = _encoded(item, column, rows)
    known = np.isfinite(feature)
    x = feature[known]
    y = values[known]
    if len(x) < max(_FEWEST_ROWS, len(rows) / 2) or np.ptp(x) == 0 or np.ptp(y) == 0:
        return False
    order = np.argsort(x, kind="stable")
    changes = np.diff(y[order]) != 0
    repeats = np.diff(x[order]) == 0
    is_function = not (changes & repeats).any()
    if is_function and repeats.mean() > _REPEATED_SHARE:
        return True
    is_label = item.field == "codes" or (~repeats).sum() == 1
    if is_label and target.kind == "class" and repeats.mean() > _REPEATED_SHARE:
        return _mistakes(x, y) < _STRAY_SHARE * _mistakes(np.zeros(len(y)), y)
    if item.field == "codes":
        return False
    if target.kind == "class":  # each class is one range of the number, with several rows in it
        return bool(is_function and changes.sum() < len(target.labels) < len(x) / 5)
    by_value = np.corrcoef(x, y)[0, 1]
    by_rank = np.corrcoef(rankdata(x), rankdata(y))[0, 1]
    return bool(max(abs(by_value), abs(by_rank)) > _COPY_CORRELATION)


def _mistakes(feature: np.ndarray, classes: np.ndarray) -> int:
    """Count the rows that lack the commonest class of their value of the feature."""
    return len(classes) - int(crosstab(feature, classes, sparse=True).count.max(axis=1).sum())


def _outcome_flags(target: Target, values: np.ndarray) -> np.ndarray:
    """Mask the rows of each common value of the target, and those above each of its quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    common = distinct[np.argsort(-counts, kind="stable")[:_COMMON_VALUES]]
    flags = values == common[:, None]
    if target.kind == "class":
        return np.asarray(flags)
    cuts = np.unique(np.quantile(values, np.arange(1, _COMMON_VALUES) / _COMMON_VALUES))
    return np.vstack([flags, values > cuts[cuts < values.max(), None]])


def _nulls_give_away(nulls: np.ndarray, flags: np.ndarray) -> bool:
    """`flags` are those of `_outcome_flags`."""
    if min(nulls.sum(), (~nulls).sum()) < _FEWEST_ROWS / 2 or len(flags) < 2:
        return False
    return bool(np.abs(np.corrcoef(nulls, flags)[0, 1:]).max() >= _NULL_CORRELATION)
