"""The common keys of a JSON column, each as a column of its own."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from types import NoneType
from typing import Any

import numpy as np

from pg_automl.common.errors import counted
from pg_automl.common.layout import Column, Notice
from pg_automl.data.columns import Arrays, Documents, Spooled, Texts, Values
from pg_automl.data.encoder import Input, label_of
from pg_automl.data.kinds.base import TrainingRows
from pg_automl.data.kinds.vector import Vector
from pg_automl.data.probe import seeded_sample
from pg_automl.data.spool import DISTINCT_CATEGORIES, Spool
from pg_automl.data.values.documents import KeyPath, leaves, parsed, value_at

_SAMPLE_ROWS = 10_000
"""Enough to find every key that is in one document in a hundred."""
_BLOCK_ROWS = 10_000
"""So many parsed documents are in memory at once."""
_RARE_SHARE = 0.01
_LEAST_ROWS = 3
"""A key in a smaller share of the documents, or in fewer, has too few values to learn from."""
_MOST_KEYS = 1600
"""As many as a table can have columns."""
_SPARSE_SHARE = 0.1
_MOST_SPARSE_KEYS = 100
"""Each key costs a cell in every row. So that the cells grow no faster than the documents, only so
many keys are taken that are in less than `_SPARSE_SHARE` of them."""
_LISTED = 20
"""A notice names so many of the keys that are left out."""
_ONE_LENGTH = 0.95
"""Whole numbers are a vector if this share of the arrays have one length, and else a set of ids."""
_DECIMAL = re.compile(r"-?\d+\.\d+", re.ASCII)


def key_columns(column: Spooled, rows: TrainingRows) -> dict[KeyPath, Spooled]:
    """Return a column for each key that is common enough, and tell of the others."""
    counts: Counter[KeyPath] = Counter()
    arrays: Counter[KeyPath] = Counter()
    documents = [
        d for d in column.at(seeded_sample(rows.outcomes.rows, _SAMPLE_ROWS)) if d is not None
    ]
    for document in documents:
        for path, value in leaves(parsed(column.name, document)):
            counts[path] += 1
            arrays[path] += isinstance(value, list)
    paths = _choose(column.name, counts, len(documents), rows.notices)
    keys = [(path, 2 * arrays[path] > counts[path]) for path in sorted(paths)]
    _unpack(rows.spool, column, keys)
    return {path: rows.spool.keys[column.name, path, many] for path, many in keys}


def holds_arrays(item: Input) -> bool:
    """Tell whether the input is a key that is read as an array, and not as a single value."""
    return item.kind in ("tags", "vector")


def key_column(name: str, path: KeyPath, many: bool) -> Column:
    """A key is read as `text[]` if it has `many` values, and else as `text`."""
    if many:
        return Column(label_of(name, path), "document", "text[]", base="text")
    return Column(label_of(name, path), "text", "text", base="text")


def column_of(spool: Spool, item: Input) -> Spooled:
    """Return what the input's kind reads."""
    column = spool.features[item.name]
    if item.path is None:
        return column
    _unpack(spool, column, [(item.path, holds_arrays(item))])
    return spool.keys[item.name, item.path, holds_arrays(item)]


def _choose(
    name: str, counts: Counter[KeyPath], documents: int, notices: list[Notice]
) -> list[KeyPath]:
    least = max(_RARE_SHARE * documents, _LEAST_ROWS)
    common = sorted((p for p in counts if counts[p] >= least), key=lambda p: (-counts[p], p))
    dense = sum(counts[path] >= _SPARSE_SHARE * documents for path in common)
    most = min(dense + _MOST_SPARSE_KEYS, _MOST_KEYS)
    left_out = [label_of(name, path) for path in common[most : most + _LISTED]]
    # A rare key may itself be data, such as an id, so it is only counted.
    unnamed = len(counts) - len(common[:most]) - len(left_out)
    if unnamed:
        left_out.append(f"{counted(unnamed, 'rare key')} of {name}")
    if left_out and common:
        notices.append(Notice(f"keys left out: {', '.join(left_out)}", left_out=True))
    return common[:most]


def _unpack(spool: Spool, column: Spooled, keys: list[tuple[KeyPath, bool]]) -> None:
    """Add to `spool.keys` those that it lacks, in one pass."""
    parts: dict[tuple[KeyPath, bool], Spooled] = {}
    for path, many in keys:
        if (column.name, path, many) not in spool.keys:
            own = key_column(column.name, path, many)
            file = spool.folder / f"key {len(spool.keys) + len(parts)}"
            if many:
                parts[path, many] = Documents(own, file)
            else:
                parts[path, many] = Texts(own, file, DISTINCT_CATEGORIES)
    if not parts:
        return
    for block in _blocks(column, spool.rows):
        documents = [parsed(column.name, value) for value in block]
        for (path, many), part in parts.items():
            found = [value_at(document, path, many) for document in documents]
            part.append(json.dumps(found).encode(), len(found))
    for (path, many), part in parts.items():
        length = _vector_length(part, spool.rows - spool.validation_rows) if many else None
        spool.keys[column.name, path, many] = _as_vectors(part, length, spool) if length else part


def _vector_length(arrays: Spooled, rows: int) -> int | None:
    """Return the longest array's length if they hold measurements, and None if they hold tags."""
    lengths: Counter[int] = Counter()
    others = 0
    has_fraction = False
    for block in _blocks(arrays, rows):
        for array in filter(None, block):
            numbers = list(map(_unquoted, array)) if isinstance(array, list) else [""]
            if all(type(x) in (int, float, NoneType) for x in numbers):
                lengths[len(numbers)] += 1
                has_fraction = has_fraction or any(type(x) is float and x % 1 for x in numbers)
            else:
                others += 1
    if lengths.total() <= others:
        return None
    one_length = not others and max(lengths.values()) >= _ONE_LENGTH * lengths.total()
    return max(lengths) if has_fraction or one_length else None


def _unquoted(element: Any) -> Any:
    """Read "1.5" as a number. Whole numbers in quotes are likelier ids, and stay text."""
    is_decimal = isinstance(element, str) and _DECIMAL.fullmatch(element)
    return float(element) if is_decimal else element


def _as_vectors(arrays: Spooled, length: int, spool: Spool) -> Arrays:
    column = Column(arrays.name, "array", "float8[]", base="float8")
    vectors = Arrays(column, arrays.disk.path.with_suffix(".vectors"))
    vectors.disk.dtype = np.dtype(np.float64)
    reader = Vector(
        Input(column.name, "vector", (length,), flagged=True, wide=True, path=()), column
    )
    for block in _blocks(arrays, spool.rows):
        vectors.append_matrix(np.asarray(reader.encode(block)))
    return vectors


def _blocks(column: Spooled, rows: int) -> Iterator[Values]:
    for start in range(0, rows, _BLOCK_ROWS):
        yield column.values(start, min(start + _BLOCK_ROWS, rows))
