"""The rows of an evaluation, by their value in the column that the option `by` names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pg_automl.common.limits import MAX_GROUPS, check_limit
from pg_automl.data.spool import Spool
from pg_automl.protocol.predicting import MetricValue


@dataclass(frozen=True)
class RowGroups:
    names: list[str]
    codes: np.ndarray
    """For each row of the spool, the place of its group in `names`."""

    @staticmethod
    def of(spool: Spool) -> RowGroups | None:
        """Return None without the option. Its column travels as the layout's only key."""
        column = spool.columns.get("key 0")
        if column is None:
            return None
        codes, names = column.labels()
        what = f'the number of values of "{column.name}"'
        check_limit(what, len(names), MAX_GROUPS, "Give by a column with fewer.")
        return RowGroups([*names, "NULL"], np.where(codes < 0, len(names), codes).astype(np.int32))

    def named(self, code: int, values: Iterable[MetricValue]) -> list[MetricValue]:
        """Mark some measures as being those of one group."""
        return [replace(value, group=self.names[code]) for value in values]
