"""One bad value or one past shock is taken out of a window, and a series' nature is left in."""

import numpy as np
import pytest

from pg_automl.models.shocks import without_shocks
from tests.support.series import seasonal

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=240)
SERIES = {
    "seasonal": (seasonal(240, noise=2), (12,)),
    "four years": (seasonal(48, noise=2), (12,)),
    "exact": (seasonal(240, trend=0, noise=0), (12,)),
    "walk": (500 + NOISE.cumsum(), (1,)),
    "constant": (np.full(60, 40.0), (1,)),
    "slow mover": (RANDOM.poisson(0.2, 240).astype(float), (7,)),
}


def cleaned(values, cycles, excused=None):
    return without_shocks(values[None], cycles, excused)[0]


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("places", [[-1], [-2], [-20], [0], [-7, -30]])
def test_a_bad_value_is_replaced_by_about_the_true_one(name, places):
    values, cycles = SERIES[name]
    spoilt = values.copy()
    spoilt[places] = 300_000
    assert cleaned(spoilt, cycles) == pytest.approx(values, abs=3 if "slow" in name else 8)


@pytest.mark.parametrize("name", ["seasonal", "four years", "exact"])
def test_a_closure_that_has_ended_is_filled_in(name):
    values, cycles = SERIES[name]
    closed = values.copy()
    closed[-10:-6] = 0
    assert cleaned(closed, cycles) == pytest.approx(values, rel=0.1)


@pytest.mark.parametrize("name", ["seasonal", "walk", "constant"])
@pytest.mark.parametrize("since", [2, 5, 30])
def test_a_new_level_stays(name, since):
    values, cycles = SERIES[name]
    moved = values.copy()
    moved[-since:] *= 5
    np.testing.assert_array_equal(cleaned(moved, cycles), moved)


def test_a_new_level_of_the_days_stays_through_a_quiet_night():
    hours = np.arange(24 * 28 + 3)
    values = 100.0 * (np.abs(hours % 24 - 14) < 6) + np.resize(NOISE, len(hours))
    values[-51:] *= np.where(values[-51:] > 50, 3, 1)
    np.testing.assert_array_equal(cleaned(values, (24, 168)), values)


@pytest.mark.parametrize(
    "draw",
    [
        lambda size: RANDOM.normal(size=size),
        lambda size: RANDOM.normal(size=size).cumsum(1),
        lambda size: RANDOM.lognormal(size=size),
        lambda size: RANDOM.poisson(0.05, size) * RANDOM.integers(1, 6, size),
        lambda size: RANDOM.poisson(np.where(RANDOM.random(size) < 0.08, 200, 20)),
        lambda size: 1.05 ** np.arange(size[1]) + RANDOM.normal(size=size),
    ],
    ids=["normal", "walk", "skewed", "lumpy", "promotions", "growth"],
)
def test_what_is_a_series_nature_is_hardly_touched(draw):
    values = draw((300, 120)).astype(float)
    found = without_shocks(values, (12,))
    assert (found != values).mean() < 0.001
    assert np.abs(found).mean() == pytest.approx(np.abs(values).mean(), rel=0.02)


def test_a_peak_that_two_years_show_stays():
    values = 100 + NOISE[:24] + 100 * (np.arange(24) % 12 == 11)
    np.testing.assert_array_equal(cleaned(values, (12,)), values)


def test_a_peak_with_a_known_reason_stays_unless_it_is_absurd():
    values, cycles = SERIES["seasonal"]
    excused = (np.arange(240) == 200)[None]
    assert cleaned(values + 150 * excused[0], cycles)[200] < values[200] + 10
    assert cleaned(values + 150 * excused[0], cycles, excused)[200] == values[200] + 150
    assert cleaned(values + 1e6 * excused[0], cycles, excused)[200] < values[200] + 10


@pytest.mark.filterwarnings("error")
def test_gaps_and_empty_windows_stay_as_they_are():
    values = np.full((3, 30), np.nan)
    values[1, -1] = 5
    values[2, ::2] = NOISE[:15]
    np.testing.assert_array_equal(without_shocks(values, (7,)), values)
