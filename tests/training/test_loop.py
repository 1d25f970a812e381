"""The promises of the training loop, on the CPU and, where there is one, on a GPU."""

import numpy as np
import pytest
import torch

from tests.support.devices import DEVICES
from tests.support.training import Rig, config

OPTIMIZERS = {
    "SGD": {"momentum": 0.9},
    "Adam": {},
    "AdamW": {},
    "RMSprop": {"momentum": 0.5},
}


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


def make_rig(folder, device, **options):
    x = np.random.default_rng(0).normal(size=(300, 6))
    labels = np.array(["a", "b", "c"])[x[:, :3].argmax(axis=1)]
    return Rig(folder, {"x": x}, {"y": labels}, device=device, **options)


@pytest.fixture
def rig(tmp_path, device):
    return make_rig(tmp_path, device)


def assert_same(left, right, device="cpu"):
    """Identical on the CPU; a GPU's kernels may sum in any order."""
    tolerance = {"rtol": 0, "atol": 0} if device == "cpu" else {"rtol": 1e-3, "atol": 1e-4}
    torch.testing.assert_close(left, right, **tolerance)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_one_then_three_iterations_equal_four(rig, device, optimizer):
    settings = {"model": {"dropout": 0.2}, "compile": {"lr_schedule": "one_cycle"}}
    configs = [config(optimizer, lr=0.01, **OPTIMIZERS[optimizer], **settings)]
    (whole,) = rig.train(configs, 4)
    (paused,) = rig.train(configs, 1, max_iterations=4)
    after_one = rig.weights(paused)
    rig.advance([paused], 3)
    assert_same(rig.weights(paused), rig.weights(whole), device)
    assert not torch.equal(after_one["output.weight"], rig.weights(whole)["output.weight"])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_stacked_member_matches_its_lone_training(rig, optimizer):
    configs = [
        config(
            optimizer, lr=lr, weight_decay=decay, model={"dropout": dropout},
            compile={"label_smoothing": dropout / 2},
            **{name: value * (1 - dropout) for name, value in OPTIMIZERS[optimizer].items()},
        )
        for lr, decay, dropout in [(0.001, 0, 0), (0.01, 0.1, 0.3), (0.003, 0.01, 0.1)]
    ]  # fmt: skip
    for key, stacked in enumerate(rig.train(configs, 2), start=1):
        (alone,) = rig.train([configs[key - 1]], 2, first_key=key)
        torch.testing.assert_close(rig.weights(stacked), rig.weights(alone), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_matches_a_stock_pytorch_loop(tmp_path, optimizer):
    rig = make_rig(tmp_path, "cpu")
    arguments = {"lr": 0.01, "weight_decay": 0.01, **OPTIMIZERS[optimizer]}
    settings = {"model": {"depth": 1, "width": 8}, "fit": {"shuffle": False}}
    initial = rig.weights(rig.train([config("SGD", lr=0, **settings)], 1)[0])
    (ours,) = rig.train([config(optimizer, **arguments, **settings)], 2)

    net = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    net.load_state_dict(dict(zip(net.state_dict(), initial.values(), strict=True)))
    stock, shard = (
        getattr(torch.optim, optimizer)(net.parameters(), **arguments),
        rig.dataset.shard(0),
    )
    for _ in range(2):
        for batch in shard.batches(shard.training(0), 32):
            stock.zero_grad()
            labels = batch.targets[:, 0].long()
            torch.nn.functional.cross_entropy(net(batch.numbers), labels).backward()
            stock.step()
    expected = list(net.state_dict().values())
    torch.testing.assert_close(list(rig.weights(ours).values()), expected, rtol=1e-3, atol=1e-4)


def test_a_nan_member_harms_no_other(rig):
    sound = config("SGD", lr=0.1)
    first, wild, last = rig.train([sound, config("SGD", lr=1e30), sound], 3)
    assert wild.state.outcome == "diverged"
    assert "NaN or infinite" in wild.state.error
    for key, run in ((1, first), (3, last)):
        (alone,) = rig.train([sound], 3, first_key=key)
        torch.testing.assert_close(rig.weights(run), rig.weights(alone), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("how", [{"hop": True}, {"seconds": 0}, {"park": True}])
def test_hopping_and_pausing_change_nothing(tmp_path, device, how):
    rig = make_rig(tmp_path, device, shard_bytes=6000, frequency=1)
    assert len(rig.manifest.shards) == 4
    configs = [
        config(lr=lr, model={"dropout": 0.1, "bins": 8}, fit={"epochs": 2}) for lr in (0.01, 0.001)
    ]
    for straight, broken in zip(rig.train(configs, 2), rig.train(configs, 2, **how), strict=True):
        assert_same(rig.weights(broken), rig.weights(straight), device)
        losses = [[e.validation["loss"] for e in run.history] for run in (broken, straight)]
        assert len(losses[0]) == 2
        assert_same(*losses, device)


def test_signals_streamed_from_disk_train_as_those_in_memory(tmp_path, device):
    random = np.random.default_rng(0)
    signals = [random.normal(row % 2, 1, (random.integers(40, 90), 2)) for row in range(20)]
    columns = {"signal": signals}, {"y": ["ab"[row % 2] for row in range(20)]}
    losses = []
    for cache in (0, 1 << 30):
        rig = Rig(tmp_path / str(cache), *columns, family="signal_net", device=device, cache=cache)
        losses.append(rig.train([config(fit={"batch_size": 4})], 2)[0].state.kept.training["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.mark.parametrize("amp", ["bfloat16", "float16"])
def test_mixed_precision_learns(rig, device, amp):
    if device.startswith("pretend"):
        pytest.skip("it has one precision")
    (full,) = rig.train([config(lr=0.01)], 3)
    mixed, _ = rig.train([config(lr=lr, compile={"amp": amp}) for lr in (0.01, 0.1)], 3)
    losses = [run.state.kept.training["loss"] for run in (mixed, full)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.2)
