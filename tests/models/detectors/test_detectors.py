"""The detectors, against scikit-learn and pandas."""

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from pg_automl.common.errors import Corrupt
from pg_automl.models.detectors import DETECTORS, detector_named
from pg_automl.models.detectors.fleet import FleetDetector
from pg_automl.models.detectors.gaussian import completed
from pg_automl.models.detectors.mahalanobis import Mahalanobis
from tests.support.series import scaled_readings

WINDOWS = {"moments": 16, "autoregression": 4, "autoencoder": 4}


def correlated(count, seed=0):
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    rows[:, 1] = rows[:, 0] + 0.3 * rows[:, 1]
    return (rows - rows.mean(0)) / rows.std(0)


def learnt(name, rows, window=1):
    detector = detector_named(name)(rows.shape[1], window)
    list(detector.learn(detector.read(scaled_readings(rows))))
    return detector


def scored(detector, rows):
    return detector.predict(detector.read(scaled_readings(rows)))


def test_windows_are_those_of_pandas_through_gaps_and_nulls():
    random = np.random.default_rng(0)
    values = np.where(random.random((300, 2)) < 0.1, np.nan, random.normal(size=(300, 2)))
    steps = np.sort(random.permutation(400)[:300])
    readings = scaled_readings(values, steps)
    grid = pd.DataFrame(values, steps).reindex(range(-8, 400))
    pairs = grid.rolling(2, 1).mean()
    expected = np.stack([pairs.loc[steps - back] for back in (6, 4, 2, 0)], axis=2)
    np.testing.assert_allclose(readings.segments(8, 4), expected, atol=1e-6)
    _, means, spreads = readings.moments(readings.starts(8), readings.stops)
    np.testing.assert_allclose(means, grid.rolling(8, 1).mean().loc[steps], atol=1e-6)
    np.testing.assert_allclose(spreads, grid.rolling(8, 1).std(ddof=0).loc[steps], atol=1e-3)
    few = readings[np.array([20, 21, 200])].with_only_history(8)
    assert len(few.values) <= 17
    np.testing.assert_array_equal(few.segments(8, 4), readings.segments(8, 4)[[20, 21, 200]])


def test_components_count_in_units_of_their_spread():
    rows = correlated(150)
    others = 2 * correlated(50, seed=1)
    reference = PCA().fit(rows)
    variances = reference.explained_variance_ * 149 / 150 + 0.02
    expected = (reference.transform(others) ** 2 / variances).sum(1)
    np.testing.assert_allclose(scored(learnt("components", rows), others).sizes ** 2, expected)


def test_the_cause_is_the_channel_that_breaks_a_relation():
    rows = np.array([[0.0, 0, 5, 0], [0, 0, 0, -5], [0.2, 2, 1, 1]])
    assert scored(learnt("components", correlated(150)), rows).causes.tolist() == [2, 3, 1]


def test_a_missing_value_becomes_its_regression_on_the_rest_of_its_row():
    rows = correlated(500)
    given = rows[:9].copy()
    given[0::3, 1] = np.nan
    given[1::3, 2:] = np.nan
    for row, whole in zip(given, completed(given, np.linalg.inv(np.cov(rows.T))), strict=True):
        lacks = np.isnan(row)
        np.testing.assert_array_equal(whole[~lacks], row[~lacks])
        if lacks.any():
            regression = LinearRegression().fit(rows[:, ~lacks], rows[:, lacks])
            np.testing.assert_allclose(whole[lacks], regression.predict([row[~lacks]])[0])


def test_prototypes_are_the_nearest_neighbours_among_means_and_no_rows():
    rows = correlated(1000)
    detector = learnt("prototypes", rows)
    prototypes = detector.state()["prototypes"].numpy()
    assert len(prototypes) > 100 and pairwise_distances(prototypes, rows).min() > 0.01
    others = 2 * correlated(50, seed=1)
    for known in ([0, 1, 2, 3], [0, 3]):
        distances, _ = NearestNeighbors().fit(prototypes[:, known]).kneighbors(others[:, known], 3)
        given = np.where(np.isin(range(4), known), others, np.nan)
        np.testing.assert_allclose(scored(detector, given).sizes ** 2, (distances**2).mean(1))


def test_a_value_that_few_rows_have_is_in_no_prototype():
    rows = correlated(1000)
    rows[2:, 3] = np.nan
    assert not learnt("prototypes", rows).state()["prototypes"][:, 3].any()


def test_the_forest_scores_as_that_of_scikit_learn():
    rows = correlated(1000)
    others = 1.5 * correlated(200, seed=1)
    expected = -IsolationForest(random_state=0).fit(rows).score_samples(others)
    found = scored(learnt("isolation", rows), others).sizes
    assert np.abs(found - expected).mean() < 0.015 and np.corrcoef(found, expected)[0, 1] > 0.98


