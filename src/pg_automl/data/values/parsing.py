"""Numbers, truth values and dates as people type them."""

from __future__ import annotations

import datetime
import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from pg_automl.common.errors import shown
from pg_automl.common.layout import BLANKS, Notice

Counts = Mapping[str, int]
"""The rows that hold each text."""

TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_SPACES = " \u00a0\u202f"
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?\$?(?=[{decimal}]?\d)"
        rf"(?:\d*|[1-9]\d{{0,2}}([{thousands}{_SPACES}])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, thousands in (".,", ",.")
}
_AS_PYTHON = {
    ".": str.maketrans("", "", "$," + _SPACES),
    ",": str.maketrans(",", ".", "$." + _SPACES),
}
_CODE = re.compile(r"0\d.*|\d{16,}")
"""A number has no leading zero, and no more digits than float8 keeps."""
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?")
_LOCAL_DATE = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d{4}\b.*")
_INFINITIES = ("infinity", "-infinity", "inf", "-inf")
_GLANCE = 100
_FEW_VALUES = 20
_NEARLY_ALL = 0.95


def is_blank(text: str) -> bool:
    return text.strip().lower() in BLANKS


def is_missing(text: str) -> bool:
    """As a number or a time, where an infinity counts as missing too."""
    return is_blank(text) or text.strip().lower() in _INFINITIES


def is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text.strip()))


def parse_boolean(text: str) -> bool | None:
    return TRUTHS.get(text.strip().lower())


def parse_number(text: str, decimal: str = ".") -> float | None:
    """NaN for a blank, and None for what is no number."""
    if not _NUMBERS[decimal].fullmatch(text := text.strip()):
        return math.nan if is_blank(text) else parse_infinity(text)
    return float(text.translate(_AS_PYTHON[decimal]))


def parse_infinity(text: str) -> float | None:
    return float(text) if text.strip().lower() in _INFINITIES else None


def parse_plain_number(text: str) -> float | None:
    """With no column to say what a comma means, '1,234' is no number, and '1,234.5' is one."""
    return None if "," in text and parse_number(text, ",") is not None else parse_number(text)


def parse_date(text: str) -> datetime.datetime | None:
    """An ISO 8601 date, with or without a time and an offset."""
    try:
        text = text.strip()
        return datetime.datetime.fromisoformat(text) if _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


def number_style(name: str, counts: Counts) -> tuple[str | None, list[Notice]]:
    """The decimal mark of a text column that holds numbers, or None; and what to tell the user."""
    counts = _filled(counts)
    if not _mostly(counts, lambda text: any(parse_number(text, d) is not None for d in ".,")):
        return None, []
    point, comma = ({t for t in counts if parse_number(t, d) is not None} for d in ".,")
    codes = set(filter(is_code, point | comma))
    digits_only = all(text.strip().isdigit() for text in point | comma)
    if codes and (digits_only or _share(counts, codes) > 1 - _NEARLY_ALL):
        return None, []
    decimal, read = (",", comma) if _share(counts, comma) > _share(counts, point) else (".", point)
    if _share(counts, read) < _NEARLY_ALL <= _share(counts, point | comma):
        both = f"{shown(min(point - comma))} and {shown(min(comma - point))}"
        text = f'column "{name}" is not read as numbers: {both} have different decimal marks'
        return None, [Notice(text, warning=True)]
    accepted, notices = _verdict(name, "numbers", counts, read)
    if not accepted:
        return None, notices
    grouped = sorted(text for text in read if "," in text)
    # Beside a bare 987, 1,234 can only be a thousand and more.
    if grouped and point == comma and not any(text.strip().isdigit() for text in read):
        text = (
            f'the comma in column "{name}" is ambiguous, and is taken to separate thousands: '
            f"{shown(grouped[0])} is read as {parse_number(grouped[0]):g}"
        )
        notices.append(Notice(text, warning=True))
    return decimal, notices


def holds_dates(name: str, counts: Counts) -> tuple[bool, list[Notice]]:
    """Whether a text column holds ISO dates; and what to tell the user."""
    counts = _filled(counts)
    if _mostly(counts, parse_date):
        return _verdict(name, "dates", counts, set(filter(parse_date, counts)))
    if _mostly(counts, _LOCAL_DATE.fullmatch):
        example = shown(next(filter(_LOCAL_DATE.fullmatch, counts)))
        text = f"the order of day and month in {example} is ambiguous; use to_date in a view"
        return False, [Notice(f'column "{name}" is not read as dates: {text}')]
    return False, []


def _verdict(name: str, what: str, counts: Counts, read: set[str]) -> tuple[bool, list[Notice]]:
    notice = Notice(f'text column "{name}" is read as {what}')
    if not (others := counts.keys() - read):
        return True, [notice]
    if len(read) <= _FEW_VALUES:  # such as 1, 2, 3 and 'more'
        return False, []
    rows = sum(counts[text] for text in others)
    example = shown(min(others, key=lambda text: (-counts[text], text)))
    found = f"other text in {rows} row{'s' * (rows > 1)}, such as {example}"
    if _share(counts, read) < _NEARLY_ALL:
        return False, [Notice(f'column "{name}" is not read as {what}: it has {found}')]
    return True, [notice, Notice(f'column "{name}" has {found}, which counts as NULL', True)]


def _filled(counts: Counts) -> Counts:
    return {text: rows for text, rows in counts.items() if not is_missing(text)}


def _mostly(counts: Counts, test: Callable[[str], Any]) -> bool:
    """By a sample of the distinct texts, which spares parsing a column of plain words."""
    sample = list(itertools.islice(counts, 0, None, len(counts) // _GLANCE + 1))
    return 2 * sum(bool(test(text)) for text in sample) > len(sample)


def _share(counts: Counts, texts: set[str]) -> float:
    return sum(counts[text] for text in texts) / sum(counts.values())
