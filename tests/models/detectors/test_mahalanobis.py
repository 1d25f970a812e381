"""The Mahalanobis detector, against scikit-learn."""

import numpy as np
import pytest
from sklearn.covariance import EmpiricalCovariance
from sklearn.metrics import pairwise_distances, roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

from pg_automl.common.errors import Corrupt
from pg_automl.models.detectors import DETECTORS, build_detector


def standardised(rows):
    return (rows - rows.mean(0)) / rows.std(0)


def correlated(count, seed=0):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(count, 4))
    rows[:, 1] = rows[:, 0] + 0.3 * rows[:, 1]
    return standardised(rows)


def learnt(rows, name="mahalanobis"):
    detector = build_detector(name, rows.shape[1], 1)
    list(detector.learn(rows[..., None]))
    return detector


def test_with_one_cluster_it_is_the_distance_of_scikit_learn():
    rows = correlated(150)
    reference = EmpiricalCovariance().fit(rows)
    reference.precision_ = np.linalg.inv(reference.covariance_ + 0.02 * np.eye(4))
    others = 2 * correlated(50, seed=1)
    found = learnt(rows).predict(others[..., None]).sizes
    np.testing.assert_allclose(found**2, reference.mahalanobis(others), rtol=1e-6)


def test_with_several_it_is_the_distance_to_the_nearest():
    detector = learnt(correlated(1000))
    state = {name: tensor.numpy() for name, tensor in detector.state().items()}
    others = 2 * correlated(50, seed=1)
    precision = np.linalg.inv(state["covariance"])
    distances = pairwise_distances(others, state["centres"], "mahalanobis", VI=precision)
    assert len(state["centres"]) > 5
    np.testing.assert_allclose(detector.predict(others[..., None]).sizes, distances.min(1))


def test_it_finds_rows_between_two_clusters_as_well_as_the_local_outlier_factor():
    random = np.random.default_rng(0)
    rows = random.normal(0, 0.15, (2400, 3)) + random.choice([-1, 1], (2400, 1))
    between = random.normal(0, 0.15, (40, 3))
    scored = np.vstack([rows[2000:], between])
    labels = np.arange(len(scored)) >= 400
    reference = -LocalOutlierFactor(novelty=True).fit(rows[:2000]).score_samples(scored)
    found = learnt(rows[:2000]).predict(scored[..., None]).sizes
    assert roc_auc_score(labels, found) > roc_auc_score(labels, reference) - 0.01


def test_a_few_faults_among_the_training_rows_do_not_become_normal():
    rows = correlated(1000)
    rows[:8] = [0, 0, 7, 0]
    sizes = learnt(rows).predict(rows[..., None]).sizes
    assert sizes[:8].min() > sizes[8:].max()


def test_the_cause_is_the_channel_that_breaks_a_relation():
    rows = np.array([[0.0, 0, 5, 0], [0, 0, 0, -5], [0.2, 2, 1, 1]])
    causes = learnt(correlated(150)).predict(rows[..., None]).causes
    assert causes.tolist() == [2, 3, 1]


@pytest.mark.parametrize("name", DETECTORS)
def test_every_detector_keeps_the_contract(name):
    rows = correlated(500)
    detector = learnt(rows, name)
    loaded = build_detector(name, 4, 1)
    loaded.load(detector.state())
    far = np.vstack([rows, [0, 0, 0, 50]])[..., None]
    sizes, causes = loaded.predict(far)
    np.testing.assert_array_equal(sizes, detector.predict(far).sizes)
    assert sizes.min() >= 0 and sizes.argmax() == 500 and causes[-1] == 3
    assert loaded.predict(far[7:8]).sizes == pytest.approx(sizes[7])
    stored = np.concatenate([tensor.numpy().ravel() for tensor in detector.state().values()])
    assert not np.isin(rows, stored).all(1).any()
    with pytest.raises(Corrupt):
        build_detector(name, 5, 1).load(detector.state())