def test_autoregression_is_the_error_of_a_ridge_regression():
    values = np.sin(np.arange(600) / 3) + np.random.default_rng(0).normal(0, 0.2, 600)
    windows = np.lib.stride_tricks.sliding_window_view(values, 4)
    ridge = Ridge(fit_intercept=False).fit(windows[:, :3], windows[:, 3])
    errors = np.abs(ridge.predict(windows[:, :3]) - windows[:, 3])
    found = scored(learnt("autoregression", values[:, None], 4), values[:, None]).sizes
    np.testing.assert_allclose(found[3:], errors / np.sqrt(np.mean(errors**2)), atol=1e-6)


def test_moments_find_a_sensor_that_sticks_at_its_mean():
    rows = correlated(1000)
    detector = learnt("moments", rows, 16)
    rows[900:, 2] = 0
    sizes, causes = scored(detector, rows)
    assert sizes[916:].min() > sizes[:900].max() and set(causes[916:]) == {2}


def test_an_autoencoder_finds_a_wrong_shape_as_well_as_principal_components():
    wave = np.sin(np.arange(2000) / 4)[:, None] + np.random.default_rng(0).normal(0, 0.1, (2000, 1))
    detector = learnt("autoencoder", wave[:1500], 32)
    wave[1800:1830] = wave[1800:1860:2]
    found = scored(detector, wave).sizes[1500:]
    windows = np.lib.stride_tricks.sliding_window_view(wave[:, 0], 32)
    reference = -PCA(8).fit(windows[:1469]).score_samples(windows[1469:])
    faulty = np.isin(np.arange(1500, 2000), range(1803, 1858))
    assert roc_auc_score(faulty, found) > roc_auc_score(faulty, reference) - 0.01 > 0.95


def test_clusters_find_rows_between_them_as_well_as_the_local_outlier_factor():
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.15, (2400, 3)) + random.choice([-1, 1], (2400, 1))
    others = np.vstack([rows[2000:], random.normal(0, 0.15, (40, 3))])
    labels = np.arange(len(others)) >= 400
    reference = -LocalOutlierFactor(novelty=True).fit(rows[:2000]).score_samples(others)
    clusters = Mahalanobis(3, 1)
    list(clusters.learn(rows[:2000, :, None]))
    found = clusters.predict(others[..., None]).sizes
    assert roc_auc_score(labels, found) > roc_auc_score(labels, reference) - 0.01
    state = {name: tensor.numpy() for name, tensor in clusters.state().items()}
    precision = np.linalg.inv(state["covariance"])
    distances = pairwise_distances(others, state["centres"], "mahalanobis", VI=precision)
    np.testing.assert_allclose(found, distances.min(1))


def test_a_few_faults_among_the_training_rows_do_not_become_normal():
    rows = correlated(1000)
    rows[:8] = [0, 0, 7, 0]
    clusters = Mahalanobis(4, 1)
    list(clusters.learn(rows[..., None]))
    for found in (clusters.predict(rows[..., None]), scored(learnt("prototypes", rows), rows)):
        assert found.sizes[:8].min() > np.quantile(found.sizes[8:], 0.995)


@pytest.mark.parametrize("name", DETECTORS)
def test_every_detector_keeps_the_contract(name):
    window = WINDOWS.get(name, 1)
    rows = correlated(900)
    readings = scaled_readings(rows, groups=np.arange(900) // 300)
    detector = FleetDetector(name, window, 4, 4)
    list(detector.learn(readings))
    loaded = FleetDetector(name, window, 4, 4)
    loaded.load(detector.state())
    far = readings.with_values(np.vstack([rows[:-1], [4, -4, 4, 50]]))
    sizes, causes = loaded.predict(far)
    np.testing.assert_array_equal(sizes, detector.predict(far).sizes)
    assert sizes.min() >= 0 and sizes.argmax() == 899 and causes[-1] == 3
    assert loaded.predict(far[77:78].with_only_history(window)).sizes == pytest.approx(sizes[77])
    others = readings.with_values(correlated(900, seed=1))
    assert (loaded.predict(others).sizes > 1).mean() < 0.03
    stored = np.concatenate([tensor.numpy().ravel() for tensor in detector.state().values()])
    assert not np.isin(rows, stored).any()
    with pytest.raises(Corrupt):
        FleetDetector(name, window, 4, 5).load(detector.state())
    with pytest.raises(Corrupt):
        loaded.load(dict(list(detector.state().items())[:-1]))
