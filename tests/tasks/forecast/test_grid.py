"""Readings onto exact steps, and the times that continue them."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

from pg_automl.common.errors import BadData, InvalidParameter, LimitExceeded
from pg_automl.common.time_steps import DAY, HOUR, Step
from pg_automl.tasks.forecast import row_steps
from pg_automl.tasks.streams.clock import calendar_seasons
from tests.support.frames import zone_named

DAILY = Step(DAY, "microsecond")
MONTHLY = Step(1, "month")


def readings(times, **columns):
    return pd.DataFrame({"t": times, "y": 100.0 + np.arange(len(times)) % 7} | columns)


def dates(*arguments, **options):
    return pd.date_range(*arguments, **options)


def test_jittered_readings_half_way_between_steps_each_get_a_step(frames):
    times = np.arange(50) + 0.5 + np.random.default_rng(0).uniform(-0.1, 0.1, 50)
    frames.fit(readings(np.arange(50.0)))
    assert frames.continued(readings(times)).series.known.tolist() == [True] * 50


def test_a_series_that_is_always_late_is_continued_as_late(frames):
    frames.fit(readings(np.arange(50.0)), horizon=1)
    assert frames.times_ahead(readings([1.1, 2.25])) == [[3]]
    assert frames.times_ahead(readings([1.1, 2.25, 3.25])) == [[4.25]]


@pytest.mark.parametrize(
    ("frequency", "form", "last", "ahead"),
    [
        ("MS", "%Y%m", "2023-11-01", [202312, 202401, 202402]),
        ("MS", "%Y%m%d", "2023-11-01", [20231201, 20240101, 20240201]),
        ("ME", "%Y%m%d", "2023-12-31", [20240131, 20240229, 20240331]),
        ("D", "%Y%m%d", "2024-02-27", [20240228, 20240229, 20240301]),
        ("B", "%Y%m%d", "2023-12-28", [20231229, 20240101, 20240102]),
        ("W-MON", "%G%V", "2020-12-21", [202053, 202101, 202102]),
        ("W-MON", "%G%V", "2023-12-18", [202352, 202401, 202402]),
        ("h", "%Y%m%d%H", "2023-12-31 22:00", [2023123123, 2024010100, 2024010101]),
        ("15min", "%Y%m%d%H%M", "2023-12-31 23:30", [202312312345, 202401010000, 202401010015]),
    ],
)
@pytest.mark.parametrize("kind", [int, float])
def test_numbers_that_spell_dates(frames, frequency, form, last, ahead, kind):
    table = readings(dates(end=last, periods=40, freq=frequency).strftime(form).astype(kind))
    frames.fit(table)
    assert frames.times_ahead(table) == [ahead]


def test_spelt_months_and_quarters_have_their_season_and_take_either_time_step(frames):
    months = readings(dates("2020", periods=40, freq="MS").strftime("%Y%m").astype(int))
    for given in (None, Step(1, "number"), MONTHLY):
        frames.fit(months, time_step=given)
        assert calendar_seasons(frames.stream.step) == [12]
    with pytest.raises(BadData, match="yyyymm, but 202213 is not one"):
        frames.fit(pd.concat([months, readings([202213])]))
    quarters = readings([year * 10 + q for year in (2021, 2022, 2023) for q in (1, 2, 3, 4)])
    frames.fit(quarters)
    assert frames.times_ahead(quarters) == [[20241, 20242, 20243]]
    with pytest.raises(InvalidParameter, match="plain numbers"):
        frames.fit(readings(np.arange(50)), time_step=MONTHLY)


@pytest.mark.parametrize(
    ("first", "step"),
    [(202301, 1), (2**62 + 1, 1), (1_700_000_000_123_456_789, 10**9), (7, 100_001), (-500, 3)],
)
def test_whole_numbers_are_continued_exactly(frames, first, step):
    table = readings(first + step * np.arange(60))
    frames.fit(table)
    assert frames.times_ahead(table) == [[first + step * n for n in (60, 61, 62)]]


def test_each_series_keeps_its_day_of_the_month(frames):
    months = dates("2021-01-01", "2023-12-01", freq="MS")
    table = pd.concat(
        readings([m.replace(day=min(day, m.days_in_month)) for m in months], s=f"{day:02}")
        for day in (1, 9, 16, 28, 30, 31)
    )
    frames.fit(table)
    assert frames.times_ahead(table) == [
        [f"2024-01-{day:02}", f"2024-02-{min(day, 29):02}", f"2024-03-{day:02}"]
        for day in (1, 9, 16, 28, 30, 31)
    ]
    until_february = frames.times_ahead(table[table.t < "2023-03"])
    assert [own[0][-2:] for own in until_february] == ["01", "09", "16", "28", "30", "31"]


@pytest.mark.parametrize(
    ("zone", "frequency", "last", "ahead"),
    [
        ("Europe/London", "D", "2026-03-28", ["2026-03-29", "2026-03-30", "2026-03-31"]),
        ("Europe/London", "MS", "2026-03-01", ["2026-04-01", "2026-05-01", "2026-06-01"]),
        ("Europe/Berlin", "D", "2026-10-24", ["2026-10-25", "2026-10-26", "2026-10-27"]),
        ("America/Santiago", "D", "2024-09-06", ["2024-09-07", "2024-09-08 01:00", "2024-09-09"]),
        ("CET", "12h", "2026-03-29", ["2026-03-29 12:00", "2026-03-30", "2026-03-30 12:00"]),
    ],
)
def test_local_times_survive_a_first_change_of_the_clocks(frames, zone, frequency, last, ahead):
    frames.zone = zone_named(zone)
    count = 4 if frequency == "MS" else 60
    table = readings(dates(end=last, periods=count, freq=frequency).tz_localize(zone))
    frames.fit(table)
    assert frames.times_ahead(table) == [ahead]


@pytest.mark.parametrize("session", ["UTC", "Europe/Berlin"])
def test_each_series_keeps_the_midnights_of_its_own_zone(frames, session):
    frames.zone = zone_named(session)
    zones = ["America/New_York", "Asia/Tokyo", "Australia/Sydney", "Europe/Berlin", "Europe/London"]
    days = {zone: dates("2025-06-01", "2026-04-19", tz=zone).tz_convert("UTC") for zone in zones}
    table = pd.concat(readings(own[:-50], s=zone) for zone, own in days.items())
    frames.fit(table, horizon=50)
    assert frames.times_ahead(table) == [
        [f"{day:%F %R}".removesuffix(" 00:00") for day in own[-50:]] for own in days.values()
    ]


def test_weekends_are_no_steps_though_one_saturday_has_a_row(frames):
    days = dates(end="2024-05-02", periods=300, freq="B")
    table = readings(days.append(pd.to_datetime(["2024-01-06"])))
    assert frames.fit(table).known.tolist() == [True] * 300
    assert calendar_seasons(frames.stream.step) == [5, 260]
    assert frames.times_ahead(table) == [["2024-05-03", "2024-05-06", "2024-05-07"]]
    assert frames.said("left out: 1 row")


def test_nights_are_no_steps_on_the_local_clock(frames):
    frames.zone = zone_named("Europe/Berlin")
    hours = dates("2026-03-02", "2026-04-17 16:00", freq="h", tz="Europe/Berlin")
    table = readings(hours[(hours.hour >= 9) & (hours.hour <= 17) & (hours.day_of_week < 5)])
    assert frames.fit(table).known.all()
    assert calendar_seasons(frames.stream.step) == [9, 45]
    assert frames.times_ahead(table) == [
        ["2026-04-17 17:00", "2026-04-20 09:00", "2026-04-20 10:00"]
    ]


def test_mondays_and_thursdays_and_a_closed_winter(frames):
    days = dates("2024-01-01", "2024-06-30")
    table = readings(days[days.day_of_week.isin([0, 3])])
    frames.fit(table)
    assert frames.times_ahead(table) == [["2024-07-01", "2024-07-04", "2024-07-08"]]
    months = dates("2018-01-01", "2023-09-01", freq="MS")
    table = readings(months[months.month.isin(range(4, 11))])
    frames.fit(table)
    assert frames.times_ahead(table) == [["2023-10-01", "2024-04-01", "2024-05-01"]]


def test_one_series_may_skip_days_that_another_has(frames):
    table = pd.concat(
        readings(dates("2024-01-01", "2024-05-03", freq=frequency), s=frequency)
        for frequency in "BD"
    )
    frames.fit(table)
    assert frames.times_ahead(table) == [["2024-05-06"], ["2024-05-04", "2024-05-05", "2024-05-06"]]


@pytest.mark.parametrize(
    ("frequency", "step", "first", "last", "steps", "next_step"),
    [
        ("h", DAILY, "2024-01-01", "2024-01-31 23:00", 31, "2024-02-01"),
        ("h", DAILY, "2024-01-01", "2024-01-31 02:00", 30, "2024-01-31"),
        ("h", DAILY, "2024-01-01 21:00", "2024-01-31 22:00", 29, "2024-01-31"),
        ("D", MONTHLY, "2022-01-01", "2023-02-28", 14, "2023-03-01"),
        ("D", MONTHLY, "2022-01-20", "2023-03-30", 13, "2023-03-01"),
        ("B", MONTHLY, "2022-01-01", "2023-04-28", 16, "2023-05-01"),
        ("D", Step(7 * DAY, "microsecond"), "2024-01-01", "2024-03-30", 12, "2024-03-25"),
        ("10min", Step(HOUR, "microsecond"), "2024-01-01", "2024-01-02 00:20", 24, "2024-01-02"),
    ],
)
def test_part_of_a_step_is_no_history(frames, frequency, step, first, last, steps, next_step):
    table = readings(dates(first, last, freq=frequency))
    assert frames.fit(table, horizon=1, time_step=step).known.sum() == steps
    assert frames.times_ahead(table) == [[next_step]]


def test_a_long_silence_takes_no_cells_and_too_many_steps_are_refused(frames):
    minutes = dates("2024-01-01", periods=500, freq="min")
    table = readings(minutes.append(pd.to_datetime(["1970-01-01"])))
    assert frames.fit(table, horizon=1).grid.size == 501
    assert frames.times_ahead(table) == [["2024-01-01 08:20"]]
    with pytest.raises(LimitExceeded, match="number of steps"):
        frames.fit(readings(np.append(np.arange(50), 10**12)), missing_steps="zero")


def test_the_grid_holds_the_means_that_pandas_finds_in_any_order_and_blocks(frames):
    random = np.random.default_rng(0)
    table = pd.DataFrame({
        "s": random.choice(list("abcde"), 900),
        "t": random.integers(0, 80, 900),
        "y": np.where(random.random(900) < 0.1, np.nan, random.normal(size=900)),
    })  # fmt: skip
    with mock.patch.object(row_steps, "_BLOCK_ROWS", 64):
        series = frames.fit(table)
    grid = series.grid
    expected = table.groupby(["s", "t"]).y.mean().dropna()
    cells = np.flatnonzero(series.known)
    found = [(grid.keys(grid.series_of(cell))[0], grid.steps_of(cell)) for cell in cells]
    assert found == expected.index.tolist()
    assert series.targets[0, cells] == pytest.approx(expected.to_numpy())
    assert (grid.ages(series.known)[cells] == expected.groupby("s").cumcount() + 1).all()
    _, lasts = grid.bounds(series.known)
    assert (grid.steps_of(lasts) == expected.reset_index().groupby("s").t.max()).all()
