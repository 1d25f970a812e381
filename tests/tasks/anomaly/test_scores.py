"""A detector's scaling and thresholds, against scikit-learn and NumPy."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from pg_automl.tasks.anomaly.alarms import Alarms
from pg_automl.tasks.anomaly.normal import Normal, principal_axes

FACTS = [
    ("scores", float, (2,)),
    ("causes", int, (2,)),
    ("actual", float, (3,)),
    ("complete", bool),
]


def mixed(count, sources, channels):
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, sources)) @ random.normal(size=(sources, channels))
    rows += 0.1 * random.normal(size=rows.shape)
    return rows - rows.mean(0)


def normal_facts(count, seed=0):
    random = np.random.default_rng(seed)
    facts = np.zeros(count, FACTS)
    facts["scores"] = random.chisquare(4, (count, 2)) * [1, 100]
    facts["causes"] = [0, 1]
    facts["actual"] = random.normal(size=(count, 3))
    facts["complete"] = True
    return facts


def test_a_missing_value_becomes_its_regression_on_the_rest_of_its_row():
    rows = mixed(500, 3, 4)
    unscaled = np.array([[np.zeros(4), np.ones(4)]])
    normal = Normal(tuple("abcd"), (), np.ones((1, 3, 4)), unscaled, np.cov(rows.T), np.empty(0))
    given = rows[:9].copy()
    given[0::3, 1] = np.nan
    given[1::3, 2:] = np.nan
    found = normal.standardised(given, np.zeros(9, int))
    for row, completed in zip(given, found, strict=True):
        lacks = np.isnan(row)
        np.testing.assert_array_equal(completed[~lacks], row[~lacks])
        if lacks.any():
            regression = LinearRegression().fit(rows[:, ~lacks], rows[:, lacks])
            np.testing.assert_allclose(completed[lacks], regression.predict([row[~lacks]])[0])


def test_the_principal_axes_are_those_of_pca_and_at_most_half():
    rows = mixed(500, 3, 10)
    expected = PCA(0.9).fit(rows).components_.T
    np.testing.assert_allclose(np.abs(principal_axes(np.cov(rows.T))), np.abs(expected))
    assert principal_axes(np.eye(6)).shape == (6, 3)


@pytest.mark.parametrize("level", [0.9, 0.99, 0.998])
def test_the_threshold_is_the_conformal_quantile_and_new_rows_pass_it_at_that_rate(level):
    held_out = normal_facts(4000)
    alarms = Alarms.learn(held_out, np.zeros((4000, 3)))
    scores = alarms.score(held_out, np.zeros((4000, 3))).sizes
    quantile = np.quantile(np.append(scores, np.inf), level, method="inverted_cdf")
    assert alarms.threshold(level) == pytest.approx(quantile)
    assert alarms.threshold(0.99) == 1
    new = alarms.score(normal_facts(50_000, seed=1), np.zeros((50_000, 3))).sizes
    assert alarms.is_anomaly(new, level).mean() == pytest.approx(1 - level, rel=0.5)


def test_any_member_can_raise_an_alarm_whatever_its_units_and_names_the_cause():
    alarms = Alarms.learn(normal_facts(1000), np.zeros((1000, 3)))
    facts = np.zeros(4, FACTS)
    facts["causes"] = [0, 1]
    facts["scores"][:2] = [[30, 300], [3, 3000]]
    facts["actual"][2:, 2] = 9
    facts["complete"][:3] = True
    sizes, causes = alarms.score(facts, np.zeros((4, 3)))
    assert alarms.is_anomaly(sizes, 0.99).tolist() == [True, True, True, False]
    assert causes[:3].tolist() == [0, 1, 2]
