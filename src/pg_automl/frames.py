"""A pandas or Polars frame as an Arrow table, whose types the client and a loaded model read."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pg_automl.common.values import is_pandas, plain

if TYPE_CHECKING:
    from pg_automl.common.values import Frame

_NAME_BYTES = 63
"""PostgreSQL cuts a longer name short, and a model knows the column by what is left."""


def as_table(frame: Frame) -> pa.Table:
    """Return its columns, and the levels of a pandas index that have names."""
    if is_pandas(frame):
        own = frame.columns
        levels = [name for name in frame.index.names if name is not None and name not in own]
        flat = frame.reset_index(levels) if levels else frame
        names = [str(name) for name in flat.columns]
        columns = [_from_pandas(series) for _, series in flat.items()]
    else:
        table = pa.table(frame)
        names = table.column_names
        columns = table.columns
    names = [name.encode()[:_NAME_BYTES].decode(errors="ignore") for name in names]
    return pa.Table.from_arrays([_simplified(column) for column in columns], names)


def _from_pandas(series: Any) -> pa.Array:
    """A column of objects can hold anything. What has no one type is read as text."""
    kind = series.dtype.name
    if kind.startswith("period"):
        series = series.dt.to_timestamp()
    elif kind == "category":  # by codes, since a missing value would turn whole numbers into floats
        codes = series.cat.codes.to_numpy()
        return _texts(series.cat.categories).take(pa.array(codes, mask=codes < 0))
    elif kind == "object":
        known = series.dropna()
        if any(isinstance(value, dict) for value in known):
            return _documents(series)
        if any(getattr(value, "ndim", 0) > 1 for value in known):  # Arrow takes only vectors
            series = series.map(plain)
    try:
        column = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _texts(series)
    return _texts(series) if isinstance(column.type, pa.BaseExtensionType) else column


def _texts(series: Any) -> pa.Array:
    pairs = zip(series, series.isna(), strict=True)
    return pa.array([None if null else str(plain(value)) for value, null in pairs], pa.string())


def _documents(values: Any) -> pa.Array:
    documents = map(plain, values)
    texts = [None if one is None else json.dumps(one, ensure_ascii=False) for one in documents]
    return pa.array(texts, pa.string()).cast(pa.json_())


def element_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of what lies inside any number of lists."""
    while pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        kind = kind.value_type
    return kind


def _simplified(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Leave only types that PostgreSQL has."""
    kind = column.type
    types = pa.types
    if types.is_dictionary(kind):
        return column.cast(pa.dictionary(kind.index_type, pa.large_string())).cast("large_string")
    if types.is_string_view(kind) or types.is_null(kind):
        return column.cast(pa.large_string())
    if types.is_float16(kind):
        return column.cast(pa.float32())
    if types.is_timestamp(kind):
        return column.cast(pa.timestamp("us", kind.tz), safe=False)
    if types.is_duration(kind):
        return column.cast(pa.duration("us"), safe=False)
    if types.is_time(kind):
        return column.cast(pa.time64("us"), safe=False)
    if types.is_nested(element_type(kind)):
        return _documents(column.to_pylist())
    return column
