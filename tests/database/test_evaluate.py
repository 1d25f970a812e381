"""`automl_evaluate` against scikit-learn, on the product's own predictions."""

import numpy as np
import pytest
from sklearn import metrics

from tests.support.sql import call, evaluate, fit, refused, rows


def predicted(db, columns, label):
    db.execute(f"CREATE VIEW v AS SELECT id, x1, id % 4 + 0.5 AS w, {label} FROM base")
    fit(db, "v", target=columns, weight_col="w")
    call(db, "automl_predict", "m", "v", "p")
    return rows(db, "TABLE v ORDER BY id"), rows(db, "TABLE p ORDER BY id"), evaluate(db, "m", "v")


@pytest.mark.parametrize("label", ["y::text", "greatest(least((x1 + x2)::int, 1), -1)::text"])
def test_classification(base, label):
    actual, guesses, found = predicted(base, "y", f"{label} AS y")
    y, guess = [row.y for row in actual], [row.y for row in guesses]
    classes = sorted(set(y))
    chances = np.array([[row.probabilities[c] for c in classes] for row in guesses])
    chances /= chances.sum(axis=1, keepdims=True)
    hot = np.array([[row == c for c in classes] for row in y])
    ranked = (hot[:, 1], chances[:, 1]) if len(classes) == 2 else (hot, chances)
    for prefix, weights in (("", None), ("weighted_", [float(row.w) for row in actual])):
        w = {"sample_weight": weights}
        expected = {
            "loss": metrics.log_loss(y, chances, **w),
            "accuracy": metrics.accuracy_score(y, guess, **w),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, **w),
            "auc": metrics.roc_auc_score(*ranked, **w),
            "average_precision": metrics.average_precision_score(*ranked, **w),
        }
        for average in ("macro", "micro", "weighted"):
            expected[f"f1_{average}"] = metrics.f1_score(y, guess, average=average, **w)
        each = metrics.precision_recall_fscore_support(y, guess, zero_division=0, **w)[:3]
        counts = metrics.multilabel_confusion_matrix(y, guess, **w).reshape(-1, 4).T
        names = ("precision", "recall", "f1", "tn", "fp", "fn", "tp")
        for name, values in zip(names, [*each, *counts], strict=True):
            expected |= {f"{name}:{c}": v for c, v in zip(classes, values, strict=True)}
        assert {name: found[prefix + name] for name in expected} == pytest.approx(
            expected, abs=1e-5
        )
    overall = [name for name in expected if ":" not in name]
    assert all(f"baseline_weighted_{name}" in found for name in overall)
    assert len(found) == 2 * (len(expected) + len(overall))


def test_regression(base):
    actual, guesses, found = predicted(base, "a, b", "100 + x1 + x2 AS a, x1 * x1 AS b")
    y, guess = ([(row.a, row.b) for row in table] for table in (actual, guesses))
    oracles = {
        "mse": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    zeros = np.zeros_like(y)
    for prefix, weights in (("", None), ("weighted_", [float(row.w) for row in actual])):
        w = {"sample_weight": weights, "multioutput": "raw_values"}
        wape = oracles["mae"](y, guess, **w) / oracles["mae"](y, zeros, **w)
        bias = np.average(np.subtract(guess, y), axis=0, weights=weights)
        assert [found[f"{prefix}wape:{part}"] for part in "ab"] == pytest.approx(wape, rel=1e-4)
        assert [found[f"{prefix}bias:{part}"] for part in "ab"] == pytest.approx(bias, abs=1e-5)
    for prefix, weights in (("", None), ("weighted_", [float(row.w) for row in actual])):
        for name, oracle in oracles.items():
            each = oracle(y, guess, sample_weight=weights, multioutput="raw_values")
            ours = [found[f"{prefix}{name}{part}"] for part in ("", ":a", ":b")]
            assert ours == pytest.approx([oracle(y, guess, sample_weight=weights), *each], rel=1e-4)


def test_a_class_that_the_model_never_saw_counts_as_an_error(base):
    fit(base, automl_params="R=9")
    base.execute(
        "CREATE VIEW v AS SELECT x1, x2, y::text FROM base UNION ALL SELECT x1, x2, 'new' FROM base"
    )
    known, mixed = evaluate(base), evaluate(base, "m", "v")
    assert mixed["accuracy"] == pytest.approx(known["accuracy"] / 2)
    assert mixed["loss"] == pytest.approx(known["loss"])
    base.execute("CREATE VIEW recoded AS SELECT x1, x2, y::int FROM base")
    assert evaluate(base, "m", "recoded") == known
    base.execute("CREATE VIEW other AS SELECT x1, x2, y::int + 5 AS y FROM base")
    with refused(base, "22000", "every row has a class", "'5'"):
        evaluate(base, "m", "other")
