"""Boosted and averaged trees, through the real loop."""

import numpy as np
import pytest
import torch

from pg_automl.common.errors import Corrupt, InvalidParameter
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.hyperparameters.config import Config
from pg_automl.hyperparameters.grids import Grids, arms, lookup
from pg_automl.models import blobs
from pg_automl.models.batch import Batch, PaddedSignals
from pg_automl.models.intervals.features import IntervalFeatures
from pg_automl.models.registry import family_named
from pg_automl.models.trees import sizes
from tests.support.training import Rig, tones

RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.uniform(-1, 1, (3, 900))
SHOP = RANDOM.integers(40, size=900)
FEATURES = {"a": A, "b": B, "shop": [f"shop {shop}" for shop in SHOP]}
SUM = A + (SHOP % 2) * (B > 0)
RANDOMISED = {
    "num_boost_round": 25, "bagging_fraction": 0.7, "feature_fraction": 0.8, "extra_trees": True,
    "early_stopping_rounds": 0,
}  # fmt: skip


def named(classes):
    return [f"class {int(index)}" for index in classes]


def trained(folder, targets, model=None, compile=None, fit=None, features=FEATURES, **options):
    rig = Rig(folder, features, targets, **{"family": "trees", **options})
    (run,) = rig.train([Config(None, model or {}, compile or {}, fit or {})], 4)
    return rig, run


def predictions(rig, run):
    """For the held-out rows, in the targets' own units."""
    return rig.held_out(run)["predictions"].numpy()


def assert_same(first, second):
    assert first.keys() == second.keys()
    assert all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("targets", "metric", "least"),
    [
        ({"y": named(SUM > 0.3)}, "accuracy", 0.92),
        ({"y": named(np.digitize(SUM, [0, 0.7]))}, "accuracy", 0.88),
        ({"y": 1e6 + SUM}, "r2", 0.92),
        ({"y": np.where(NOISE > 0, SUM, np.nan), "z": np.column_stack([A, B * B])}, "r2", 0.93),
    ],
    ids=["two classes", "three classes", "a number", "several targets with NULLs"],
)
def test_trees_learn(tmp_path, targets, metric, least):
    _, run = trained(tmp_path, targets, objective=metric)
    assert run.state.kept.validation[metric] > least


@pytest.mark.parametrize(
    ("family", "data", "model"),
    [
        ("trees", (FEATURES, {"y": named(np.digitize(SUM + NOISE, [0, 0.7]))}), RANDOMISED),
        ("trees", (FEATURES, {"y": SUM + NOISE}), {"num_boost_round": 25, "learning_rate": 0.2}),
        ("intervals", tones(60), {"n_estimators": 3}),
    ],
    ids=["randomised", "stopping early", "intervals"],
)
def test_a_run_cut_anywhere_gives_the_same_trees(tmp_path, family, data, model):
    rig = Rig(tmp_path, *data, family=family, shard_bytes=10_000)
    configs = [Config(None, model)]
    (whole,) = rig.train(configs, 4)
    (cut,) = rig.train(configs, 1, max_iterations=4, seconds=0, hop=True)
    rig.advance([cut], 3, seconds=0)
    (parked,) = rig.train(configs, 4, park=True)
    assert len(rig.weights(whole)["roots"]) >= 10
    for run in (cut, parked):
        assert_same(rig.weights(run), rig.weights(whole))
        assert run.state.kept.validation == whole.state.kept.validation


def test_a_converged_run_keeps_its_best_trees_and_reads_no_more(tmp_path, monkeypatch):
    rig = Rig(tmp_path, FEATURES, {"y": A + NOISE}, family="trees")
    (run,) = rig.train([Config(None, {"learning_rate": 0.3})], 2, max_iterations=9)
    before = rig.weights(run)
    assert 0 < len(before["roots"]) <= 30
    monkeypatch.setattr("pg_automl.training.learners.boosting.training_rows", None)
    rig.advance([run], 7)
    assert_same(rig.weights(run), before)


