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

from pg_automl.common.errors import BadData, UndefinedColumn, WrongType, shown
from pg_automl.common.layout import CATEGORY_CHARACTERS
from pg_automl.common.signature import SIGNAL, Feature, Signature
from pg_automl.database.interface import Database

_ARRAYS = ("vector", "image", "signal")
_TIMES = ("date", "time", "timetz", "timestamp", "timestamptz", "interval")
_SQL_ARRAY = re.compile(r"\s*\{[\s{]*(?:[-+.\d]|null|nan|inf)", re.IGNORECASE)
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
    ) -> tuple[dict[str, Any], list[bytes]]:
        """Each feature's value. An array's is its shape, and it has a buffer of float64."""
        row, types = self._parsed(json.loads(text)), {}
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
        buffers: list[bytes] = []
        for feature in _given(signature, row):
            value = row[feature.name]
            if value is None:
                values[feature.name] = None
            elif feature.kind in _ARRAYS:
                values[feature.name], flat = _flattened(feature.name, self._parsed(value))
                buffers.append(flat)
            else:
                base = self._base(types.get(feature.name, feature.type))
                convert = _category if feature.kind == "category" else self._number
                values[feature.name] = convert(feature, value, base)
        return values, buffers

    def _parsed(self, value: Any) -> Any:
        """Text holds JSON, as a literal or one of pgvector's types does; or an SQL array."""
        if not isinstance(value, str):
            return value
        cast = "pg_catalog.float8[]" if _SQL_ARRAY.match(value) else "pg_catalog.jsonb"
        return json.loads(self._evaluate(f"pg_catalog.to_json($1::{cast})", value))

    def _number(self, feature: Feature, value: Any, base: str) -> float:
        if feature.kind == "time":
            if not isinstance(value, str):
                raise WrongType(f'feature "{feature.name}" must be a time, not {shown(value)}')
            if base not in _TIMES:
                base = self._base(feature.type)
            kind = base if base in _TIMES else "timestamptz"
            epoch = f"pg_catalog.date_part('epoch', $1::pg_catalog.{kind})"
            return float(self._evaluate(epoch, value))
        if base == "money" and isinstance(value, str):
            return float(self._evaluate("$1::pg_catalog.money::pg_catalog.numeric", value))
        try:
            number = float(value)  # JSON holds NaN and infinities as strings
        except (TypeError, ValueError, OverflowError):
            raise WrongType(
                f'feature "{feature.name}" must be a number, not {shown(value)}'
            ) from None
        return array("f", [number])[0] if base == "float4" else number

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


def _category(_: Feature, value: Any, base: str) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return (text.rstrip(" ") if base == "bpchar" else text)[:CATEGORY_CHARACTERS]


def _given(signature: Signature, row: dict[str, Any]) -> tuple[Feature, ...]:
    """The features to take from `row`, which may have its signal in one piece."""
    features = signature.features
    missing = [feature for feature in features if feature.name not in row]
    if not missing:
        return features
    others = tuple(feature for feature in features if feature.kind != "signal")
    if SIGNAL in row and all(feature.name != SIGNAL for feature in others):
        missing = [feature for feature in missing if feature.kind != "signal"]
        if not missing:
            return (*others, Feature(SIGNAL, "signal"))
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
    if len(features) == 1 and kinds <= set(_ARRAYS):
        return {features[0].name: values}
    for feature in (f for f in features if f.kind not in ("number", "boolean", "vector")):
        raise WrongType(
            f'an array cannot hold the {feature.kind} "{feature.name}" among other features',
            "Pass a row or a JSON object.",
        )
    if len(values) != (size := sum(feature.size for feature in features)):
        raise BadData(
            f"the array has {len(values)} value{'s' * (len(values) != 1)}, "
            f"and the model takes {size}",
            detail=f"They are {_listed(features)}.",
        )
    rest = iter(values)
    return {
        f.name: list(itertools.islice(rest, f.size)) if f.kind == "vector" else next(rest)
        for f in features
    }


def _flattened(name: str, value: Any) -> tuple[list[int], bytes]:
    shape, level = [], [value]
    while level and isinstance(level[0], list):
        shape.append(len(level[0]))
        if any(not isinstance(part, list) or len(part) != shape[-1] for part in level):
            raise BadData(f'the rows of "{name}" are not all of one length')
        level = list(itertools.chain.from_iterable(level))
    try:
        if shape:
            return shape, array("d", [math.nan if x is None else float(x) for x in level]).tobytes()
    except (TypeError, ValueError, OverflowError):
        pass
    raise WrongType(f'feature "{name}" must be a numeric array, not {shown(value)}')


def _listed(features: tuple[Feature, ...]) -> str:
    names = [feature.name for feature in features]
    return ", ".join(names[:30]) + f" and {len(names) - 30} more" * (len(names) > 30)
