"""Outliers are kept out of the scaling, and real tails are not."""

import numpy as np
import pytest

from pg_automl.data import scaling
from pg_automl.data.values import outliers


def in_blocks(values):
    return lambda: np.array_split(values, 7)


@pytest.mark.parametrize("absurd", [1e12, -1e12, 1e300])
def test_a_column_that_is_mostly_zero_is_scaled_as_without_its_absurd_value(absurd):
    clean = (np.arange(1500) % 10 == 0) * np.random.default_rng(0).random(1500)
    found = scaling.scalar_scaling(np.append(clean, absurd))
    assert found.scale == (clean.std(),)
    assert found.outlier == absurd
    assert not found.low[0] <= absurd <= found.high[0]


@pytest.mark.parametrize("rows", [200, 20_000])
def test_a_vector_is_scaled_as_without_its_absurd_element(rows):
    values = np.random.default_rng(0).normal(size=(rows, 3)) * [1e6, 1e-3, 1] + [0, 0, 1.7e9]
    values[77, 1] = np.nan
    clean = scaling.vector_scaling(in_blocks(values), 3)
    assert clean.scale == pytest.approx([1e6, 1e-3, 1], rel=0.15)
    values[77, 1] = 9999  # well within the first element's range
    found = scaling.vector_scaling(in_blocks(values), 3)
    assert found.scale == pytest.approx(clean.scale)
    assert (clean.outlier, found.outlier) == (None, 9999)


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_image_is_scaled_by_channel_as_without_its_absurd_pixel(channels_first):
    images = np.random.default_rng(0).normal(size=(100, 64, 3)) * [1, 2, 3] + [10, 20, 30]
    images[5, 9, 1] = 1e12
    flat = (images.transpose(0, 2, 1) if channels_first else images).reshape(100, -1)
    found = scaling.image_scaling(in_blocks(flat), 192, 3, channels_first)
    assert found.center == pytest.approx([10, 20, 30], abs=0.1)
    assert found.scale == pytest.approx([1, 2, 3], abs=0.1)


def test_a_spike_that_many_signals_have_is_kept():
    signals = np.random.default_rng(0).normal(0, 0.001, (200, 100, 1))
    signals[::2, 50] = 5
    signals[7, 3] = 1e12
    origin, (low,), (high,) = scaling.signal_range(signals, 1, len(signals))
    assert origin == ()
    assert low < 0 and 5 < high < 1e12


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.lognormal(0, 2.5, n),
        lambda random, n: random.pareto(1.1, n),
        lambda random, n: random.standard_cauchy(n),
        lambda random, n: random.negative_binomial(0.05, 0.01, n),
        lambda random, n: (random.random(n) < 0.01) * random.lognormal(9, 1.5, n),
    ],
)
def test_heavy_tails_are_not_absurd(draw):
    for seed in range(50):
        values = draw(np.random.default_rng(seed), 1500)
        distances = np.abs(values - np.median(values))
        assert (
            outliers.furthest_inlier(distances, 50, outliers.most_outliers(1500)) == distances.max()
        )
