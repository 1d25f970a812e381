"""Telling whether rows are like the training rows, by Fisher's exact test of their histograms.

`automl_drift` tests every part of each histogram. A prediction tests only the parts where a model
has nothing to go by: NULL, an unknown category, and a number far outside the training range.
"""

from __future__ import annotations

import datetime
import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from pg_automl.common.errors import Corrupt
from pg_automl.common.layout import DURATION_TYPES, Column, Layout, Notice
from pg_automl.data.encoder import Encoder
from pg_automl.inference.understanding.features import EncodedRows, FeatureMap
from pg_automl.inference.understanding.measures import Measure, measures_of
from pg_automl.inference.understanding.summaries import (
    CATEGORY_ROWS,
    MOST_CATEGORIES,
    Summary,
    count_far,
    histogram,
)
from pg_automl.protocol.understanding import FeatureDrift

_WARNING_CHANCE = 1e-6
"""Nobody asked for a warning, and every statement is tested, so a false one must be very rare."""
_LEAST_EXCESS = 0.05
"""A smaller share of the rows is not worth a warning."""
_LISTED = 10
"""A warning that names more columns is not read."""
_FIRST_CHECK = 10
"""A scan is tested after so many rows, so a single prediction never pays for a test."""
_MOST_WAITING = 80
"""The rows between tests double up to this, which spreads a test's cost thinly enough."""
_PLAINER = 0.75
"""Missing values are the plainer account of a change if they make this share of it."""
_LAST_DATE = 1e10
"""In seconds, the year 2286. A time beyond it is shown as a number."""


class _Change(NamedTuple):
    distance: float
    chance: float
    """At most how often rows like the training rows would differ so much."""
    detail: str


class Drift:
    """Counts rows as they come, and compares them with the summaries of the training rows."""

    def __init__(self, encoder: Encoder, summaries: tuple[Summary, ...]) -> None:
        self._encoder = encoder
        self._summaries = summaries
        self._measures: list[Measure] = []
        self._counts: list[np.ndarray] = []
        """For each measure, its histogram; or for a category, the rows of every code."""
        self._far = [0] * len(summaries)
        self.rows = 0

    def add(self, rows: EncodedRows) -> None:
        self._measures = measures_of(self._encoder, rows)
        if not self._counts:
            check_summaries(self._summaries, self._measures)
            self._counts = [np.zeros((), np.int64) for _ in self._summaries]
        for at, (measure, summary) in enumerate(zip(self._measures, self._summaries, strict=True)):
            self._counts[at] = self._counts[at] + _count(measure, summary)
            self._far[at] += count_far(measure.values, summary.fences)
        self.rows += len(rows["scalars"])

    def by_feature(
        self, layout: Layout, significance: float, least_distance: float
    ) -> list[FeatureDrift]:
        """Return a verdict on each feature, the most changed first."""
        columns = {column.name: column for column in layout.features}
        changes: dict[str, list[_Change]] = {name: [] for name in FeatureMap(self._encoder).names}
        for measure, summary, now in zip(
            self._measures, self._summaries, self._counts, strict=True
        ):
            if measure.is_category:
                change = _change_of_category(measure, summary, now)
            else:
                change = change_of_number(measure, columns.get(measure.feature), summary, now)
            changes[measure.feature].append(change)
        found = [verdict(name, own, significance, least_distance) for name, own in changes.items()]
        return sorted(found, key=lambda one: (not one.drifted, -one.distance))

    def warnings(self, subject: str = "the rows", source_rows: int = 0) -> list[Notice]:
        """Return one warning that names each column with too many odd values, if any has.

        The first rows of a scan are no fair sample, since it may be sorted. For those, give the
        number of `source_rows`: they must then hold more odd values than the whole source did.
        """
        shares: dict[str, tuple[float, float]] = {}
        for measure, summary, now, far in zip(
            self._measures, self._summaries, self._counts, self._far, strict=False
        ):
            sampled = sum(summary.counts)
            for what, trained, count in _odd_values(measure, summary, now, far):
                if count / self.rows < trained / sampled + _LEAST_EXCESS:
                    continue
                if source_rows and count <= _most_in_source(trained, sampled, source_rows):
                    continue
                if _tail(np.array([[trained], [count]]), sampled, self.rows) < _WARNING_CHANCE:
                    finding = f'"{measure.label}" is {what}'
                    found = (count / self.rows, trained / sampled)
                    shares[finding] = max(shares.get(finding, found), found)
        if not shares:
            return []
        listed = [_with_shares(finding, *found) for finding, found in shares.items()][:_LISTED]
        if len(shares) > _LISTED:
            listed.append(f"and {len(shares) - _LISTED} more")
        text = f"{subject} are unlike the training rows: {'; '.join(listed)}"
        return [Notice(text, warning=True)]


