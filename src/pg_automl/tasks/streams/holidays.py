"""Public holidays, from the package `holidays`."""

from __future__ import annotations

import functools
import re
import warnings
from datetime import date

import holidays
import numpy as np

from pg_automl.common.errors import InvalidParameter, shown
from pg_automl.common.time_steps import DAY
from pg_automl.tasks.streams.clock import Clock

_PLACE = re.compile(r"([A-Z]{2,3})(?:[-_](.+))?")
"""A country's code in ISO 3166, and perhaps that of one of its regions."""
_YEARS = (1900, 2100)
"""The package knows no later holidays, and few earlier ones."""
_EPOCH = date(1970, 1, 1)


def holiday_names(place: str, clock: Clock, times: np.ndarray) -> tuple[str, ...]:
    """Return the names of the holidays in the years of some sorted times."""
    if not clock.dated:
        raise InvalidParameter(
            "holidays needs dates, and time_col holds plain numbers",
            "Make a date or a timestamp of it in a view.",
        )
    _, names = holidays_around(place, clock.local(times[[0, -1]]) // DAY)
    return tuple(sorted(set(names)))


def holidays_around(place: str, days: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the holidays from a year before some days to a year after: their days, in order and
    counted from 1970 as those are, and their names."""
    if not days.size:
        return np.empty(0, np.int64), []
    years = np.array([days.min(), days.max()]).astype("M8[D]").astype("M8[Y]").astype(int) + 1970
    first, last = np.clip([years[0] - 1, years[1] + 1], *_YEARS).tolist()
    found = [holiday for year in range(first, last + 1) for holiday in _of_year(place, year)]
    return np.array([day for day, _ in found], np.int64), [name for _, name in found]


@functools.lru_cache(maxsize=1024)
def _of_year(place: str, year: int) -> list[tuple[int, str]]:
    parts = _PLACE.fullmatch(place.strip().upper())
    hint = "Give a country's code, such as 'US', or a region's, such as 'DE-BY'."
    if parts is None:
        raise InvalidParameter(f"holidays {shown(place)} is no country or region", hint)
    try:
        country = holidays.country_holidays(parts[1])
    except NotImplementedError:
        raise InvalidParameter(f"the holidays of {shown(place)} are not known", hint) from None
    regions = {region.upper(): region for region in country.subdivisions}
    if parts[2] and parts[2] not in regions:
        raise InvalidParameter(
            f"the holidays of {shown(place)} are not known",
            f"The regions of {parts[1]} are: {', '.join(country.subdivisions) or 'none'}.",
        )
    # Without a language that it has, the names would follow the locale of the process.
    english = "en_US" in country.supported_languages
    language = "en_US" if english else country.default_language
    with warnings.catch_warnings(action="ignore"):  # of years for which its lunar tables end
        calendar = holidays.country_holidays(
            parts[1], regions.get(parts[2]), years=year, language=language
        )
    return [((day - _EPOCH).days, calendar.get_list(day)[0]) for day in sorted(calendar)]
