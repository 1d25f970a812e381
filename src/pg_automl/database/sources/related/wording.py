"""What a feature of a related table is called, and how it is described."""

from __future__ import annotations

from dataclasses import replace

from pg_automl.common.errors import counted
from pg_automl.common.related import CLOCKS, Join, JoinPath, Operand, RelatedFeature
from pg_automl.database.sources.related.query import DAY

_UNITS = ((365 * DAY, "year"), (DAY, "day"), (3600, "hour"), (60, "minute"))
_PHRASES = {
    "value": "{column}",
    "count": "count",
    "sum": "sum of {column}",
    "mean": "mean {column}",
    "min": "least {column}",
    "max": "greatest {column}",
    "spread": "spread of {column}",
    "distinct": "distinct {column}",
    "share": "share with {column} = {category}",
    "missing": "share with no {column}",
    "since_first": "{unit} since the first",
    "since_latest": "{unit} since the latest",
    "gap": "mean {unit} between rows",
}


def named(feature: RelatedFeature, numeric_time: bool) -> RelatedFeature:
    """Give it a name such as "invoices: count in the last 30 days"."""
    is_missing = feature.aggregate == "missing"
    columns = [o.column if is_missing else _operand(o) for o in feature.operands]
    phrase = _PHRASES[feature.aggregate].format(
        column=" * ".join(columns),
        category=feature.category,
        unit="time" if numeric_time else "days",
    )
    if feature.latest == 1:
        phrase = f"{phrase} of the latest"
    elif feature.latest:
        phrase = f"{phrase} over the latest {feature.latest}"
    if feature.window:
        phrase = f"{phrase} in the last {_span(feature.window, numeric_time)}"
    elif not feature.latest and not feature.aggregate.startswith(("value", "since")):
        phrase = f"{phrase} {'so far' if feature.path.is_timed else 'in all'}"
    return replace(feature, name=f"{feature.path.label}: {phrase}")


def described(path: JoinPath) -> str:
    """Say how a path's tables are joined, in the spelling of the argument `related`."""
    return ", ".join(_entry(path, join) for join in path.joins)


def _entry(path: JoinPath, join: Join) -> str:
    before = f"{path.joins[join.start - 1].table}." if join.start else ""
    pairs = zip(join.columns, join.start_columns, strict=True)
    keys = ", ".join(a if a == b and not before else f"{a} = {before}{b}" for a, b in pairs)
    times = " or ".join(time.column for time in join.times)
    return f"{join.table}({keys}){f' AT {times}' if times else ''}"


def _operand(operand: Operand) -> str:
    return f"days since {operand.column}" if operand.reading in CLOCKS else operand.column


def _span(window: float, numeric_time: bool) -> str:
    if numeric_time:
        return f"{window:g}"
    size, unit = next((size, unit) for size, unit in _UNITS if window % size == 0)
    return unit if window == size else counted(int(window // size), unit)