def _with_shares(finding: str, now: float, trained: float) -> str:
    before = f" (was {trained:.0%})" if round(trained, 2) else ""
    return f"{finding} in {now:.0%}{before}"


def verdict(
    feature: str, changes: list[_Change], significance: float, least_distance: float
) -> FeatureDrift:
    """A feature has drifted if its change is not small, and chance does not explain it."""
    real = [change for change in changes if change.chance * len(changes) < significance]
    drifted = [change for change in real if change.distance >= least_distance]
    largest = max(drifted or changes, key=lambda change: change.distance)
    return FeatureDrift(feature, largest.distance, bool(drifted), largest.detail)


def _count(measure: Measure, summary: Summary) -> np.ndarray:
    if measure.item and measure.is_category:
        return np.bincount(measure.values, minlength=len(measure.item.categories) + 1)
    return histogram(measure.values, summary.edges)


def check_summaries(summaries: tuple[Summary, ...], measures: list[Measure]) -> None:
    if len(summaries) != len(measures) or not all(map(_suits, summaries, measures)):
        raise Corrupt("this model has impossible summaries of its training rows")


def _suits(summary: Summary, measure: Measure) -> bool:
    counts = summary.counts
    cells = len(summary.edges) + 2
    if measure.item and measure.is_category:
        cells = len(summary.codes) + 1
        if not all(0 < code <= len(measure.item.categories) for code in summary.codes):
            return False
    return (
        len(counts) == cells
        and min(counts) >= 0
        and 0 < sum(counts) < 2**31
        and len(summary.fences) in (0, 2)
        and 0 <= summary.far <= sum(counts)
        and 0 <= summary.unknown <= summary.expected_unknown <= counts[-1]
    )


def _odd_values(
    measure: Measure, summary: Summary, now: np.ndarray, far: int
) -> list[tuple[str, int, int]]:
    """Return each way of being odd, with its rows in the training sample and among the new."""
    if measure.is_category:
        return [("NULL or an unknown category", summary.expected_unknown, int(now[0]))]
    return [
        ("NULL", summary.counts[-1], int(now[-1])),
        ("far outside its training range", summary.far, far),
    ]


def _most_in_source(count: int, sampled: int, source_rows: int) -> float:
    """Bound a count in the whole source from that in a sample of it, by Clopper and Pearson."""
    if count == sampled:
        return max(source_rows, sampled)
    share = float(betaincinv(count + 1, sampled - count, 1 - _WARNING_CHANCE))
    return count + share * max(source_rows - sampled, 0)


def _tail(sets: np.ndarray, trained: int, new: int) -> float:
    """Return the least one-sided p-value of (2, sets) counts: in training, and of new rows."""
    from scipy.stats import hypergeom  # most of a second to import

    draw = (trained + new, sets.sum(0), new)
    return float(np.minimum(hypergeom.sf(sets[1] - 1, *draw), hypergeom.cdf(sets[1], *draw)).min())


def _change(
    measure: Measure, sets: np.ndarray, rows: np.ndarray, names: list[str], distance: float
) -> _Change:
    """Test (2, sets) counts out of (2,) `rows`, with Bonferroni's allowance for their number.

    The last set is the missing values.
    """
    shares = sets / rows[:, None]
    gaps = shares[1] - shares[0]
    at = int(np.lexsort((gaps < 0, -np.abs(gaps).round(9)))[0])  # of equals, one that has grown
    if abs(gaps[-1]) > _PLAINER * abs(gaps[at]):
        at = len(gaps) - 1
    subject = f"{measure.subject} is " if measure.subject else ""
    detail = (
        f"{subject}{names[at]} in {shares[1, at]:.0%} of rows, "
        f"against {shares[0, at]:.0%} in training"
    )
    return _Change(distance, _tail(sets, rows[0], rows[1]) * 2 * len(gaps), detail)


