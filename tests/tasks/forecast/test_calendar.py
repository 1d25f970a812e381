"""The calendar's features, against pandas and known holidays."""

import holidays
import numpy as np
import pandas as pd
import pytest

from pg_automl.common.errors import InvalidParameter
from tests.support.frames import zone_named

FIRST = np.array([0])


def calendar_of(frames, times, **how):
    return frames.fit(pd.DataFrame({"t": times, "y": 5.0}), **how).calendar


def features_of(frames, times, **how):
    calendar = calendar_of(frames, times, **how)
    values = calendar.features(FIRST, np.arange(len(times)))[0]
    return pd.DataFrame(values, times, calendar.names)


def test_hours_and_days_are_local(frames):
    frames.zone = zone_named("America/New_York")
    times = pd.date_range("2024-02-20", "2024-03-20", freq="h", tz="America/New_York")
    found = features_of(frames, times)
    assert (found["hour"] == times.hour).all()
    assert (found["weekday"] == times.day_of_week).all()
    assert (found["day of year"] == times.day_of_year).all()
    assert (found["days to month's end"] == times.days_in_month - times.day).all()


def test_a_date_has_one_number_and_a_holiday_one_code_in_every_year(frames):
    found = features_of(frames, pd.date_range("2022-01-01", "2025-12-31"), holidays="de-by")
    assert found.loc[[f"{year}-12-25" for year in range(2022, 2026)], "day of year"].nunique() == 1
    corpus_christi = found.loc[["2022-06-16", "2023-06-08", "2024-05-30", "2025-06-19"]]
    assert (corpus_christi["holidays"] == 1).all()
    assert corpus_christi["nearest holiday"].nunique() == 1
    assert found.loc["2024-05-29", "days from nearest holiday"] == -1
    months = features_of(frames, pd.date_range("2022", "2024-12", freq="MS"), holidays="DE")
    assert months.loc["2024", "holidays"].tolist() == [1, 0, 1, 1, 3, 0, 0, 0, 0, 1, 0, 2]


@pytest.mark.parametrize(
    ("frequency", "holidays", "day", "years", "earlier"),
    [
        ("D", None, "2024-12-25", 1, "2023-12-25"),
        ("D", None, "2024-12-25", 2, "2022-12-25"),
        ("D", None, "2024-02-29", 1, "2023-02-28"),
        ("B", None, "2024-12-25", 1, "2023-12-25"),
        ("h", None, "2024-12-25 07:00", 1, "2023-12-25 07:00"),
        ("MS", None, "2024-12-01", 1, "2023-12-01"),
        ("D", "US", "2024-11-29", 1, "2023-11-24"),
        ("D", "DE", "2024-03-31", 1, "2023-04-09"),
    ],
)
def test_the_same_day_of_an_earlier_year(frames, frequency, holidays, day, years, earlier):
    times = pd.date_range("2022-01-03", "2024-12-31", freq=frequency)
    calendar = calendar_of(frames, times, holidays=holidays)
    ((found,),) = calendar.year_before(FIRST, np.array([times.get_loc(pd.Timestamp(day))]), years)
    assert times[found] == pd.Timestamp(earlier)


def test_a_series_that_never_has_a_row_on_a_holiday_gets_no_forecast_for_one(frames):
    days = pd.bdate_range("2024-01-01", "2025-12-23")
    worked = days[~days.isin(pd.to_datetime(list(holidays.DE(years=[2024, 2025]))))]
    table = pd.concat(
        pd.DataFrame({"s": name, "t": times, "y": 5.0})
        for name, times in (("bank", worked), ("bakery", days))
    )
    frames.fit(table, horizon=4, holidays="DE")
    assert [[day[-2:] for day in own] for own in frames.times_ahead(table)] == [
        ["24", "25", "26", "29"],
        ["24", "29"],
    ]


@pytest.mark.parametrize("place", ["XX", "DE-ZZ", "Germany", "", "utils"])
def test_an_unknown_place_is_refused(frames, place):
    with pytest.raises(InvalidParameter, match="holidays"):
        calendar_of(frames, pd.date_range("2024", periods=30), holidays=place)


def test_plain_numbers_have_no_calendar(frames):
    assert calendar_of(frames, np.arange(30)).features(FIRST, np.arange(3)).shape == (1, 3, 0)
    with pytest.raises(InvalidParameter, match="needs dates"):
        calendar_of(frames, np.arange(30), holidays="US")
