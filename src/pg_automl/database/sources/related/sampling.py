"""Drawing the examples on which features are tried."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from pg_automl.common.layout import Layout
from pg_automl.database.interface import Database, quote
from pg_automl.database.relation import Relation
from pg_automl.database.sources.related.query import ExampleRows

_FEW_CLASSES = 20
"""A target with no more values is sampled evenly, so that a rare one is not missed."""


class ExampleSampler:
    """It draws by the rows' content, so that their order in the table changes nothing."""

    def __init__(self, db: Database, source: Relation, layout: Layout, whole: ExampleRows) -> None:
        self._db = db
        self._source = source
        self._layout = layout
        self.whole = whole
        self._joining = [*whole.keys, *(layout.time.names if layout.time else ())]

    @functools.cached_property
    def count(self) -> int:
        return int(self._db.value(f"SELECT pg_catalog.count(*) FROM {self._source.table}"))

    def keys_only(self, count: int) -> ExampleRows:
        """These spare a view the work of computing its targets."""
        if self.count <= count:
            return self.whole
        return self._drawn(self._joining, "true", _shuffled(self._joining), count)

    def labelled(self, count: int) -> ExampleRows:
        if self.count <= count:
            return self.whole
        layout = self._layout
        target = quote(layout.targets[0].name)
        order = _shuffled([*self._joining, *(layout.id.names if layout.id else ())])
        if layout.targets[0].kind in ("integer", "text") and self.has_few(target, _FEW_CLASSES):
            by_class = f"PARTITION BY {target}::pg_catalog.text ORDER BY {order}"
            order = f"pg_catalog.row_number() OVER ({by_class}), {order}"
        readable = [a.name for a in self._source.attributes.values() if a.readable]
        return self._drawn(readable, f"{target} IS NOT NULL", order, count)

    def has_few(self, column: str, most: int) -> bool:
        """Tell whether a quoted column has no more than so many values."""
        values = f"SELECT DISTINCT {column} FROM {self._source.table}"
        return not self._db.query(f"{values} OFFSET {most} LIMIT 1")

    def _drawn(self, names: Sequence[str], condition: str, order: str, count: int) -> ExampleRows:
        listed = ", ".join(map(quote, dict.fromkeys(names)))
        rows = f"SELECT {listed} FROM {self._source.table} WHERE {condition}"
        return replace(self.whole, rows=f"({rows} ORDER BY {order} LIMIT {count})")


def _shuffled(names: Sequence[str]) -> str:
    content = f"pg_catalog.to_json(ROW({', '.join(map(quote, names))}))"
    return f"pg_catalog.hashtext({content}::pg_catalog.text)"