def test_a_run_on_every_row_stops_where_the_first_fold_does(tmp_path):
    rig = Rig(tmp_path, FEATURES, {"y": A + NOISE}, family="trees")
    configs = [Config(None, {"learning_rate": 0.05})]
    (held,), (whole,) = rig.train(configs, 5), rig.start(configs, 5)
    whole.job = type(whole.job)(**vars(whole.job) | {"split": None})
    rig.advance([whole], 5, seconds=0)
    assert len(rig.weights(whole)["roots"]) == len(rig.weights(held)["roots"]) < 200
    assert not torch.equal(rig.weights(whole)["base"], rig.weights(held)["base"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state["kept"][2].fill_(1),
        lambda state: state["kept"].pop(),
        lambda state: state["scores"]["training"].fill_(torch.nan),
        lambda state: state["scores"].update(training=torch.zeros(1, 3)),
        lambda state: state.pop("counts"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    rig = Rig(tmp_path, FEATURES, {"y": SUM}, family="trees")
    (run,) = rig.train([Config(None, {"num_boost_round": 5})], 1, max_iterations=2)
    path = rig.dataset.folder / run.state.checkpoint
    checkpoint = blobs.unpack("checkpoint", path.read_bytes())
    damage(checkpoint["boosted"][0])
    path.write_bytes(blobs.pack(checkpoint))
    with pytest.raises(Corrupt):
        rig.advance([run], 1)


@pytest.mark.parametrize("family", ["trees", "intervals"])
@pytest.mark.parametrize(
    ("weights", "fit", "share"),
    [(None, {}, 0.25), ([3, 1, 1, 1], {}, 0.5), (None, {"class_weight": {"rare": 9}}, 0.75)],
    ids=["plain", "row weights", "class weights"],
)
def test_weights_move_the_odds(tmp_path, family, weights, fit, share):
    labels = np.tile(["rare", "usual", "usual", "usual"], 100)
    features = {"x": np.arange(400) // 4 % 10}
    model = {}
    if family == "intervals":
        features, model = {"s": features["x"][:, None, None] * np.ones((9, 2))}, {"sharpness": 1}
    weights = weights and np.tile(weights, 100)
    rig, run = trained(
        tmp_path, {"y": labels}, model, fit=fit, features=features, family=family, weights=weights
    )
    assert predictions(rig, run)[:, 0].mean() == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    ("loss", "low", "high"),
    [("mse", 2.2, 3.2), ("poisson", 2.2, 3.2), ("huber", 2.2, 3.2), ("mae", 0.9, 1.2)],
)
def test_each_loss_finds_its_own_centre(tmp_path, loss, low, high):
    """Five rows in six are 1, and the rest 11; all are 20 more where `a` is positive."""
    amounts = 1 + 10.0 * (np.arange(900) % 6 == 0) + 20 * (A > 0)
    features = {"a": (A > 0) * 1.0, "id": np.arange(900) // 6}
    model = {"max_bin": 2, "early_stopping_rounds": 0}
    rig, run = trained(
        tmp_path, {"y": amounts}, model, {"loss": loss}, features=features, task="regression"
    )
    found = predictions(rig, run)
    assert low < found[found < 12].mean() < high
    assert low < found[found > 12].mean() - 20 < high


def test_rare_categories_do_not_tell_rows_their_own_targets(tmp_path):
    features = {"a": A, "customer": [f"customer {index // 3}" for index in range(900)]}
    model = {"early_stopping_rounds": 0, "num_boost_round": 10}
    rig, run = trained(tmp_path, {"y": A + NOISE}, model, features=features, objective="mse")
    assert rig.dataset.schema.categories
    assert run.state.kept.validation["mse"] < 1.3 * NOISE.var()


def test_a_sample_is_learnt_from_where_the_rows_are_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_ROWS", 30)
    rig, run = trained(
        tmp_path, {"y": A}, {"min_data_in_leaf": 1}, shard_bytes=10_000, objective="r2"
    )
    splits = rig.weights(run)["thresholds"][rig.weights(run)["features"] == 0]
    assert len(splits.unique()) <= 32
    assert run.state.kept.validation["r2"] > 0.8


def test_intervals_learn_classes_with_no_certain_or_impossible_one(tmp_path):
    features, targets = tones(100)
    rig, run = trained(
        tmp_path, targets, features=features, family="intervals", objective="accuracy"
    )
    assert run.state.kept.validation["accuracy"] == 1
    assert run.state.kept.validation["loss"] < 0.05
    assert predictions(rig, run).min() > 0


def test_intervals_learn_numbers_with_nulls_from_signals_and_columns(tmp_path):
    signals = A[:200, None, None] + 0.1 * RANDOM.normal(size=(200, 20, 2))
    targets = {"level": np.where(NOISE > 0, A + 5, np.nan)[:200], "other": B[:200]}
    features, model = {"signal": signals, "b": B[:200]}, {"max_features": 0.7, "interval_depth": 2}
    metrics = {"metrics": ["r2:level", "r2:other"]}
    _, run = trained(tmp_path, targets, model, metrics, features=features, family="intervals")
    assert min(run.state.kept.validation[name] for name in metrics["metrics"]) > 0.9


def test_a_signals_features_do_not_depend_on_its_batch(monkeypatch):
    features, lengths = IntervalFeatures(0, 2, 40, 6, 4), torch.tensor([1, 40, 13, 500])
    values = torch.randn(4, 500, 2, generator=torch.Generator().manual_seed(0))

    def of(rows, steps):
        signals = PaddedSignals(values[rows, :steps], lengths[rows])
        return features(Batch(torch.zeros(len(rows), 0), torch.zeros(len(rows), 0), signals))

    together = of([0, 1, 2, 3], 500)
    assert together.shape == (4, features.width)
    assert torch.equal(torch.cat([of([row], n) for row, n in enumerate(lengths)]), together)
    monkeypatch.setattr("pg_automl.models.intervals.features._PADDED_VALUES", 0)
    assert torch.equal(of([0, 1, 2, 3], 500), together)


@pytest.mark.parametrize("shape", [(1, 60_000), (1000, 60), (24, 51), (1, 1)])
def test_interval_features_are_bounded(shape):
    channels, length = shape
    schema = Schema(9, signal=SignalShape(channels, length, length, length))
    assert IntervalFeatures.within(schema, 6, 4, 5000).width <= 5000


CLASSES = (Head("y", "class", 3),)


@pytest.mark.parametrize(
    ("name", "schema", "reason"),
    [
        ("trees", Schema(9, embeds=True), "cannot learn an embedding"),
        ("trees", Schema(9, (Head("y", "class", 2000),)), "at most 100 classes"),
        ("trees", Schema(9, CLASSES, image=(1, 8, 8)), "cannot read an image"),
        ("intervals", Schema(9, CLASSES, numbers=1), "needs a signal"),
        (
            "intervals",
            Schema(9, CLASSES, signal=SignalShape(2, 9, 9, 10**7)),
            "values in any signal",
        ),
    ],
)
def test_a_family_says_why_it_stands_aside(name, schema, reason):
    family = family_named(name)
    assert not family.portfolio(schema)
    with pytest.raises(InvalidParameter, match=reason):
        family.check(schema)


@pytest.mark.parametrize("rows", [30, 1000, 30_000, 3_000_000])
@pytest.mark.parametrize("classes", [2, 50])
def test_every_configuration_of_a_portfolio_is_valid(rows, classes):
    family = family_named("trees")
    schema = Schema(rows, (Head("y", "class", classes),), 10, (3, 90))
    models = [family.resolve(grids.model) for grids in family.portfolio(schema)]
    assert 5 <= len(set(map(repr, models))) <= 8
    (wide,) = family.space(schema, {})
    assert arms(wide, Grids(), None, lookup("key", family.parameters))
