"""The bank, as the closed-form learner solves it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.models.gaussian_process import regression
from pg_automl.models.signal_net.bank.views import Views
from pg_automl.training.loop import Loop, TimeSlice
from tests.support.training import Rig, config, tones

BANK = [config(model={"preset": "bank", "bank_filters": 16})]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"), *tones(150), family="signal_net", shard_bytes=20_000)
    assert len(rig.manifest.shards) == 4
    return rig


@pytest.fixture(scope="module")
def straight(rig):
    return rig.train(BANK, 2)[0]


@pytest.fixture
def described(monkeypatch):
    """The size of each group of signals that is described."""
    sizes, forward = [], Views.forward
    monkeypatch.setattr(Views, "forward", lambda v, s: sizes.append(len(s.sizes)) or forward(v, s))
    return sizes


@pytest.fixture
def regressed(monkeypatch):
    """The number of rows in each regression."""
    sizes, ridge = [], regression.ridge
    monkeypatch.setattr(
        regression, "ridge", lambda k, *rest: sizes.append(len(k)) or ridge(k, *rest)
    )
    return sizes


def test_the_bank_learns_from_every_shard(rig, straight, regressed):
    rig.train(BANK, 1)
    assert set(regressed) == {sum(shard.training(0) for shard in rig.manifest.shards)} == {120}
    assert straight.state.kept.validation["loss"] < 0.1


@pytest.mark.parametrize("how", [{"hop": True, "seconds": 0}, {"park": True}])
def test_hopping_and_parking_change_nothing(rig, straight, how):
    (broken,) = rig.train(BANK, 2, **how)
    torch.testing.assert_close(rig.weights(broken), rig.weights(straight), rtol=0, atol=0)
    torch.testing.assert_close(rig.held_out(broken), rig.held_out(straight), rtol=0, atol=0)


def test_later_rounds_cost_nothing(rig, straight, described):
    (run,) = rig.train(BANK, 1, max_iterations=2)
    described.clear()
    rig.advance([run], 1)
    assert described == []
    assert replace(run.state.kept, seconds=0) == replace(straight.state.kept, seconds=0)
    torch.testing.assert_close(rig.held_out(run), rig.held_out(straight), rtol=0, atol=0)


def test_a_halted_bank_finishes_from_the_rows_that_it_has_described(
    rig, straight, described, regressed, monkeypatch
):
    monkeypatch.setattr("pg_automl.training.loop._OVERRUN_SECONDS", -1)
    (run,) = rig.start(BANK, 2)
    time_slice = TimeSlice((replace(run.job, stop=2),), range(4), 0, name="bank")
    loop = Loop(rig.plan, rig.dataset, time_slice, lambda: False)
    result = loop.run()
    while sum(described) < 50:
        result = loop.resume(time_slice)
    seen = sum(described)
    while result.parked:
        result = loop.resume(replace(time_slice, scoring_from=0))
    run.job = replace(run.job, state=result.updates[0].state)
    assert set(regressed) == {seen} and seen < 120
    assert run.state.kept.validation["loss"] < 0.3


def test_class_weights_count(tmp_path):
    features, _ = tones(80)
    labels = np.random.default_rng(0).choice(["a", "b"], 80)
    rig = Rig(tmp_path, features, {"y": labels}, family="signal_net")
    weighted = replace(BANK[0], fit={"class_weight": {"a": 1, "b": 20}})
    plain, heavy = (rig.held_out(rig.train([each], 1)[0]) for each in (BANK[0], weighted))
    assert heavy["predictions"][:, 1].mean() > plain["predictions"][:, 1].mean() + 0.1
