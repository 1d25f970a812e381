"""The common keys of a JSON column, each as a column of its own."""

from __future__ import annotations

import json
from collections import Counter

from pg_automl.common.layout import Column
from pg_automl.data.columns import Documents, Spooled, Texts
from pg_automl.data.encoder import Input, label_of
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.probe import evenly
from pg_automl.data.spool import DISTINCT_CATEGORIES, Spool
from pg_automl.data.values.documents import KeyPath, leaves, parsed, value_at

_SAMPLE_ROWS = _BLOCK_ROWS = 10_000
_MOST_KEYS = 100
_LEAST_SHARE, _LEAST_ROWS = 0.01, 3


def key_columns(column: Spooled, rows: TrainingRows) -> dict[KeyPath, Spooled]:
    counts, arrays = Counter[KeyPath](), Counter[KeyPath]()
    documents = [d for d in column.at(evenly(rows.outcomes.rows, _SAMPLE_ROWS)) if d is not None]
    for document in documents:
        for path, value in leaves(parsed(document)):
            counts[path] += 1
            arrays[path] += isinstance(value, list)
    least = max(_LEAST_SHARE * len(documents), _LEAST_ROWS)
    common = sorted((p for p in counts if counts[p] >= least), key=lambda p: (-counts[p], p))
    keys = [(path, 2 * arrays[path] > counts[path]) for path in sorted(common[:_MOST_KEYS])]
    _unpack(rows.spool, column, keys)
    return {path: rows.spool.keys[column.name, path, many] for path, many in keys}


def key_column(name: str, path: KeyPath, many: bool) -> Column:
    """A key is read as `text[]` if it has `many` values, and else as `text`."""
    kind, spelt = ("document", "text[]") if many else ("text", "text")
    return Column(label_of(name, path), kind, spelt, base="text")  # type: ignore[arg-type]


def column_of(spool: Spool, item: Input) -> Spooled:
    """What the input's kind reads."""
    column = spool.features[item.name]
    if item.path is None:
        return column
    _unpack(spool, column, [(item.path, item.kind == "tags")])
    return spool.keys[item.name, item.path, item.kind == "tags"]


def _unpack(spool: Spool, column: Spooled, keys: list[tuple[KeyPath, bool]]) -> None:
    """Add to `spool.keys` those that it lacks, in one pass."""
    keys = [key for key in keys if (column.name, *key) not in spool.keys]
    for path, many in keys:
        own, file = key_column(column.name, path, many), spool.folder / f"key {len(spool.keys)}"
        part = Documents(own, file) if many else Texts(own, file, DISTINCT_CATEGORIES)
        spool.keys[column.name, path, many] = part
    for start in range(0, spool.rows if keys else 0, _BLOCK_ROWS):
        values = column.values(start, min(start + _BLOCK_ROWS, spool.rows))
        documents = list(map(parsed, values))
        for path, many in keys:
            found = [value_at(document, path, many) for document in documents]
            spool.keys[column.name, path, many].append(json.dumps(found).encode(), len(found))
