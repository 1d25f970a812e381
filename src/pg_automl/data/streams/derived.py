"""A spool of rows that we compute, which is then learnt and predicted as any table is."""

from __future__ import annotations

import numpy as np
from threadpoolctl import threadpool_limits

from pg_automl.common.layout import Column, Layout
from pg_automl.data.columns import Arrays, DiskArray, Numbers, Spooled, Texts
from pg_automl.data.spool import Spool

one_thread = threadpool_limits.wrap(limits=1, user_api="blas")
"""Beside busy segments, the threads of many small products spend their time waiting."""


class Derived:
    """Beside each row's features it keeps a record of facts, which its prediction is read with."""

    def __init__(self, source: Spool, features: list[Column], facts: np.dtype) -> None:
        layout = Layout(tuple(features), chosen=False, zone=source.layout.zone)
        self.spool = Spool(layout, source.folder / "derived", source.check)
        self.facts = DiskArray(self.spool.folder / "facts", facts)
        for slot, column in layout.slots().items():
            kind = {"array": Arrays, "text": Texts}.get(column.kind, Numbers)
            self.spool.columns[slot] = kind(column, self.spool.folder / slot)

    def column(self, name: str) -> Spooled:
        return self.spool.features[name]

    def append(self, features: list[np.ndarray], facts: np.ndarray) -> None:
        """A text is given as its code."""
        if not len(facts):
            return
        for column, values in zip(self.spool.columns.values(), features, strict=True):
            if isinstance(column, Arrays):
                column.append_matrix(values)
            elif isinstance(column, Texts):
                column.append_codes(values)
            else:
                column.disk.append(values)
        self.facts.append(facts)
        self.spool.rows += len(facts)
