"""A detector's thresholds and measures, against scikit-learn and NumPy."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.decomposition import PCA

from pg_automl.models.detectors.detector import AnomalyScores
from pg_automl.tasks.anomaly.alarms import Alarms
from pg_automl.tasks.anomaly.errors import principal_axes
from pg_automl.tasks.anomaly.evaluation import detection_measures
from pg_automl.tasks.anomaly.examples import FACTS


def measures(count, seed=0):
    return np.random.default_rng(seed).chisquare(4, (count, 2)) * [1, 100]


def calibrated(sizes, groups=0):
    facts = np.zeros(len(sizes), FACTS)
    facts["weight"] = 1
    facts["group"] = groups
    return Alarms.learn(sizes, facts, np.max(groups) + 1, least_unit=0.1)


def test_the_principal_axes_are_those_of_pca_and_at_most_half():
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 3)) @ random.normal(size=(3, 10))
    rows += 0.1 * random.normal(size=rows.shape)
    expected = PCA(0.9).fit(rows).components_.T
    np.testing.assert_allclose(np.abs(principal_axes(np.cov(rows.T))), np.abs(expected))
    assert principal_axes(np.eye(6)).shape == (6, 3)


@pytest.mark.parametrize("level", [0.9, 0.99, 0.998])
def test_the_threshold_is_the_conformal_quantile_and_new_rows_pass_it_at_that_rate(level):
    alarms = calibrated(measures(4000))
    scores = alarms.sizes(measures(4000), 0)
    quantile = np.quantile(np.append(scores, np.inf), level, method="inverted_cdf")
    assert alarms.threshold(level) == pytest.approx(quantile)
    assert alarms.threshold(0.99) == 1
    new = alarms.sizes(measures(50_000, seed=1), 0)
    assert alarms.is_anomaly(new, level).mean() == pytest.approx(1 - level, rel=0.5)


def test_any_measure_can_raise_an_alarm_whatever_its_units_and_names_the_cause():
    alarms = calibrated(measures(1000))
    given = AnomalyScores(np.array([[30, 300], [3, 3000], [3, 300]]), np.array([[0, 1]] * 3))
    sizes, causes = alarms.score(given, np.zeros(3, int))
    assert alarms.is_anomaly(sizes, None).tolist() == [True, True, False]
    assert causes[:2].tolist() == [0, 1]


def test_a_wild_series_does_not_raise_the_threshold_of_the_others():
    groups = np.arange(5000) // 1000
    alarms = calibrated(measures(5000) * np.where(groups == 0, 50, 1)[:, None], groups)
    assert 0.003 < alarms.is_anomaly(alarms.sizes(measures(20_000, seed=1), 3), None).mean() < 0.02


def test_labels_put_the_threshold_at_the_best_f1_and_the_measures_are_those_of_scikit_learn():
    faulty = np.arange(2000) < 200
    sizes = measures(2000) * np.where(faulty, 4, 1)[:, None]
    alarms = calibrated(sizes[~faulty])
    alarms = alarms.for_labels(alarms.sizes(sizes, 0), faulty, np.ones(2000))
    scores = alarms.sizes(sizes, 0)
    flags = alarms.is_anomaly(scores, None)
    precision, recall, _ = metrics.precision_recall_curve(faulty, scores)
    assert detection_measures(scores, flags, faulty) == pytest.approx(
        {
            "average_precision": metrics.average_precision_score(faulty, scores),
            "auc": metrics.roc_auc_score(faulty, scores),
            "precision": metrics.precision_score(faulty, flags),
            "recall": metrics.recall_score(faulty, flags),
            "f1": np.max(2 * precision * recall / (precision + recall)),
            "false_alarm_rate": 1 - metrics.recall_score(~faulty, ~flags),
        }
    )
