"""Values that only the latest rows have, such as a plan that was launched last month.

No trial can predict such rows. Held out, they reward the trial that has learnt least, and the refit
then repeats it. So the hold-out begins only once half of them have been seen.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pg_automl.data.columns import Integers, Numbers, Texts
from pg_automl.data.spool import Spool

_COMMON_SHARE = 0.1
"""Of the held-out rows. A rarer value moves their score little."""
_EARLIER_SHARE = 0.1
"""Of a value's rows. A pilot that came before the hold-out does not make it known."""


@dataclass(frozen=True)
class Newcomer:
    column: str
    middle: float
    """The time by which half of its rows had come."""


def latest_newcomer(
    spool: Spool, index: np.ndarray, times: np.ndarray, held: np.ndarray, fewest: int
) -> Newcomer | None:
    """Find the last common value that is new in the `held` rows, and leaves `fewest` rows after it.

    The rows are those of the spool at `index`.
    """
    newcomers = []
    for column in spool.features.values():
        if not isinstance(column, Numbers | Integers | Texts):
            continue
        spool.check()
        values = column.disk.read()[index]
        spans = [times[rows] for rows in _new_values(values, held)]
        if not spans or _follow_one_another(spans) or _is_measurement(values, held):
            continue
        for span in spans:
            middle = np.quantile(span, 0.5, method="lower")
            if (span > middle).sum() >= fewest:
                newcomers.append(Newcomer(column.name, middle))
    return max(newcomers, key=lambda newcomer: newcomer.middle, default=None)


def _new_values(values: np.ndarray, held: np.ndarray) -> Iterator[np.ndarray]:
    """Mask the rows of each value that is common among the held rows, and hardly came before."""
    distinct, counts = np.unique(values[held], return_counts=True)
    for value in distinct[counts >= _COMMON_SHARE * held.sum()]:
        rows = np.isnan(values) if np.isnan(value) else values == value
        if (rows & ~held).sum() < _EARLIER_SHARE * rows.sum():
            yield rows


def _is_measurement(values: np.ndarray, held: np.ndarray) -> bool:
    """Say whether the column takes new values all the time. It may rest on one of them."""
    distinct, counts = np.unique(values[held], return_counts=True)
    many = _COMMON_SHARE * held.sum()
    rare_and_new = (counts < many) & ~np.isin(distinct, values[~held])
    return bool(counts[rare_and_new].sum() >= many)


def _follow_one_another(spans: list[np.ndarray]) -> bool:
    """Say whether the column is a clock, such as the month. The future's values are new too."""
    return len(spans) > 1 and max(map(np.min, spans)) >= min(map(np.max, spans))
