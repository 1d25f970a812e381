"""Histograms of the training rows. Their edges are round numbers, and not any one row's value."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from pg_automl.data.encoder import Encoder
from pg_automl.inference.understanding.measures import Measure, measures_of

CATEGORY_ROWS = 5
"""A category with fewer rows is too rare to test by itself."""
MOST_CATEGORIES = 30
"""Each more is another test, and so weakens all of them."""

_MOST_EDGES = 20
"""One for each 5% of the rows, which is the least change that is reported by default."""
_EDGE_ROWS = 10
"""An edge lies among at least so many rows, so that it tells little of any."""
_TIE = 1e-6
"""Of a number's range. An edge lies that far past a value, so rounding moves no row across it."""
_USUAL_RANGE = (0.005, 0.995)
"""These quantiles are not moved by a few wild values."""
_SAMPLED_VALUES = 1_000_000
"""Wide rows are sampled more thinly, to bound time and memory."""
_FEWEST_SAMPLED = 200
"""Fewer rows would not fill every edge's group."""
_MOST_SAMPLED = 10_000
"""These measure any share to within a percent."""


@dataclass(frozen=True)
class Summary:
    """The histogram of one `Measure` over a sample of the training rows."""

    counts: tuple[int, ...]
    """Of a number: the rows up to each edge, past the last, and NULL. Of a category: the rows of
    each code, and all others."""
    edges: tuple[float, ...] = ()
    fences: tuple[float, ...] = ()
    """A number below the first or above the second is far. Empty where none can be."""
    far: int = 0
    codes: tuple[int, ...] = ()
    unknown: int = 0
    """Those of the other rows whose category is NULL, or unknown to the model."""
    expected_unknown: int = 0
    """The same in a fresh sample, where a category that training saw only once would be new."""


def rows_to_sample(encoder: Encoder) -> int:
    """Return how many rows to summarise, of a table that has more."""
    width = max(sum(width for _, width in encoder.fields.values()), 1)
    return min(max(_SAMPLED_VALUES // width, _FEWEST_SAMPLED), _MOST_SAMPLED)


def summarise(encoder: Encoder, records: np.ndarray) -> tuple[Summary, ...]:
    return tuple(
        _of_codes(measure) if measure.is_category else summary_of_numbers(measure)
        for measure in measures_of(encoder, records)
    )


def histogram(values: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    """Count numbers as `Summary.counts` does."""
    null = len(edges) + 1
    cells = np.where(np.isnan(values), null, np.searchsorted(edges, values))
    return np.bincount(cells, minlength=null + 1)


def count_far(values: np.ndarray, fences: tuple[float, ...]) -> int:
    return int(np.count_nonzero((values < fences[0]) | (values > fences[1]))) if fences else 0


def summary_of_numbers(measure: Measure) -> Summary:
    values = measure.values
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return Summary((0, len(values)))
    marks = np.unique([_round_number(low, high) for low, high in _quartiles_of_groups(known)])
    tie = _TIE * (marks[-1] - marks[0] or abs(marks[0]) or 1)
    edges = tuple(np.append(marks[0] - tie, marks + tie).tolist())
    # A time whose trend the model ignores is no stranger for being late.
    unbounded = measure.states or (measure.item and not measure.item.trend)
    fences = () if unbounded else _fences(known, measure.unit)
    counts = tuple(histogram(values, edges).tolist())
    return Summary(counts, edges, fences, count_far(values, fences))


def _quartiles_of_groups(ordered: np.ndarray) -> list[list[float]]:
    """Cut sorted values into even groups, and return each one's lower and upper quartile."""
    count = min(max(len(ordered) // _EDGE_ROWS, 1), _MOST_EDGES)
    size, longer = divmod(len(ordered), count)
    sizes = size + (np.arange(count) < longer)
    places = (sizes.cumsum() - sizes)[:, None] + np.outer(sizes - 1, [0.25, 0.75])
    below = ordered[np.floor(places).astype(int)]
    above = ordered[np.ceil(places).astype(int)]
    quartiles: list[list[float]] = (below + places % 1 * (above - below)).tolist()
    return quartiles


def _fences(ordered: np.ndarray, unit: float) -> tuple[float, float]:
    """Return the usual range, widened on each side by at least as much again."""
    low, high = (float(ordered[round(share * (len(ordered) - 1))]) for share in _USUAL_RANGE)
    reach = max(high - low, unit) or float(np.ptp(ordered)) or 1.0
    return (
        _round_number(low - 1.5 * reach, low - reach),
        _round_number(high + reach, high + 1.5 * reach),
    )


def _round_number(low: float, high: float) -> float:
    """Return a number from `low` to `high` that has few digits."""
    if high - low <= 1e-12 * abs(high) + 1e-300:  # they differ only by rounding
        return float(low)
    step = 10.0 ** math.floor(math.log10(high - low))
    return math.ceil(low / step) * step


def _of_codes(measure: Measure) -> Summary:
    """Count the commonest categories, and the rest together.

    Where only some can be named, half the rows choose them and the other half are counted. Those
    that were chosen for being common by luck would else seem to dwindle.
    """
    assert measure.item
    values = measure.values
    choosing = np.bincount(values)[1:]
    if np.count_nonzero(choosing) > MOST_CATEGORIES:
        choosing = np.bincount(values[::2])[1:]
        values = values[1::2]
    common = np.argsort(-choosing, kind="stable")[:MOST_CATEGORIES]
    codes = np.sort(common[choosing[common] >= CATEGORY_ROWS]) + 1
    by_code = np.bincount(values, minlength=len(choosing) + 1)
    others = len(values) - int(by_code[codes].sum())
    unknown = int(by_code[0])
    expected = round((measure.item.missing or 0) * len(values))
    return Summary(
        counts=(*by_code[codes].tolist(), others),
        codes=tuple(codes.tolist()),
        unknown=unknown,
        expected_unknown=min(max(expected, unknown), others),
    )