def _change_of_category(measure: Measure, summary: Summary, now: np.ndarray) -> _Change:
    """The distance is the total variation: the share of rows that would have to change category.

    Training counted its rare and its unknown categories together. That count is divided as the new
    rows are, as far as is possible, so only what cannot be explained is a change.
    """
    assert measure.item
    rows = np.array([sum(summary.counts), now.sum()])
    scaled = np.rint(now * rows[0] / rows[1]).astype(np.int64)
    codes = list(summary.codes)
    trained = list(summary.counts[:-1])
    unknown = int(np.clip(scaled[0], summary.unknown, summary.expected_unknown))
    rare = summary.counts[-1] - unknown

    unnamed = now.copy()
    unnamed[[0, *codes]] = 0
    risen = int(unnamed.argmax())
    if unnamed[risen] >= _LEAST_EXCESS * rows[1]:
        # It was too rare to be named, so it had fewer rows than most of those that were.
        most = int(np.median(trained)) if len(codes) == MOST_CATEGORIES else 0
        codes.append(risen)
        trained.append(min(int(scaled[risen]), max(most, 2 * CATEGORY_ROWS), rare))
        rare -= trained[-1]
        unnamed[risen] = 0

    sets = np.array([[*trained, rare, unknown], [*now[codes], unnamed.sum(), now[0]]])
    names = [f'"{measure.item.categories[code - 1]}"' for code in codes]
    names += ["a rare category", "NULL or a new category"]
    distance = np.abs(sets[1] / rows[1] - sets[0] / rows[0]).sum() / 2
    return _change(measure, sets, rows, names, float(distance))


def change_of_number(
    measure: Measure, column: Column | None, summary: Summary, now: np.ndarray
) -> _Change:
    """The distance is Kolmogorov and Smirnov's, at the edges, or the change in NULLs."""
    cells = np.stack([summary.counts, now])
    rows = cells.sum(1)
    known = cells[:, :-1].sum(1, keepdims=True)
    below = cells[:, :-2].cumsum(1)
    sets = np.hstack([below, known - below, cells[:, -1:]])
    names = [
        _name_of_side(measure, column, summary.edges, place, above)
        for above in (False, True)
        for place in range(len(summary.edges))
    ]
    distance = np.abs(sets[1] / rows[1] - sets[0] / rows[0]).max()
    return _change(measure, sets, rows, [*names, "NULL"], float(distance))


def _name_of_side(
    measure: Measure, column: Column | None, edges: tuple[float, ...], place: int, above: bool
) -> str:
    """Name the values on one side of an edge."""
    if measure.states:
        held = [name for x, name in enumerate(measure.states) if (x > edges[place]) == above]
        return " or ".join(held) or "known"
    # The first edge is just below its round number, and the others are just above theirs.
    tie = (edges[1] - edges[0]) / 2
    value = edges[place] - tie if place else edges[place] + tie
    is_time = measure.item is not None and measure.item.kind == "time"
    is_duration = column is not None and column.time_type in DURATION_TYPES
    if is_time and not is_duration and abs(value) < _LAST_DATE:
        lower, upper = ("up to", "after") if place else ("before", "from")
        shown = str(datetime.date(1970, 1, 1) + datetime.timedelta(seconds=round(value)))
    else:
        lower, upper = ("at most", "above") if place else ("below", "at least")
        digits = 5 - math.floor(math.log10(edges[-1] - edges[0])) if edges[-1] > edges[0] else 6
        shown = f"{round(value, min(digits, 9)) + 0:.10g}"  # adding zero turns -0 into 0
    return f"{upper if above else lower} {shown}"


class Scan:
    """Watches rows that come one at a time, in an order that may be anything but random."""

    def __init__(self, encoder: Encoder, summaries: tuple[Summary, ...], source_rows: int) -> None:
        self._drift = Drift(encoder, summaries)
        self._source_rows = source_rows
        self._waiting: list[dict[str, np.ndarray]] = []
        self._warned = False

    def warnings_after(self, row: dict[str, np.ndarray]) -> list[Notice]:
        """Add a row. A scan draws one warning at most."""
        if self._warned:
            return []
        self._waiting.append(row)
        if len(self._waiting) < min(max(self._drift.rows, _FIRST_CHECK), _MOST_WAITING):
            return []
        self._drift.add({name: np.concatenate([r[name] for r in self._waiting]) for name in row})
        self._waiting = []
        notices = self._drift.warnings(f"the first {self._drift.rows} rows", self._source_rows)
        self._warned = bool(notices)
        return notices
