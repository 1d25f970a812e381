"""The linear map, against scikit-learn's ridge regression."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from pg_automl.common.errors import Corrupt
from pg_automl.models.forecasters.linear_map import LinearMap, Pairs, tune
from tests.support.series import history_of, seasonal


def learnt(pairs, lags, penalty):
    linear_map = LinearMap(pairs.following.shape[1], lags, penalty)
    list(linear_map.learn(pairs))
    return linear_map


@pytest.mark.parametrize(("lags", "penalty"), [(30, 1e-4), (13, 0.1)])
def test_its_weights_are_those_of_ridge(lags, penalty):
    pairs = Pairs.of(history_of(seasonal(5000, trend=0.01), 40, 6, 12), 30)
    inputs = pairs.lags[:, -lags:].astype(float)
    alpha = penalty * np.square(inputs).sum() / lags
    ridge = Ridge(alpha, fit_intercept=False).fit(inputs, pairs.following.astype(float))
    np.testing.assert_allclose(learnt(pairs, lags, penalty).weights, ridge.coef_.T, atol=1e-7)


def test_it_continues_a_line_and_a_wave_of_any_size():
    times = np.arange(400)
    values = 0.05 * times + np.sin(2 * np.pi * times / 17)
    linear_map = learnt(Pairs.of(history_of(values, 40, 8), 20), 20, 1e-6)
    other = history_of(1e4 - 300 * values, 40, 8).examples()
    np.testing.assert_allclose(linear_map.predict(other.windows), other.following, atol=0.5)


def test_a_season_beats_the_naive_forecast_and_a_random_walk_does_not():
    assert tune(Pairs.of(history_of(seasonal(600), 60, 6, 12), 48), 12).beats_naive
    for seed in range(5):
        walk = np.random.default_rng(seed).normal(size=2000).cumsum()
        assert not tune(Pairs.of(history_of(walk, 60, 6), 48), 1).beats_naive


def test_a_modest_gain_over_the_last_value_is_enough():
    for seed in range(5):
        random = np.random.default_rng(seed)
        noisy_walk = random.normal(size=2000).cumsum() + 1.1 * random.normal(size=2000)
        assert tune(Pairs.of(history_of(noisy_walk, 60, 6), 48), 1).beats_naive


def test_one_burst_after_a_quiet_window_hardly_moves_it():
    values = seasonal(1500, trend=0)
    burst = values.copy()
    burst[700] += 1e4
    clean = history_of(values, 48, 6, 12)
    linear_map = learnt(Pairs.of(history_of(burst, 48, 6, 12), 36), 36, 1e-3)
    examples = clean.examples()
    assert np.abs(linear_map.predict(examples.windows) - examples.following).mean() < 1.5


def test_a_training_row_sees_no_held_out_value():
    history = history_of(np.arange(30.0), 5, 4, held_from=20)
    following = history.examples().following
    assert np.nanmax(following[~history.rows["held"]]) == 19
    assert not np.isnan(following[history.rows["held"]]).any()


def test_until_it_learns_it_repeats_the_last_season():
    windows = history_of(np.arange(9.0), 4, 5).windows()
    assert LinearMap(5, lags=3).predict(windows).tolist() == [[1, 2, 3, 1, 2]]
    assert LinearMap(5).predict(windows).tolist() == [[3] * 5]


@pytest.mark.parametrize(
    "weights", [torch.zeros(3, 5).double(), torch.zeros(3, 4), torch.full((3, 4), np.nan).double()]
)
def test_an_impossible_state_is_refused(weights):
    with pytest.raises(Corrupt):
        LinearMap(4).load({"weights": weights})
