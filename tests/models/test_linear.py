import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Head, Schema
from pg_automl.hyperparameters.config import Config
from pg_automl.models.registry import family_named
from tests.support.families import solved, table

LINEAR = family_named("linear")
RANDOM = np.random.default_rng(0)
ROWS = 400
X = RANDOM.normal(size=(ROWS, 4)) @ RANDOM.normal(size=(4, 4))
WEIGHTS = RANDOM.uniform(0.2, 2, ROWS)
CODES = RANDOM.integers(1, 4, (ROWS, 1))
Y = X[:, 0] - X[:, 1] + (CODES[:, 0] == 2) + 0.3 * RANDOM.normal(size=ROWS)


def design(weights):
    center = np.average(X, 0, weights)
    spread = np.average((X - center) ** 2, 0, weights) ** 0.5
    return np.hstack([(X - center) / spread, np.eye(4)[CODES[:, 0]]])


def test_ridge_is_scikit_learns_for_each_target_on_the_rows_that_have_it():
    other = np.where(X[:, 2] > 0.5, np.nan, X[:, 3] - 2 * Y)
    schema, batch = table(X, np.c_[Y, other], CODES, WEIGHTS)
    found, inputs = solved("linear", schema, batch, penalty=5)(batch), design(WEIGHTS)
    for ours, target in zip(found.T, (Y, other), strict=True):
        known = ~np.isnan(target)
        theirs = Ridge(5).fit(inputs[known], target[known], (WEIGHTS / WEIGHTS.mean())[known])
        assert ours.numpy() == pytest.approx(theirs.predict(inputs), abs=2e-3)


def test_logistic_regression_is_scikit_learns_with_row_and_class_weights():
    classes, of_classes = np.digitize(Y, [-1, 1]), [1.0, 4.0, 0.5]
    schema, batch = table(X, classes, CODES, WEIGHTS, classes=3)
    ours = solved("linear", schema, batch, class_weights=of_classes, penalty=2)(batch).softmax(1)
    weights = WEIGHTS * np.take(of_classes, classes)
    theirs = LogisticRegression(C=1 / 2, tol=1e-9, max_iter=1000)
    theirs.fit(design(weights), classes, weights / weights.mean())
    assert ours.numpy() == pytest.approx(theirs.predict_proba(design(weights)), abs=2e-3)


def test_each_target_gets_the_penalty_that_suits_it():
    numbers, noise = RANDOM.normal(size=(100, 40)), RANDOM.normal(size=100)
    schema, batch = table(numbers, np.c_[numbers.sum(1), noise])
    exact, shrunk = solved("linear", schema, batch)(batch).T
    assert exact.numpy() == pytest.approx(numbers.sum(1), abs=1e-2)
    assert shrunk.std() < 0.3  # least squares would give 0.63


def test_classes_that_a_line_divides_get_finite_and_confident_odds():
    schema, batch = table(X, X[:, 0] > 0, classes=2)
    chances = solved("linear", schema, batch)(batch).softmax(1)
    assert chances.gather(1, batch.targets.long()).log().mean() > -0.05


def test_bins_make_it_additive():
    curve = np.abs(X[:, 0]) + (X[:, 1] > 0)
    schema, batch = table(X, curve)
    errors = [
        (solved("linear", schema, batch, bins=bins)(batch) - batch.targets).std()
        for bins in (0, 64)
    ]
    assert errors[1] < 0.2 * errors[0]


def test_a_table_wider_than_it_is_long_is_solved_exactly():
    numbers = RANDOM.normal(size=(30, 3000))
    numbers = (numbers - numbers.mean(0)) / numbers.std(0)
    schema, batch = table(numbers, Y[:30])
    ours = solved("linear", schema, batch, penalty=500).weight[:, 0]
    assert ours.numpy() == pytest.approx(Ridge(500).fit(numbers, Y[:30]).coef_, abs=1e-5)


def test_of_very_many_categories_the_commonest_count():
    codes = np.r_[np.arange(1, 1001), np.full(200, 5000)][:, None]
    schema, batch = table(np.zeros((1200, 0)), codes == 5000, codes)
    network = solved("linear", schema, batch, bins=8)
    assert len(network.weight) == 768
    torch.testing.assert_close(network(batch), batch.targets, atol=0.01, rtol=0)


@pytest.mark.parametrize("rows", [1, 20])
def test_inputs_that_never_vary_give_the_mean(rows):
    schema, batch = table(np.ones((rows, 2)), Y[:rows])
    assert solved("linear", schema, batch)(batch)[0].item() == pytest.approx(Y[:rows].mean())


def test_its_sample_shrinks_as_rows_widen():
    for numbers, classes in ((10, 2), (20_000, 2), (10, 5000)):
        schema = Schema(10**9, (Head("y", "class", classes),), numbers)
        rows = LINEAR.build(LINEAR.resolve({}), schema).most_rows
        assert rows > 100 and rows * (numbers + classes) < 10**7


def test_several_predict_jointly_as_they_do_alone():
    networks = [
        solved("linear", *table(X[fold::3], Y[fold::3] ** 2, CODES[fold::3]), bins=bins)
        for fold in range(3)
        for bins in (8, 0)
    ]
    batch = table(X, Y, CODES)[1]
    alone = torch.stack([network(batch) for network in networks])
    torch.testing.assert_close(LINEAR.joint(networks)(batch), alone)


def test_a_loss_that_it_does_not_minimise_is_refused():
    schema = table(X, Y)[0]
    LINEAR.check_settings(Config(compile={"loss": "mean_squared_error"}).settings(), schema)
    with pytest.raises(InvalidParameter, match="cannot minimise the loss"):
        LINEAR.check_settings(Config(compile={"loss": "mae"}).settings(), schema)
