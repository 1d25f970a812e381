"""The held-out predictions that are kept beside a run's weights."""

import numpy as np
import pytest
import torch

from pg_automl.scoring import metrics
from pg_automl.training import evaluation
from tests.support.recipes import SMALL, classes_rig
from tests.support.training import Rig, config

RECIPES = {
    "plain": {},
    "average": {"compile": {"ema_decay": 0.8}},
    "best": {"optimizer": "SGD", "lr": 8, "fit": {"restore_best": True}},
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    weights = np.arange(200) % 3 + 1.0
    return classes_rig(tmp_path_factory.mktemp("rig"), noise=2, shard_bytes=4500, weights=weights)


def log_loss(held_out):
    chances = held_out["predictions"].gather(1, held_out["targets"].long())[:, 0]
    weights = held_out["weights"].double()
    return float(-chances.log() @ weights / weights.sum())


def held_out_places(rig):
    shards = map(rig.dataset.shard, range(len(rig.manifest.shards)))
    return sorted(place for shard in shards for place in shard.places[shard.held_out(0)].tolist())


@pytest.mark.parametrize("recipe", RECIPES)
def test_they_are_those_of_the_kept_weights_however_the_run_was_broken(rig, recipe):
    assert len(rig.manifest.shards) == 4
    configs = [config(model=SMALL, **RECIPES[recipe])]
    (straight,), (broken,) = rig.train(configs, 7), rig.train(configs, 7, seconds=0, hop=True)
    held_out = rig.held_out(straight)
    assert held_out["places"].tolist() == held_out_places(rig)
    assert log_loss(held_out) == pytest.approx(straight.state.kept.validation["loss"], rel=1e-9)
    assert (straight.state.kept.clock < 7) == (recipe == "best")
    torch.testing.assert_close(rig.held_out(broken), held_out, rtol=0, atol=0)


def test_many_rows_give_one_sample_for_every_run(rig, monkeypatch):
    monkeypatch.setattr(evaluation, "HELD_OUT_ROWS", 15)
    configs = [config(model=SMALL), config(lr=0.1), config(fit={"max_validation_rows": 7})]
    first, second, capped = (
        rig.held_out(rig.train([each], 1, first_key=key)[0])["places"].tolist()
        for key, each in enumerate(configs)
    )
    assert len(first) == 15 and first == second
    assert set(capped) < set(first) < set(held_out_places(rig))


def test_with_nothing_held_out_they_are_of_training_rows_in_the_targets_units(tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 2))
    rig = Rig(tmp_path, {"x": x}, {"y": 1000 + x[:, 0]}, validation_split=0)
    held_out = rig.held_out(rig.train([config(model=SMALL)], 1)[0])
    assert held_out["places"].tolist() == list(range(50)) and held_out["weights"] is None
    assert (held_out["predictions"] - 1000).abs().max() < 5


def test_ranking_many_rows_takes_bounded_room_and_gives_the_same_areas(rig, monkeypatch):
    configs = [config(model=SMALL, compile={"metrics": ["auc", "average_precision"]})]
    exact = rig.train(configs, 1)[0].state.kept.training
    monkeypatch.setattr(metrics, "_RANKING_VALUES", 300)
    (run,) = rig.train(configs, 1, hop=True)
    assert run.state.kept.training == pytest.approx(exact, abs=1e-3)
    sums = {}
    for _ in range(100):
        metrics.merge(sums, {"ranking": [torch.rand(10, 5).double()]})
        assert sum(part.numel() for part in sums.get("ranking", ())) <= 300
