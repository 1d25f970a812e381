"""Tuned thresholds, the option `threshold`, and the baselines of `automl_evaluate`."""

import json

import numpy as np
import pytest
from sklearn import metrics

from tests.support.routes import column, load, onnx_session, records
from tests.support.sql import call, evaluate, refused, rows


def labels(db, model, options=None):
    query = f"SELECT automl_predict_label('{model}', f, options => %s) FROM future f"
    return [row[0] for row in rows(db, f"{query} WHERE id <= 300 ORDER BY id", json.dumps(options))]


def test_a_tuned_threshold_does_better_on_new_rows(known):
    tuned, half = (evaluate(known, "alarms", "future", options=o) for o in ({}, {"threshold": 0.5}))
    assert tuned["threshold:true"] < 0.45 and half["threshold:true"] == 0.5
    assert tuned["f1:true"] > half["f1:true"] + 0.03
    assert tuned["auc"] == half["auc"]


def test_many_classes_are_weighed_for_balanced_accuracy(known):
    call(known, "automl_predict", "grades", "future", "pg_temp.graded")
    query = "SELECT f.grade, g.grade, probabilities FROM future f JOIN graded g USING (id)"
    actual, chosen, chances = zip(*rows(known, query), strict=True)
    likeliest = [max(each, key=each.get) for each in chances]
    score = evaluate(known, "grades", "future")["balanced_accuracy"]
    assert score == pytest.approx(metrics.balanced_accuracy_score(actual, chosen))
    assert score > metrics.balanced_accuracy_score(actual, likeliest) + 0.03


@pytest.mark.parametrize("model, target", [("alarms", "rare"), ("grades", "grade")])
def test_every_route_gives_the_same_labels(known, model, target):
    call(known, "automl_predict", model, "future", "pg_temp.bulk")
    query = f"SELECT {target}::text, confidence, probabilities FROM bulk ORDER BY id LIMIT 300"
    bulk = rows(known, query)
    expected, given = [row[0] for row in bulk], records(known, "future")[:300]
    assert any(row.confidence < max(row.probabilities.values()) for row in bulk)
    assert all(row.confidence == row.probabilities[row[0]] for row in bulk)
    assert labels(known, model) == expected
    assert [row[target] for row in load(known, model).predict(given)] == expected
    session = onnx_session(known, model)
    feed = {one.name: np.array([row[one.name] for row in given]) for one in session.get_inputs()}
    assert session.run(["label"], feed)[0].tolist() == expected


def test_the_option_overrides_it(known):
    query = "SELECT automl_predict_proba('grades', f) ->> 'high' FROM future f WHERE id <= 300"
    chances = column(known, f"{query} ORDER BY id")
    chosen = labels(known, "grades", {"threshold": 0.05, "class": "high"})
    assert [label == "high" for label in chosen] == (chances >= 0.05).tolist()
    assert set(labels(known, "alarms", {"threshold": 0})) == {"true"}
    assert set(labels(known, "alarms", {"threshold": 0, "class": False})) == {"false"}
    for model, options, text in [
        ("grades", {"threshold": 0.5}, "needs the option class"),
        ("grades", {"threshold": 0.5, "class": "hihg"}, 'Did you mean "high"'),
        ("alarms", {"threshold": 50}, "at most 1"),
        ("alarms", {"class": "true"}, "needs it"),
    ]:
        with refused(known, "22023", text):
            labels(known, model, options)
        with refused(known, "22023", text):
            evaluate(known, model, "future", options=options)
    with refused(known, "22023", "one class target"):
        evaluate(known, "amounts", "future", options={"threshold": 0.5})


def test_a_baseline_is_the_training_rows_constant_guess(known):
    past, future = (column(known, f"SELECT amount FROM {name}") for name in ("past", "future"))
    found, guess = evaluate(known, "amounts", "future"), np.full(len(future), past.mean())
    assert found["baseline_rmse"] == pytest.approx(metrics.root_mean_squared_error(future, guess))
    assert found["baseline_r2"] == pytest.approx(metrics.r2_score(future, guess), abs=1e-6)
    assert found["rmse"] < found["baseline_rmse"] / 2

    past, future = (column(known, f"SELECT rare::int FROM {name}") for name in ("past", "future"))
    found, guess = evaluate(known, "alarms", "future"), np.full(len(future), past.mean())
    assert found["baseline_accuracy"] == pytest.approx(1 - future.mean())
    assert found["baseline_loss"] == pytest.approx(metrics.log_loss(future, guess))
    assert found["baseline_auc"] == found["baseline_balanced_accuracy"] == 0.5
