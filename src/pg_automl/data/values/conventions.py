"""Whether a text column holds numbers or dates, and by which convention it spells them.

'1.234' and '03/04/2024' each have two readings. A column's other values mostly show which is meant.
Where they do not, the fit stops.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from pg_automl.common.errors import BadData, counted, shown
from pg_automl.common.layout import Notice
from pg_automl.data.values.parsing import (
    CURRENCIES,
    date_readings,
    is_code,
    is_word,
    number_readings,
    parse_special,
)

Counts = Mapping[str, int]
"""The rows that hold each text."""
Reader = Callable[[str], Mapping[str, Any]]
"""Gives a text's meaning under each convention that suits it."""

FEW_VALUES = 20
"""So few different numbers may as well be names: classes, or a scale such as 1, 2, 3 and 'more'."""
_NEARLY_ALL = 0.95
"""The share of rows that settles what a column is. The rest are taken for slips of typing."""
_GLANCE = 100
"""So many of a column's texts are tried first, which spares parsing a column of plain words."""


def holds_numbers(name: str, counts: Counts, notices: list[Notice]) -> bool:
    counts = _filled(counts)
    read = _readable(counts, number_readings)
    codes = set(filter(is_code, read))
    # One '007' among plain digits shows that all are codes, as with zip codes.
    padded = any(code.strip().startswith("0") for code in codes)
    if padded and all(text.strip().isdigit() for text in read):
        return False
    if not read or _share(counts, codes) > 1 - _NEARLY_ALL:
        return False
    return _nearly_all_read(name, "numbers", counts, read, notices)


def holds_dates(name: str, counts: Counts, notices: list[Notice]) -> bool:
    counts = _filled(counts)
    read = _readable(counts, date_readings)
    return bool(read) and _nearly_all_read(name, "dates", counts, read, notices)


def decimal_mark(name: str, counts: Counts, units_matter: bool) -> str:
    """Return the mark by which to read those of a column's numbers that could have either.

    A target's `units_matter`. A feature predicts the same if all of it is read 1,000 times smaller.
    """
    counts = _filled(counts)
    votes, ambiguous = _evidence(counts, number_readings)
    if not ambiguous:
        return "," if votes[","] > votes["."] else "."
    mark = _agreed(votes) if votes else _mark_without_votes(counts, ambiguous, units_matter)
    if mark:
        return mark
    example = min(ambiguous)
    small, large = sorted(number_readings(example).values(), key=abs)
    raise BadData(
        f'{shown(example)} in "{name}" is ambiguous: it could be {small:g} or {large:g}',
        "Cast the column to numeric in a view, once replace() has removed any thousands separator "
        "and made the decimal mark a point.",
    )


def date_order(name: str, counts: Counts) -> str | None:
    """Return "DMY" or "MDY"; or None where no date of the column depends on it."""
    votes, ambiguous = _evidence(_filled(counts), date_readings)
    order = _agreed(votes)
    if order or not ambiguous:
        return order
    raise ambiguous_date(name, min(ambiguous))


def ambiguous_date(name: str, text: str) -> BadData:
    first, second = (f"{date.day} {date:%B}" for date in date_readings(text).values())
    return BadData(
        f'{shown(text)} in "{name}" is ambiguous: it could be {first} or {second}',
        "Convert it with to_date(), giving 'DD/MM/YYYY' or 'MM/DD/YYYY'.",
    )


def _evidence(counts: Counts, reader: Reader) -> tuple[Counter[str], list[str]]:
    """Return the rows that only one convention suits, by convention; and the ambiguous texts."""
    votes: Counter[str] = Counter()
    ambiguous = []
    for text, rows in counts.items():
        readings = reader(text)
        if len(readings) == 1:
            votes[next(iter(readings))] += rows
        elif len(set(readings.values())) > 1:
            ambiguous.append(text)
    return votes, ambiguous


def _agreed(votes: Counter[str]) -> str | None:
    return next((name for name, rows in votes.items() if rows >= _NEARLY_ALL * votes.total()), None)


def _mark_without_votes(counts: Counts, ambiguous: list[str], units_matter: bool) -> str | None:
    """Decide for a column in which every mark is followed by exactly three digits."""
    marks = {"," if "," in text else "." for text in ambiguous}
    if len(marks) > 1:
        return None
    mark = marks.pop()
    numbers = [number_readings(text).get(".", 0) for text in counts.keys() - ambiguous]
    bare = [number for number in numbers if number > 0]
    # Decimals are either padded or trimmed, so one column cannot have both '486' and '4.960'.
    padded = any(text.strip(f" ){CURRENCIES}").endswith("0") for text in ambiguous)
    # A single bare number beside decimals may be a placeholder, such as 999.
    if padded and min(bare, default=1000) < 1000 and (len(bare) > 1 or mark == ","):
        return "," if mark == "." else "."
    if mark == "," and any(sign in ambiguous[0] for sign in "$£¥"):  # these have no decimal comma
        return "."
    if mark == "." and not bare and not units_matter:
        return "."
    return None


def _readable(counts: Counts, reader: Reader) -> set[str]:
    """Return the texts that `reader` can read, or none if most of a sample of them are other."""
    sample = list(itertools.islice(counts, 0, None, len(counts) // _GLANCE + 1))
    if 2 * sum(bool(reader(text)) for text in sample) <= len(sample):
        return set()
    return set(filter(reader, counts))


def _nearly_all_read(
    name: str, what: str, counts: Counts, read: set[str], notices: list[Notice]
) -> bool:
    others = counts.keys() - read
    if others and len(read) <= FEW_VALUES:
        return False
    if _share(counts, read) < _NEARLY_ALL:
        notices.append(Notice(f'column "{name}" is not read as {what}: it {_has(counts, others)}'))
        return False
    notices.append(Notice(f'text column "{name}" is read as {what}'))
    words = set(filter(is_word, others))
    if words:
        text = f'column "{name}" {_has(counts, words)}, which counts as NULL'
        notices.append(Notice(text, warning=True))
    return True


def _has(counts: Counts, others: set[str]) -> str:
    rows = sum(counts[text] for text in others)
    example = min(others, key=lambda text: (-counts[text], text))
    return f"has other text in {counted(rows, 'row')}, such as {shown(example)}"


def _filled(counts: Counts) -> Counts:
    return {text: rows for text, rows in counts.items() if parse_special(text) is None}


def _share(counts: Counts, texts: set[str]) -> float:
    return sum(counts[text] for text in texts) / sum(counts.values())
