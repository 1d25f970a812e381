"""One row, from JSON to the values that packing its table would have given.

JSON loses a value's type, and the type matters: a `real` has fewer digits, a `char(n)` has padding,
and a time is text. It is taken from the row's own type where it has one, else from training.
"""

from __future__ import annotations

import itertools
import json
import math
import re
from array import array
from typing import Any

from pg_automl.common.errors import BadData, UndefinedColumn, WrongType, counted, shown
from pg_automl.common.layout import Column
from pg_automl.common.signature import SIGNAL, Feature, Signature
from pg_automl.database.interface import Database
from pg_automl.database.sources.fields import seconds

_FLOAT4 = ("float4", "_float4", "vector", "halfvec")
_LISTED = 30
"""A message names this many features, which fill a few lines."""
_SHOWN = 200
"""An explanation shows this many characters of a value."""
_FLOAT4_RANGE = 3e38
"""A larger number would overflow a real."""
_NOT_FINITE = ("Infinity", "-Infinity", "NaN")
"""The numbers that JSON can only hold as text."""
_POSITIONAL = ("number", "boolean", "vector")
_SQL_ARRAY = re.compile(r"\s*\{[\s{]*(?:[-+.\d]|null|nan|inf)", re.IGNORECASE)
_ESCAPED_BYTES = re.compile(r"\\[0-7]{3}")
"""How a picture starts where `bytea_output` is escape."""
_FLOAT_DIGITS = 308
"""A whole number with more digits may be too large for a float."""
_COLUMNS = """
SELECT pg_catalog.json_object_agg(attname, atttypid::pg_catalog.int8) AS types
FROM pg_catalog.pg_attribute
WHERE attrelid = (SELECT typrelid FROM pg_catalog.pg_type WHERE oid = $1) AND attnum > 0
"""
_BASE = """
WITH RECURSIVE types AS (
    SELECT t.typname, t.typtype, t.typbasetype
    FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace
    WHERE $1 IN (t.oid::pg_catalog.text, pg_catalog.format('%I.%I', n.nspname, t.typname))
       OR n.nspname = 'pg_catalog' AND pg_catalog.format_type(t.oid, NULL) = $1
  UNION ALL
    SELECT t.typname, t.typtype, t.typbasetype
    FROM types JOIN pg_catalog.pg_type t ON t.oid = types.typbasetype)
SELECT typname FROM types WHERE typtype <> 'd'
"""


class InputReader:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._columns = db.prepare(_COLUMNS, "oid")
        self._bases: dict[int | str, str] = {}
        self._casts: dict[str, Any] = {}

    def read(
        self, signature: Signature, text: str, input_type: int | None
    ) -> tuple[dict[str, Any], dict[str, list[int]], list[bytes]]:
        """The other features' values; and the arrays' shapes, each with a buffer of float64."""
        row = self.parsed(text)
        types = {}
        if isinstance(row, list):
            row = _by_position(signature, row)
        elif isinstance(row, dict):
            types = json.loads(self._columns(input_type)[0]["types"] or "{}")
        else:
            raise WrongType(
                f"the input is {shown(row)}, not a row, a JSON object or a numeric array",
                "For a model of one feature, pass ARRAY[x].",
            )
        values: dict[str, Any] = {}
        shapes: dict[str, list[int]] = {}
        buffers: list[bytes] = []
        for feature in _given(signature, row):
            column = feature.column
            value = row.get(feature.name)
            if column.base == "bytea" and isinstance(value, str) and _ESCAPED_BYTES.match(value):
                value = "\\x" + self._evaluate("pg_catalog.encode($1::bytea, 'hex')", value)
            if value is None or column.kind == "document":
                values[column.name] = value
                continue
            own = types.get(column.name)
            base = self._base(own) if own else column.base or self._base(column.type)
            single = not isinstance(value, list | str) or value in _NOT_FINITE
            if feature.kind in ("history", "window") and single:
                values[column.name] = self._scalar(column, value, base)  # its reader may refuse it
            elif _is_array(feature):
                shapes[column.name], flat = _flattened(column.name, self._parsed(value), base)
                buffers.append(flat)
            elif column.kind == "time":
                values[column.name] = self._seconds(column, value, base if own else "text")
            else:
                values[column.name] = self._scalar(column, value, base)
        return values, shapes, buffers

    def texts(self, signature: Signature, text: str) -> dict[str, str | None]:
        """Return each value of an input that `read` has taken, as a short text for a person."""
        row = self.parsed(text)
        row = _by_position(signature, row) if isinstance(row, list) else row
        texts: dict[str, str | None] = {}
        files = {feature.name for feature in signature.features if feature.column.base == "bytea"}
        for name, value in row.items():
            if name in files and isinstance(value, str):
                value = "(an image)"
            elif not isinstance(value, str | None):
                value = json.dumps(value, ensure_ascii=False)
            if value and len(value) > _SHOWN:
                value = value[:_SHOWN] + "..."
            texts[name] = value
        return texts

    def parsed(self, text: str) -> Any:
        """Return the input as JSON's values."""
        return self._parsed(_loads(text))

    def _parsed(self, value: Any) -> Any:
        """Text holds JSON, as a literal or one of pgvector's types does; or an SQL array."""
        if not isinstance(value, str):
            return value
        cast = "pg_catalog.numeric[]" if _SQL_ARRAY.match(value) else "pg_catalog.jsonb"
        return _loads(self._evaluate(f"pg_catalog.to_json($1::{cast})", value))

    def _seconds(self, column: Column, value: Any, base: str) -> Any:
        if not isinstance(value, str):
            raise WrongType(f'feature "{column.name}" must be a time, not {shown(value)}')
        trained = column.time_type or self._base(column.type) or "timestamptz"
        return self._evaluate(seconds(column.name, "$1", base, trained), value)

    def _scalar(self, column: Column, value: Any, base: str) -> Any:
        if isinstance(value, str) and base == "money":
            return float(self._evaluate("$1::pg_catalog.money::pg_catalog.numeric", value))
        if isinstance(value, str):
            return value.rstrip(" ") if base == "bpchar" else value
        if base == "float4" and column.kind != "text" and isinstance(value, int | float):
            return array("f", [value])[0] if abs(value) < _FLOAT4_RANGE else value
        return value

    def _base(self, kind: int | str) -> str:
        """The name of the type under any domain, given an OID or a stored name."""
        if kind not in self._bases:
            self._bases[kind] = self._db.value(_BASE, re.sub(r"\([\d,-]+\)", "", str(kind))) or ""
        return self._bases[kind]

    def _evaluate(self, expression: str, text: str) -> Any:
        if expression not in self._casts:
            query = f"SELECT {expression} AS value"
            self._casts[expression] = self._db.prepare(query, "text")
        return self._casts[expression](text)[0]["value"]


