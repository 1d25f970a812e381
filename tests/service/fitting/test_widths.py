"""Intervals that hold for each sort of row, and for later rows. Boosted trees are the model."""

from types import SimpleNamespace

import lightgbm
import numpy as np
import pytest

from pg_automl.data.encoder import Encoder, Input, Target
from pg_automl.data.shards import record_type
from pg_automl.inference.bounds import Bounds
from pg_automl.service.fitting import stand_in, widths

ROWS = 2000
NEW = 6000
DAY = 86_400
ENCODER = Encoder(
    "regression",
    (
        *(Input(name, "number", center=(0.5,), scale=(0.5,)) for name in "abc"),
        Input("day", "time", center=(150.0 * DAY,), scale=(150.0 * DAY,)),
        Input("kind", "category", categories=tuple("klmnopqrst")),
    ),
    (Target("y", "number", center=(0,), scale=(1,)),),
)
TREES = {"num_threads": 1, "verbosity": -1, "num_leaves": 8, "learning_rate": 0.15}


def coverage(target, trained=ROWS, later=False, seed=0):
    """Return whether 90% intervals hold each new row, their widths, and the rows' columns."""
    random = np.random.default_rng(seed)
    count = trained + NEW
    records = np.zeros(count, record_type(ENCODER))
    days = random.uniform(0, 300, count)
    if later:
        days[trained:] = 300 + days[trained:] / 3
    records["scalars"] = np.column_stack([random.random((count, 3)), days * DAY])
    records["codes"][:, 0] = random.integers(1, 11, count)
    records["place"] = np.arange(count)
    records["fold"] = records["place"] % 5
    a, b, *_ = records["scalars"].T
    columns = SimpleNamespace(a=a, b=b, day=days, kind=records["codes"][:, 0])
    y = records["targets"][:, 0] = target(columns, random, random.normal(size=count))
    x = np.hstack([records["scalars"], records["codes"]])

    old = records[:trained]
    each = []
    for fold in range(5):
        learnt = np.flatnonzero(old["fold"] != fold)
        trees = lightgbm.train(TREES, lightgbm.Dataset(x[learnt], y[learnt]), 40)
        each.append(trees.predict(x, num_threads=1).clip(0 if y.min() == 0 else -np.inf))
    held_out = np.array(each)[old["fold"], np.arange(trained), None]
    predicted = np.mean(each, 0)[trained:, None]

    errors = np.abs(old["targets"] - held_out)
    intervals, forest = widths.learn_intervals(ENCODER, old, held_out, errors)
    profile = SimpleNamespace(
        intervals=intervals,
        forest=forest,
        growth=stand_in.learn_growth(ENCODER, old, False, lambda: None),
    )
    for part in filter(None, (profile.forest, profile.growth)):
        part.check(ENCODER)
    bounds = Bounds(SimpleNamespace(encoder=ENCODER, profile_for=lambda _: profile))
    lower, upper = (end[:, 0] for end in bounds.about(predicted, records[trained:], 0.9))
    new = SimpleNamespace(**{name: values[trained:] for name, values in vars(columns).items()})
    return (lower <= y[trained:]) & (y[trained:] <= upper), upper - lower, new


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    "target",
    [
        lambda x, random, noise: 3 * x.a + noise,
        lambda x, random, noise: np.exp(2 * x.a + noise / 2),
        lambda x, random, noise: x.a + random.standard_t(3, len(noise)),
    ],
    ids=["normal", "skewed", "heavy"],
)
def test_ordinary_tables_stay_near_the_level(target, later):
    held, _, _ = coverage(target, later=later)
    assert 0.875 < held.mean() < (0.95 if later else 0.925)


