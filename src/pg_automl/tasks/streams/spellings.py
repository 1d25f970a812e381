"""Numbers that spell dates, such as 202310 for October 2023."""

from __future__ import annotations

from typing import get_args

import numpy as np

from pg_automl.common.time_steps import DAY, SECOND, Spelling

_YEARS = (1900, 2200)
"""Those that a number may spell. Any other is more likely the start of a counter."""
_SPELT_SHARE = 0.9
"""If so many of a column's numbers are dates, the others are mistakes."""
_CLOCK_UNITS = (3600 * SECOND, 60 * SECOND, SECOND)
_CLOCK_FIELDS = {"yyyymmdd": 0, "yyyymmddhh": 1, "yyyymmddhhmi": 2, "yyyymmddhhmiss": 3}
_THURSDAY = 3
"""The weekday of 1 January 1970, with Monday as 0. An ISO week is of its Thursday's year."""


def find_spelling(earlier: np.ndarray, later: np.ndarray) -> Spelling | None:
    """Return how pairs of neighbouring numbers spell dates, if they do."""
    numbers = np.concatenate([earlier, later])
    counts_evenly = np.ptp(later - earlier) == 0
    least = 1 if counts_evenly else _SPELT_SHARE
    forms = get_args(Spelling)  # months come first, since every month is a week too
    return next((form for form in forms if is_spelt(numbers, form).mean() >= least), None)


def is_spelt(numbers: np.ndarray, spelling: Spelling) -> np.ndarray:
    """Mask the numbers that are real dates in a spelling."""
    lowest, highest = (year * 10 ** (len(spelling) - len("yyyy")) for year in _YEARS)
    within = (numbers >= lowest) & (numbers < highest)
    whole = np.where(within, numbers, lowest).astype(np.int64)
    return within & (spell(read(whole, spelling), spelling) == numbers)


def read(numbers: np.ndarray, spelling: Spelling) -> np.ndarray:
    """Return the microseconds since 1970 at which the numbers' periods start."""
    numbers = numbers.astype(np.int64)
    if spelling == "yyyyq":
        years, quarters = np.divmod(numbers, 10)
        return _month_start(years, 3 * quarters - 2)
    if spelling == "yyyymm":
        return _month_start(*np.divmod(numbers, 100))
    if spelling == "yyyyww":
        years, weeks = np.divmod(numbers, 100)
        fourths = _month_start(years, 1) // DAY + 3  # 4 January is always in the first week
        return (fourths - weekdays(fourths) + 7 * (weeks - 1)) * DAY
    clock = np.zeros_like(numbers)
    for unit in reversed(_CLOCK_UNITS[: _CLOCK_FIELDS[spelling]]):
        numbers, field = np.divmod(numbers, 100)
        clock += field * unit
    months, days = np.divmod(numbers, 100)
    return _month_start(*np.divmod(months, 100)) + (days - 1) * DAY + clock


def spell(moments: np.ndarray, spelling: Spelling) -> np.ndarray:
    """Return the inverse of `read`."""
    if spelling == "yyyyww":
        days = moments // DAY
        thursdays = days - weekdays(days) + _THURSDAY
        years = months_of(thursdays * DAY) // 12 + 1970
        return years * 100 + (thursdays - _month_start(years, 1) // DAY) // 7 + 1
    months = months_of(moments)
    years = months // 12 + 1970
    if spelling == "yyyyq":
        return years * 10 + months % 12 // 3 + 1
    numbers = years * 100 + months % 12 + 1
    if spelling == "yyyymm":
        return numbers
    rest = moments - month_starts(months) + DAY
    for unit in (DAY, *_CLOCK_UNITS[: _CLOCK_FIELDS[spelling]]):
        field, rest = np.divmod(rest, unit)
        numbers = numbers * 100 + field
    return numbers


def months_of(moments: np.ndarray) -> np.ndarray:
    """Return the months since January 1970 in which some microseconds since then lie."""
    return np.asarray(moments).astype("M8[us]").astype("M8[M]").astype(np.int64)


def month_starts(months: np.ndarray) -> np.ndarray:
    """Return the microseconds since 1970 at which some months since then start."""
    return np.asarray(months).astype("M8[M]").astype("M8[us]").astype(np.int64)


def weekdays(days: np.ndarray) -> np.ndarray:
    """Return the weekday of some days since 1970, with Monday as 0."""
    return (days + _THURSDAY) % 7


def _month_start(years: np.ndarray, months: np.ndarray | int) -> np.ndarray:
    return month_starts((years - 1970) * 12 + months - 1)