def _loads(text: str) -> Any:
    """PostgreSQL writes 1e400 out in full. Here it becomes infinite, as a far value."""
    return json.loads(text, parse_int=lambda n: float(n) if len(n) > _FLOAT_DIGITS else int(n))


def _is_array(feature: Feature) -> bool:
    """A channel of a table of readings, or of a stream, is one too."""
    return feature.column.kind == "array" or feature.kind in ("signal", "history", "window")


def _given(signature: Signature, row: dict[str, Any]) -> tuple[Feature, ...]:
    """The features to take from `row`, which may have its signal in one piece."""
    features = signature.features
    missing = [f for f in features if f.name not in row]
    if not missing:
        return features
    others = tuple(feature for feature in features if feature.kind != "signal")
    if SIGNAL in row and all(feature.name != SIGNAL for feature in others):
        missing = [feature for feature in missing if feature.kind != "signal"]
        if not missing:
            return (*others, Feature(Column(SIGNAL, "array"), "signal"))
    hint = "Give NULL for a value that is not known."
    if missing[0].kind == "signal":
        hint = f'Give an array for each channel, or readings by channels as "{SIGNAL}".'
    detail = f"The model takes {_listed(features)}."
    raise UndefinedColumn(f'the input has no "{missing[0].name}"', hint, detail)


def _by_position(signature: Signature, values: list[Any]) -> dict[str, Any]:
    """An array is the model's one array, or else its numbers in the order of training."""
    features = signature.features
    kinds = {feature.kind for feature in features}
    if kinds == {"signal"}:
        return {SIGNAL: values}
    if len(features) == 1 and _is_array(features[0]):
        return {features[0].name: values}
    feature = next((f for f in features if f.kind not in _POSITIONAL), None)
    if feature:
        raise WrongType(
            f'an array cannot hold the {feature.kind} "{feature.name}" among other features',
            "Pass a row or a JSON object.",
        )
    size = sum(feature.size for feature in features)
    if len(values) != size:
        raise BadData(
            f"the array has {counted(len(values), 'value')}, and the model takes {size}",
            detail=f"They are {_listed(features)}.",
        )
    rest = iter(values)
    return {
        f.name: list(itertools.islice(rest, f.size)) if f.kind == "vector" else next(rest)
        for f in features
    }


def _flattened(name: str, value: Any, base: str) -> tuple[list[int], bytes]:
    shape = []
    level = [value]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        if any(not isinstance(part, list) or len(part) != shape[-1] for part in level):
            raise BadData(f'the rows of "{name}" are not all of one length')
        level = list(itertools.chain.from_iterable(level))
    try:
        if shape:
            numbers = [math.nan if x is None else float(x) for x in level]
            return shape, array("d", array("f", numbers) if base in _FLOAT4 else numbers).tobytes()
    except (TypeError, ValueError, OverflowError):
        pass
    raise WrongType(f'feature "{name}" must be a numeric array, not {shown(value)}')


def _listed(features: tuple[Feature, ...]) -> str:
    names = [feature.name for feature in features]
    if len(names) > _LISTED:
        return f"{', '.join(names[:_LISTED])} and {len(names) - _LISTED} more"
    return ", ".join(names)