@pytest.mark.parametrize("trained", [800, ROWS])
@pytest.mark.parametrize(
    "can_be, chance, amount",
    [
        (lambda x: x.b > 0.8, 1.0, lambda x, noise: np.exp(4 + x.a + noise / 2)),
        (lambda x: x.b > 0.6, 0.5, lambda x, noise: np.exp(4 + noise)),
        (lambda x: np.isin(x.kind, (3, 7)), 1.0, lambda x, noise: 100 * noise),
        (lambda x: (x.b > 0.5) & (x.kind > 5), 0.8, lambda x, noise: 200 + 30 * noise),
    ],
    ids=["always", "claims", "signed", "usually"],
)
def test_rows_that_can_be_other_than_zero_are_held(can_be, chance, amount, trained):
    def target(x, random, noise):
        return np.where(can_be(x) & (random.random(len(noise)) < chance), amount(x, noise), 0)

    held, sizes, new = coverage(target, trained)
    assert 0.85 < held[can_be(new)].mean() < 0.96
    assert held[~can_be(new)].mean() > 0.85
    assert np.median(sizes[~can_be(new)]) < sizes[can_be(new)].mean() / 3


def test_a_spread_that_the_prediction_ignores_is_followed():
    held, sizes, new = coverage(lambda x, random, noise: x.a + noise * (0.1 + 2 * x.b))
    calm = new.b < 0.2
    wild = new.b > 0.8
    assert 0.85 < held[calm].mean() < 0.98 and 0.85 < held[wild].mean() < 0.96
    assert sizes[wild].mean() > 3 * sizes[calm].mean()


@pytest.mark.parametrize(
    "level",
    [lambda day: day / 30, lambda day: 3 * np.sin(day / 40)],
    ids=["trend", "wave"],
)
def test_rows_beyond_the_last_date_are_held(level):
    def target(x, random, noise):
        return x.a + level(x.day) + noise / 2

    assert coverage(target, later=True)[0].mean() > 0.85
    assert 0.875 < coverage(target)[0].mean() < 0.935


def test_a_season_that_the_latest_rows_lack_gets_its_own_width():
    """Only the calm later half is held out, as with `time_col`; the wild season comes again."""
    random = np.random.default_rng(0)
    records = np.zeros(ROWS, record_type(ENCODER))
    records["place"] = np.arange(ROWS)
    records["scalars"] = np.column_stack(
        [random.random((ROWS, 3)), np.linspace(0, 300, ROWS) * DAY]
    )
    wild = records["place"] < ROWS // 4
    predicted = np.where(wild, 200.0, 50.0)[:, None]
    records["targets"] = predicted * (1 + random.normal(size=(ROWS, 1)) / 10)
    errors = np.abs(records["targets"] - predicted)
    trees = stand_in.trees_of_all_times(ENCODER, records)
    held = slice(ROWS // 2, None)
    learnt = widths.learn_intervals(ENCODER, records[held], predicted[held], errors[held], trees)
    profile = SimpleNamespace(intervals=learnt[0], forest=learnt[1], growth=None)
    bounds = Bounds(SimpleNamespace(encoder=ENCODER, profile_for=lambda _: profile))
    covered = errors <= bounds.about(predicted, records, 0.9)[1] - predicted
    assert 0.85 < covered[wild].mean() < 0.96 and 0.85 < covered[~wild].mean() < 0.95


def test_growth_is_found_in_a_table_sorted_by_date_with_one_hold_out():
    random = np.random.default_rng(0)
    records = np.zeros(ROWS, record_type(ENCODER))
    records["place"] = np.arange(ROWS)
    records["fold"] = np.where(random.random(ROWS) < 0.2, 0, -1)
    days = np.linspace(0, 300, ROWS)
    records["scalars"][:, 3] = days * DAY
    records["targets"][:, 0] = np.sin(days / 10) + random.normal(size=ROWS) / 5
    growth = stand_in.learn_growth(ENCODER, records, False, lambda: None)
    inside, beyond = growth.at(np.full((2, 4), [[200.0 * DAY], [330.0 * DAY]]))
    assert inside == 1 and beyond > 3
