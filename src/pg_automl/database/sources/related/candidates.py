"""The features that are worth trying for a path, the likeliest to help first."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pg_automl.common.related import LABELS, Aggregate, JoinPath, Operand, RelatedFeature
from pg_automl.database.sources.related.profiles import ColumnProfile, PathProfile
from pg_automl.database.sources.related.query import DAY
from pg_automl.database.sources.related.wording import named

_HOUR = 3600
_SPANS = (60, 600, _HOUR, 6 * _HOUR, *(DAY * days for days in (1, 7, 30, 90, 365, 1095, 3650)))
"""The windows that people use, each three to ten times the one before."""
_NUMBER_SPANS = tuple(digit * 10.0**power for power in range(-3, 13) for digit in (1, 3))
"""The same, where the time is a number."""
_LEAST_SHARE = 0.01
_MOST_SHARE = 0.9
"""Of the rows. A window with fewer is nearly always empty, and one with more is all of them."""
_MOST_WINDOWS = 4
"""The longest are kept: the latest rows stand in for a short window."""
_LATEST = (3, 10)
"""Windows of so many latest times, which suit an entity whose rows come seldom or in bursts."""
_COMMON_SHARE = 0.02
_LEAST_GROUPS = 10
"""A category gets a share if it has so many of the rows, and so many examples see it. A rarer one
says little, and might name a person."""
_MOST_CATEGORIES = 8
_LONGEST_CATEGORY = 100
"""Characters. A longer text would make a poor name."""
_FEW_VALUES = 12
"""Whole numbers with no more values than this may be codes, so they get shares too."""
_MOST_FACTORS = 4
"""Numeric columns. With so few, a table may be like an invoice's lines, where products matter."""


@dataclass(frozen=True)
class _Span:
    window: float | None = None
    latest: int | None = None


_ALL = _Span()


def windows_of(profile: PathProfile, numeric_time: bool) -> list[tuple[float, float]]:
    """Return the windows that tell recent rows from old ones, each with its share of the rows."""
    shares: dict[float, float] = {}
    for window in _NUMBER_SPANS if numeric_time else _SPANS:
        share = bisect.bisect_left(profile.ages, window) / max(len(profile.ages), 1)
        if _LEAST_SHARE <= share <= _MOST_SHARE:
            shares.setdefault(share, window)
    return [(window, share) for share, window in shares.items()]


def candidates(
    path: JoinPath, profile: PathProfile, numeric_time: bool, longest: float | None = None
) -> list[RelatedFeature]:
    """With `longest`, no feature reads a row that is older."""
    columns = [column for column in profile.columns if len(column.counts) + bool(column.nulls) > 1]
    if not path.has_many:
        specs = [_spec("value", _ALL, column) for column in columns if _has_usable_values(column)]
    else:
        windows = [w for w, _ in windows_of(profile, numeric_time) if w <= (longest or w)]
        spans = [_Span(window) for window in reversed(windows[-_MOST_WINDOWS:])]
        spans = spans if longest else [_ALL, *spans]
        specs = list(_of_children(path, profile, columns, spans))
    features = (RelatedFeature("", path, *spec) for spec in dict.fromkeys(specs))
    return [named(feature, numeric_time) for feature in features]


_Spec = tuple[Aggregate, tuple[Operand, ...], float | None, int | None, str | None]


def _spec(
    aggregate: Aggregate, span: _Span, *columns: ColumnProfile, category: str | None = None
) -> _Spec:
    operands = tuple(column.operand for column in columns)
    return aggregate, operands, span.window, span.latest, category


def _of_children(
    path: JoinPath, profile: PathProfile, columns: list[ColumnProfile], spans: list[_Span]
) -> Iterator[_Spec]:
    whole = spans[0]
    last = _Span(whole.window, 1 if path.is_timed else None)
    is_child = path.joins[path.end - 1].role == "child"
    if is_child:  # a parent's would repeat those of its child
        yield from (_spec("count", span) for span in spans)
        if path.is_timed:
            yield _spec("since_latest", whole)
        if path.is_timed and profile.has_several:
            yield _spec("since_first", whole)
            yield from (_spec("gap", span) for span in spans[:2])
    if path.is_timed or not profile.has_several:
        least_share = _COMMON_SHARE if profile.has_several else 0
        yield from (_spec("value", last, c) for c in columns if _has_usable_values(c, least_share))
    if not profile.has_several:
        return
    latest = [
        _Span(whole.window, n) for n in _LATEST if path.is_timed and n < profile.rows_each * 2
    ]
    if not is_child:  # what kind of product or place it was changes slowly
        spans = spans[::2][:2]
        latest = []
    numbers = [c for c in columns if c.operand.reading not in LABELS and len(c.counts) > 1]
    amounts = [c for c in numbers if len(c.counts) > 2]
    labels = [c for c in columns if c.operand.reading in LABELS]
    factors = [c for c in amounts if c.operand.reading in ("integer", "real", "money")]
    pairs = list(itertools.combinations(factors, 2)) if len(factors) <= _MOST_FACTORS else []
    for span in (*spans, *latest):
        yield from (_spec("mean", span, column) for column in numbers)
        for column in columns:
            yield from (_spec("share", span, column, category=c) for c in _categories(column))
            if _is_often_null(column):
                yield _spec("missing", span, column)
    for span in spans[:3]:  # counting distinct values takes a sort for each example
        yield from (_spec("distinct", span, c) for c in labels if len(c.counts) > 2)
    for span in spans:
        yield from (_spec("sum", span, column) for column in numbers)
        yield from (_spec("sum", span, *pair) for pair in pairs if is_child)
    for span in spans if is_child else ():
        for aggregate in ("max", "min", "spread"):
            yield from (_spec(aggregate, span, column) for column in amounts)


def _has_usable_values(column: ColumnProfile, least_share: float = 0) -> bool:
    """Text whose values seldom repeat is a name or a note, and no category.

    Among events, each must also have `least_share`: the latest of many products is soon a new one.
    """
    if column.operand.reading not in LABELS:
        return True
    total = column.counts.total()
    counts = [count for value, count in column.counts.items() if _is_common(column, value)]
    return 2 * sum(count for count in counts if count >= least_share * total) > total


def _is_common(column: ColumnProfile, value: object) -> bool:
    return column.groups[value] >= _LEAST_GROUPS and len(str(value)) <= _LONGEST_CATEGORY


def _is_often_null(column: ColumnProfile) -> bool:
    return column.nulls >= _COMMON_SHARE * (column.nulls + column.counts.total())


def _categories(column: ColumnProfile) -> list[str]:
    reading = column.operand.reading
    is_code = reading in ("integer", "digits") and 2 < len(column.counts) <= _FEW_VALUES
    if not (is_code or reading in LABELS):
        return []
    least = _COMMON_SHARE * column.counts.total()
    ranked = sorted(column.counts, key=lambda value: (-column.counts[value], value))
    common = [v for v in ranked if column.counts[v] >= least and _is_common(column, v)]
    if len(ranked) == 2 and not column.nulls:  # one share says it all
        common = common[:1]
    return [f"{value:.15g}" if is_code else value for value in common[:_MOST_CATEGORIES]]
