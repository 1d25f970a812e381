"""Numbers, truth values and dates as people type them, one text at a time."""

from __future__ import annotations

import datetime
import math
import re

from pg_automl.common.layout import BLANKS

_TRUE = ("true", "t", "yes", "y", "on", "1")
_FALSE = ("false", "f", "no", "n", "off", "0")
TRUTHS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)

CURRENCIES = "$€£¥"
GROUPING = " \u00a0\u202f'\u2019"
"""Spaces and apostrophes separate thousands under either decimal mark."""
_CURRENCY = re.compile(rf"^([-+]?)[{CURRENCIES}]\s?|\s?[{CURRENCIES}]$")
_NUMBERS = {
    decimal: re.compile(
        rf"[-+]?(?=[{decimal}]?\d)"
        rf"(?:\d*|[1-9]\d{{0,2}}([{thousands}{GROUPING}])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{decimal}]\d*)?(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, thousands in (".,", ",.")
}
_AS_PYTHON = {
    ".": str.maketrans("", "", "," + GROUPING),
    ",": str.maketrans(",", ".", "." + GROUPING),
}
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE | re.ASCII)
_CODE = re.compile(r"0\d.*|\d{16,}")
"""A number has no leading zero, and no more digits than float8 keeps."""

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:.*)?")
_DATES = [
    re.compile(rf"{date}(?:(?:T|,? )(?P<clock>\d\d?:\d\d.*))?", re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)([-/.])(?P<second>\d\d?)\2(?P<year>\d{4})",
        r"(?P<day>\d\d?)[ -](?P<month>[a-z]+)[.,]?[ -](?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
ZERO_DATES = ("0000-00-00", "0000-00-00 00:00:00")
"""What MySQL stores for a date that it does not have."""


def is_blank(text: str) -> bool:
    return text.strip().lower() in BLANKS


def parse_special(text: str) -> float | None:
    """Read what a number and a time spell alike: a blank as NaN, and the infinities."""
    text = text.strip()
    if is_blank(text) or text in ZERO_DATES:
        return math.nan
    return float(text) if _INFINITY.fullmatch(text) else None


def is_word(text: str) -> bool:
    """Tell whether it is text such as 'ask', which no spelling of a number or a date could be."""
    return not any(map(str.isdigit, text)) and parse_special(text) is None


def is_code(text: str) -> bool:
    return bool(_CODE.fullmatch(text.strip()))


def parse_boolean(text: str) -> bool | None:
    return TRUTHS.get(text.strip().lower())


def parse_number(text: str, decimal: str = ".") -> float | None:
    """Return NaN for a blank, and None for what is no number under that decimal mark."""
    plain = text.strip()
    if not _NUMBERS[decimal].fullmatch(plain):
        if plain.startswith("(") and plain.endswith(")"):  # a loss, as accountants write it
            plain = "-" + plain[1:-1]
        plain = _CURRENCY.sub(r"\1", plain.replace("\u2212", "-"), count=1)
        if not _NUMBERS[decimal].fullmatch(plain):
            return parse_special(text)
    return float(plain.translate(_AS_PYTHON[decimal]))


def number_readings(text: str) -> dict[str, float]:
    """Return the number that it spells under each decimal mark that suits it."""
    readings = {decimal: parse_number(text, decimal) for decimal in ".,"}
    return {decimal: number for decimal, number in readings.items() if number is not None}


def date_readings(text: str) -> dict[str, datetime.datetime]:
    """Return the date that it spells under each order that suits it: "DMY" and "MDY"."""
    text = text.strip()
    if _ISO_DATE.fullmatch(text):
        try:
            return dict.fromkeys(("DMY", "MDY"), datetime.datetime.fromisoformat(text))
        except ValueError:
            pass  # its clock may be spelt in another way
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if match is None:
        return {}
    parts = match.groupdict()
    if "first" in parts:
        orders = {"DMY": ("first", "second"), "MDY": ("second", "first")}
    else:
        orders = dict.fromkeys(("DMY", "MDY"), ("day", "month"))
    readings = {
        order: _moment(parts["year"], parts[month], parts[day], parts["clock"])
        for order, (day, month) in orders.items()
    }
    return {order: moment for order, moment in readings.items() if moment}


def parse_date(text: str) -> datetime.datetime | None:
    """Return the date that it spells, unless it spells none or two."""
    readings = set(date_readings(text).values())
    return readings.pop() if len(readings) == 1 else None


def _moment(year: str, month: str, day: str, clock: str | None) -> datetime.datetime | None:
    try:
        date = datetime.date(int(year), MONTHS.get(month.lower()) or int(month), int(day))
        return datetime.datetime.combine(date, _time_of_day(clock or "0:00"))
    except ValueError:
        return None


def _time_of_day(clock: str) -> datetime.time:
    digits, rest = clock.upper().replace(" ", "").replace("UTC", "Z").split(":", 1)
    hour = int(digits)
    if rest.endswith(("AM", "PM")):
        hour = hour % 12 + (12 if rest.endswith("PM") else 0)
        rest = rest[:-2]
    return datetime.time.fromisoformat(f"{hour:02}:{rest}")
