"""Counts of the training rows by value, and telling whether other rows are like them."""

from __future__ import annotations

import datetime
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pg_automl.common.errors import Corrupt
from pg_automl.common.layout import DURATION_TYPES, Column, Layout
from pg_automl.data.encoder import Encoder, Input
from pg_automl.data.words.bag import Bag
from pg_automl.inference.understanding.features import FIELDS, FeatureMap, sane, spans
from pg_automl.protocol.understanding import FeatureDrift

_QUANTILES = np.linspace(0.05, 0.95, 19)
_MOST_PARTS, _MIXTURES = 8, 4
_PARTS = {"image": "pixels", "picture": "pixels", "pretrained": "pretrained features"}
_MOST_CATEGORIES, _CATEGORY_ROWS = 30, 5
_PLAINER = 0.75
"""Missing values are the plainer account of a change if they make this share of it."""
_TIE = 1e-6
"""Of a number's range. An edge lies that far past a value, so rounding moves no row across it."""


@dataclass(frozen=True)
class Summary:
    """Of one measure."""

    counts: tuple[int, ...]
    """The rows up to each edge and past the last, or of each code. Then all other rows."""
    edges: tuple[float, ...] = ()
    codes: tuple[int, ...] = ()

    def count(self, values: np.ndarray) -> np.ndarray:
        """As `counts`, for other rows."""
        other = len(self.counts) - 1
        if values.dtype.kind == "f":
            cells = np.where(np.isnan(values), other, np.searchsorted(self.edges, values))
        else:
            cells = np.where(
                np.isin(values, self.codes), np.searchsorted(self.codes, values), other
            )
        return np.bincount(cells, minlength=other + 1)


class Measure(NamedTuple):
    """One number or code for each row, which says something of a feature."""

    feature: str
    item: Input | None
    subject: str
    """What a sentence about it is about, where that is not simply the column."""
    values: np.ndarray
    states: tuple[str, ...] = ()
    """What 0 and 1 mean, where they are its only values."""


def summarise(encoder: Encoder, records: np.ndarray) -> tuple[Summary, ...]:
    return tuple(
        _of_numbers(one.values) if one.values.dtype.kind == "f" else _of_codes(one.values)
        for one in _measures(encoder, records)
    )


def drift(
    encoder: Encoder,
    layout: Layout,
    summaries: tuple[Summary, ...],
    blocks: Iterable[np.ndarray],
    significance: float,
    least_distance: float,
) -> list[FeatureDrift]:
    """A feature has drifted if chance does not explain the change, and the change is not small."""
    measures: list[Measure] = []
    counts: list[np.ndarray] = [np.zeros(len(summary.counts), int) for summary in summaries]
    for records in blocks:
        measures = list(_measures(encoder, records))
        _check(summaries, measures)
        for total, summary, measure in zip(counts, summaries, measures, strict=True):
            total += summary.count(measure.values)
    columns = {column.name: column for column in layout.features}
    changes: dict[str, list[_Change]] = {name: [] for name in FeatureMap(encoder).names}
    for measure, summary, now in zip(measures, summaries, counts, strict=True):
        change = _compared(measure, columns.get(measure.feature), summary, now)
        changes[measure.feature].append(change)
    found = []
    for feature, own in changes.items():
        real = [change for change in own if change.chance * len(own) < significance]
        drifted = [change for change in real if change.distance >= least_distance]
        largest = max(drifted or own, key=lambda change: change.distance)
        found.append(FeatureDrift(feature, largest.distance, bool(drifted), largest.detail))
    return sorted(found, key=lambda one: (not one.drifted, -one.distance))


def _measures(encoder: Encoder, records: np.ndarray) -> Iterator[Measure]:
    for field in FIELDS:
        for item, span in spans(encoder, field):
            name, values = item.name, records[field][:, span]
            subject = "" if item.label == name else item.label
            if field == "codes":
                yield Measure(name, item, subject, values[:, 0])
            elif item.kind in ("text", "tags"):
                yield from _of_terms(item, f"{subject}'s" if subject else "its", sane(item, values))
            elif item.size == 1:
                states = ("false", "true") if item.kind == "boolean" else ()
                yield Measure(name, item, subject, sane(item, values)[:, 0], states)
            else:
                whole = f"its {_PARTS.get(item.kind, 'numbers')}"
                for part, numbers in _parts(item, sane(item, values)):
                    yield Measure(name, None, f"{part} of {whole}", numbers)
    if signal := encoder.signal:
        levels = records["mean"].astype(np.float64) + (signal.origin or 0)
        for at, name in enumerate(FeatureMap(encoder).names[-len(signal.channels) :]):
            yield Measure(name, None, "its mean", levels[:, at])
            yield Measure(name, None, "its standard deviation", records["spread"][:, at])


def _of_terms(item: Input, owner: str, values: np.ndarray) -> Iterator[Measure]:
    """Of free text or tags. What was learnt from the training rows makes those differ from all
    others, in their topics and in their scores' size. So only the scores' signs are compared."""
    if item.kind == "text":
        yield Measure(item.name, None, f"{owner} length", np.exp(values[:, 0]).round())
    else:
        yield Measure(item.name, None, f"{owner} number of tags", np.expm1(values[:, 0]).round())
    for at, tag in enumerate(item.categories, start=1):
        subject = f'{owner} tag "{tag}"'
        yield Measure(item.name, None, subject, values[:, at], ("absent", "present"))
    count = Bag.scores_in(item.state["bag"]) if "bag" in item.state else 0
    for at, scores in enumerate(values[:, 1 + len(item.categories) :].T[:count], start=1):
        subject = f"{owner} words' score" + f" for output {at}" * (count > 1)
        yield Measure(item.name, None, subject, np.heaviside(scores, 0), ("low", "high"))


