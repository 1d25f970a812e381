"""The hand-written backward pass of plain networks, against autograd."""

from unittest import mock

import numpy as np
import pytest
import torch

from pg_automl.models.mlp.stack import DERIVATIVES, PlainMlpStack
from tests.support.devices import DEVICES
from tests.support.training import Rig, config

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(100, 4))
FEATURES = {"x": X, "kind": RANDOM.choice(list("pqr"), 100), "side": RANDOM.choice(list("st"), 100)}
CLASSES = {"y": np.array(list("abc"))[X[:, :3].argmax(axis=1)]}
NUMBERS = {"y": X[:, 0] * X[:, 1]}
MODERN = {"periodic": 2, "scale_rate": 2, "bins": 4, "init": "he", "sliding_dropout": True}
CASES = {
    **{name: {"model": {"activation": name}} for name in DERIVATIVES},
    "no hidden layer": {"model": {"depth": 0}},
    "bins": {"model": {"bins": 8}},
    "modern": {"model": MODERN},
    "modern, with no hidden layer": {"model": MODERN | {"depth": 0}},
    "smoothing": {"compile": {"label_smoothing": 0.2, "loss_weights": [0.5]}},
    "class weights": {"fit": {"class_weight": {"a": 3.0}}},
    "penalty and clipping": {"compile": {"l2": 0.1, "clip_norm": 0.1}},
    "row weights": {"weights": RANDOM.random(100)},
    "regression": {"targets": NUMBERS},
    "weighted regression": {"targets": NUMBERS, "weights": RANDOM.random(100)},
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_it_trains_as_autograd_does(tmp_path, name, device):
    case = {"model": {}, "targets": CLASSES, "weights": None} | CASES[name]
    rig = Rig(tmp_path, FEATURES, case.pop("targets"), weights=case.pop("weights"), device=device)
    model = case.pop("model")
    configs = [config("SGD", lr=0.1, model=model | {"dropout": rate}, **case) for rate in (0, 0.3)]
    with mock.patch.object(
        PlainMlpStack, "differentiate", autospec=True, side_effect=PlainMlpStack.differentiate
    ) as by_hand:
        ours = list(map(rig.weights, rig.train(configs, 2)))
        steps = by_hand.call_count
        with mock.patch.dict(DERIVATIVES, clear=True):
            expected = list(map(rig.weights, rig.train(configs, 2)))
    assert by_hand.call_count == steps == 6
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
