"""Losses, weights of rows, classes and targets, and what is scored."""

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from torch.nn import functional

from pg_automl.common.errors import InvalidParameter
from pg_automl.data.encoder import Encoder, Target
from pg_automl.scoring.class_weights import balanced_draw, class_weights
from tests.support.recipes import (
    LINEAR,
    SMALL,
    StockLoop,
    classes_rig,
    in_order,
    numbers_rig,
    whole,
)
from tests.support.training import Rig, config

WEIGHTS = np.random.default_rng(1).uniform(0, 3, 200)


def follow(rig, loss, **keys):
    """Train with `keys`, and hold the weights against a stock loop on `loss(outputs, batch)`."""
    (ours,), stock = rig.train([in_order("SGD", lr=0.2, **keys)], 2), StockLoop(rig)
    sgd = torch.optim.SGD(stock.net.parameters(), 0.2)
    stock.train([sgd], 2, loss=lambda batch: loss(stock.net(batch.numbers), batch))
    stock.assert_matches(ours)


def test_label_smoothing_with_row_weights(tmp_path):
    def loss(outputs, batch):
        labels = batch.targets[:, 0].long()
        rows = functional.cross_entropy(outputs, labels, label_smoothing=0.2, reduction="none")
        return (rows * batch.weights).mean()

    follow(classes_rig(tmp_path, weights=WEIGHTS), loss, compile={"label_smoothing": 0.2})


@pytest.mark.parametrize(
    ("name", "function"),
    [("mse", functional.mse_loss), ("mae", functional.l1_loss), ("huber", functional.huber_loss)],
)
def test_distances(tmp_path, name, function):
    follow(
        numbers_rig(tmp_path), lambda y, batch: function(y, batch.targets), compile={"loss": name}
    )


def test_binary_cross_entropy_on_shares(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 6))
    rig = Rig(tmp_path, {"x": x}, {"y": 1 / (1 + np.exp(-x[:, 0]))})
    target = rig.manifest.encoder.targets[0]

    def loss(outputs, batch):
        shares = batch.targets * target.scale[0] + target.center[0]
        return functional.binary_cross_entropy_with_logits(outputs, shares)

    follow(rig, loss, compile={"loss": "binary_cross_entropy"})


def test_several_targets_are_weighted_and_their_nulls_masked(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 6))
    first, second = x[:, 0].copy(), 100 * x[:, 1]
    first[::3], second[1::3] = np.nan, np.nan

    def loss(outputs, batch):
        known = ~batch.targets.isnan()
        own = [
            functional.mse_loss(outputs[k, i], batch.targets[k, i]) for i, k in enumerate(known.T)
        ]
        return own[0] + 0.25 * own[1]

    rig = Rig(tmp_path, {"x": x}, {"p": first, "q": second})
    follow(rig, loss, compile={"loss_weights": {"q": 0.25}})


@pytest.mark.parametrize("given", ["balanced", {"c": 5.0, "a": 0.5}])
def test_class_weights_give_scikit_learns_optimum(tmp_path, given):
    rig = classes_rig(tmp_path, noise=1)
    keys = {"compile": {"l2": 0.01}, "fit": {"class_weight": given}}
    (run,) = rig.train([config("LBFGS", model=LINEAR, **keys)], 3)
    rows = whole(rig)
    labels = np.array(["a", "b", "c"])[rows.targets[:, 0].long()]
    oracle = LogisticRegression(C=1 / (0.02 * len(labels)), class_weight=given, tol=1e-8)
    oracle.fit(rows.numbers.double(), labels)
    np.testing.assert_allclose(rig.weights(run)["output.weight"], oracle.coef_, atol=5e-3)
    unweighted = metrics.log_loss(labels, oracle.predict_proba(rows.numbers.double()))
    assert run.state.kept.training["loss"] == pytest.approx(unweighted, abs=2e-3)


def classes(*labels):
    return Encoder("classification", (), (Target("y", "class", labels=labels),))


def test_a_class_is_named_by_label_or_where_that_is_plain_by_place():
    assert class_weights({"1": 3}, classes("1", "2", "3")) == [3, 1, 1]
    assert class_weights({"1": 3}, classes("ham", "spam")) == [1, 3]
    assert class_weights({"0": 2, "1": 3}, classes("1", "2")) == [2, 3]
    with pytest.raises(InvalidParameter, match="'0', and there is no such class"):
        class_weights({"0": 2, "1": 3}, classes("1", "2", "3"))


def test_a_balanced_draw_evens_out_the_classes():
    labels = np.repeat([0, 2, 3], [9000, 900, 100])
    drawn = balanced_draw(
        np.random.default_rng(0), np.arange(10_000), torch.tensor(labels)[:, None]
    )
    np.testing.assert_allclose(np.bincount(labels[drawn]), [3333, 0, 3333, 3333], atol=150)


def test_balanced_sampling_takes_the_prior_out_of_a_model(tmp_path):
    x = np.random.default_rng(0).normal(size=(1000, 1))
    rig = Rig(tmp_path, {"x": x}, {"y": ["rare" if i % 10 == 0 else "usual" for i in range(1000)]})
    for balanced, share in ((False, 0.1), (True, 0.5)):
        keys = {"compile": {"lr_schedule": "cosine"}, "fit": {"balanced_sampling": balanced}}
        (run,) = rig.train([config("SGD", lr=0.2, model=LINEAR, **keys)], 4)
        assert rig.weights(run)["output.bias"].softmax(0)[0] == pytest.approx(share, abs=0.04)


def test_several_weighted_metrics_at_once(tmp_path):
    rig = classes_rig(tmp_path, noise=1, weights=WEIGHTS)
    names = ["accuracy", "balanced_accuracy", "f1_macro", "f1_weighted", "auc", "recall:b"]
    (run,) = rig.train([in_order(lr=0.05, compile={"metrics": names})], 2)
    rows = whole(rig, "held_out")
    chances = (
        StockLoop(rig, rig.weights(run)).net(rows.numbers).double().softmax(1).detach().numpy()
    )
    y, guess, by = rows.targets[:, 0].long(), chances.argmax(1), {"sample_weight": rows.weights}
    expected = {
        "loss": metrics.log_loss(y, chances, **by),
        "accuracy": metrics.accuracy_score(y, guess, **by),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, guess, **by),
        "f1_macro": metrics.f1_score(y, guess, average="macro", **by),
        "f1_weighted": metrics.f1_score(y, guess, average="weighted", **by),
        "auc": metrics.roc_auc_score(y, chances, multi_class="ovr", **by),
        "recall:b": metrics.recall_score(y, guess, average=None, **by)[1],
    }
    assert run.state.kept.validation == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("cap", "scored"), [(17, 17), (1, 1), (1000, 40)])
def test_the_cap_scores_that_many_rows_and_always_the_same(tmp_path, cap, scored):
    rig = classes_rig(tmp_path, shard_bytes=4000, frequency=1)
    assert len(rig.manifest.shards) == 4
    (run,) = rig.train([config("SGD", lr=0, model=SMALL, fit={"max_validation_rows": cap})], 2)
    assert np.sum(run.state.kept.confusion) == scored
    assert run.history[0].validation == run.history[1].validation
