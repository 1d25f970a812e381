import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pg_automl.common.layout import Column, Layout, Zone
from pg_automl.common.time_steps import SECOND
from pg_automl.data.values.windows import Totals
from pg_automl.tasks.streams.clock import Clock
from pg_automl.tasks.streams.spacing import Spacing

BERLIN = Zone("Europe/Berlin", (1_774_746_000, 1_792_890_000), (3600, 7200, 3600))
LAYOUT = Layout(time=Column("ts", "time", base="timestamptz"), zone=BERLIN)


def microseconds(start, frequency, count, zone):
    return pd.date_range(start, periods=count, freq=frequency, tz=zone).as_unit("us").asi8


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
@pytest.mark.parametrize(
    ("start", "frequency", "count", "name"),
    [
        ("2026-03-28 00:07", "15min", 300, "15 minutes"),
        ("2026-10-24", "h", 90, "1 hour"),
        ("2026-03-01", "D", 300, "1 day"),
        ("2026-03-01 06:00", "D", 300, "1 day"),
        ("2026-03-04", "7D", 40, "7 days"),
        ("2026-01-01", "28D", 13, "28 days"),
        ("2026-01-01", "MS", 12, "1 month"),
        ("2026-01-31", "ME", 12, "1 month"),
        ("2026-07-01", "MS", 3, "1 month"),
        ("2026-03-31", "QE", 4, "3 months"),
        ("2026-01-01", "QS", 5, "3 months"),
        ("2026-01-01", "20ms", 99, "0.02 seconds"),
    ],
)
def test_regular_times_are_whole_steps_and_back(start, frequency, count, name, zone):
    times = microseconds(start, frequency, count, zone)
    step = Spacing(LAYOUT, times[:-1], times[1:]).step(None)
    clock = Clock(step, LAYOUT)
    steps = clock.nearest(times)
    assert str(step) == name
    assert (np.diff(steps) == 1).all()
    assert clock.times(steps).tolist() == times.tolist()


def test_the_step_is_found_through_jitter_and_missing_readings():
    random, times = np.random.default_rng(0), microseconds("2026-01-01", "5min", 900, "UTC")
    jittered = (times + random.integers(-30 * SECOND, 30 * SECOND, 900))[random.random(900) < 0.8]
    for found in (jittered, times[random.random(900) < 0.4]):
        step = Spacing(LAYOUT, found[:-1], found[1:]).step(None)
        assert (str(step), step.origin) == ("5 minutes", 0)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(-9, 9) | st.just(np.nan), min_size=1), st.lists(st.floats()))
def test_a_window_owes_nothing_to_the_readings_around_it(inside, around):
    def moments(before):
        totals = Totals(np.array([*before, *inside, *before]))
        return totals.moments(np.array([len(before)]), np.array([len(before) + len(inside)]))

    np.testing.assert_array_equal(moments(around), moments([]))
    if known := [x for x in inside if not np.isnan(x)]:
        expected = len(known), np.mean(known), np.std(known)
        assert np.ravel(moments(around)) == pytest.approx(expected, abs=1e-3)