def _parts(item: Input, values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Of an input of several numbers: each of a few, or else some fixed mixtures of them."""
    if item.size <= _MOST_PARTS:
        yield from ((f"part {at + 1}", values[:, at]) for at in range(item.size))
        return
    if len(item.scale) == item.size:
        values = (values - item.center) / item.scale
    missing, values = np.where(np.isnan(values).all(1), np.nan, 0), np.nan_to_num(values)
    yield "the mean", values.mean(1) + missing
    yield "the standard deviation", values.std(1) + missing
    angles = np.pi * (np.arange(item.size) + 0.5) / item.size
    for wave in range(1, _MIXTURES + 1):
        yield f"mixture {wave}", (values * np.cos(wave * angles)).mean(1) + missing


def _of_numbers(values: np.ndarray) -> Summary:
    known, edges = values[~np.isnan(values)].astype(np.float64), np.empty(0)
    if len(known):
        marks = np.unique(np.quantile(known, _QUANTILES, method="lower"))
        tie = _TIE * (marks[-1] - marks[0] or abs(marks[0]) or 1)
        edges = np.append(marks[0] - tie, marks + tie)
    blank = Summary((0,) * (len(edges) + 2), tuple(edges.tolist()))
    return Summary(tuple(blank.count(values).tolist()), blank.edges)


def _of_codes(values: np.ndarray) -> Summary:
    """Where only some categories are named, half the rows choose them and the other half are
    counted. Those that were chosen for being common by luck would else seem to dwindle."""
    counts = np.bincount(values)[1:]
    if np.count_nonzero(counts) > _MOST_CATEGORIES:
        counts, values = np.bincount(values[::2])[1:], values[1::2]
    common = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    codes = np.sort(common[counts[common] >= _CATEGORY_ROWS]) + 1
    blank = Summary((0,) * (len(codes) + 1), codes=tuple(codes.tolist()))
    return Summary(tuple(blank.count(values).tolist()), codes=blank.codes)


def _check(summaries: tuple[Summary, ...], measures: list[Measure]) -> None:
    def suits(summary: Summary, measure: Measure) -> bool:
        cells = len(summary.edges) + 2
        if measure.item and measure.values.dtype.kind != "f":
            known = range(1, len(measure.item.categories) + 1)
            cells = len(summary.codes) + 1 if all(code in known for code in summary.codes) else -1
        counts = summary.counts
        return len(counts) == cells and min(counts) >= 0 and 0 < sum(counts) < 2**31

    if len(summaries) != len(measures) or not all(map(suits, summaries, measures)):
        raise Corrupt("this model has impossible summaries of its training rows")


class _Change(NamedTuple):
    distance: float
    chance: float
    """At most how often rows like the training rows would differ so much."""
    detail: str


def _compared(
    measure: Measure, column: Column | None, summary: Summary, now: np.ndarray
) -> _Change:
    """By Fisher's exact test of each set of rows, with Bonferroni's allowance for their number."""
    from scipy.stats import hypergeom  # most of a second to import

    cells = np.stack([summary.counts, now])
    rows, ordered = cells.sum(1), measure.values.dtype.kind == "f"
    sets = cells
    if ordered:  # up to each edge, past each edge, and missing
        below = cells[:, :-1].cumsum(1)
        sets = np.hstack([below[:, :-1], below[:, -1:] - below[:, :-1], cells[:, -1:]])
    shares = sets / rows[:, None]
    gaps, draw = shares[1] - shares[0], (rows.sum(), sets.sum(0), rows[1])
    tail = np.minimum(hypergeom.sf(sets[1] - 1, *draw), hypergeom.cdf(sets[1], *draw))
    chance = float(tail.min()) * 2 * len(gaps)
    at = int(np.lexsort((gaps < 0, -np.abs(gaps).round(9)))[0])  # of equals, one that has grown
    if abs(gaps[-1]) > _PLAINER * abs(gaps[at]):
        at = len(gaps) - 1
    what = _number_set(measure, column, summary, at) if ordered else _code_set(measure, summary, at)
    subject = f"{measure.subject} is " if measure.subject else ""
    detail = f"{subject}{what} in {shares[1, at]:.0%} of rows, against {shares[0, at]:.0%}"
    distance = np.abs(gaps).max() if ordered else np.abs(gaps).sum() / 2
    return _Change(float(distance), chance, f"{detail} in training")


def _number_set(measure: Measure, column: Column | None, summary: Summary, at: int) -> str:
    if at == 2 * len(summary.edges):
        return "NULL"
    if not summary.edges:
        return "known"
    above, place = divmod(at, len(summary.edges))
    edges = summary.edges
    value = edges[place] + (edges[1] - edges[0]) / 2 * (-1 if place else 1)
    if measure.states:
        held = [name for x, name in enumerate(measure.states) if (x > edges[place]) == above]
        return " or ".join(held) or "known"
    words = ("at most", "above") if place else ("below", "at least")
    is_time = measure.item is not None and measure.item.kind == "time"
    if is_time and not (column and column.time_type in DURATION_TYPES) and abs(value) < 1e10:
        day = datetime.date(1970, 1, 1) + datetime.timedelta(seconds=round(value))
        return f"{(('up to', 'after') if place else ('before', 'from'))[above]} {day}"
    digits = 5 - math.floor(math.log10(edges[-1] - edges[0])) if edges[-1] > edges[0] else 6
    return f"{words[above]} {round(value, min(digits, 9)) + 0:.10g}"


def _code_set(measure: Measure, summary: Summary, at: int) -> str:
    if at == len(summary.codes) or not measure.item:
        return "NULL, or a new or rare category,"
    return f'"{measure.item.categories[summary.codes[at] - 1]}"'
