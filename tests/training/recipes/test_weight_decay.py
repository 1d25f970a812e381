"""`weight_decay` is decoupled in a Keras model, and has torch's meaning in our families."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.common.families import KERAS
from pg_automl.hyperparameters.config import Architecture
from tests.support.madlib import dense
from tests.support.recipes import StockLoop, classes_rig, in_order
from tests.support.training import Rig, config

LR, DECAY = 0.1, 0.5


@pytest.fixture
def rig(tmp_path):
    x = np.random.default_rng(0).normal(size=(40, 4))
    rig = Rig(tmp_path, {"x": x}, {"y": np.where(x[:, 0] > 0, "a", "b")}, family=KERAS)
    rig.plan = replace(rig.plan, architectures=(Architecture(KERAS, None, json.loads(dense(2))),))
    return rig


def kernel_after_one_step(rig, name, **arguments):
    (run,) = rig.train([config(name, fit={"batch_size": 64}, **arguments)], 1)
    return rig.weights(run)["graph.layers.0.kernel"]


def shrinkage(rig, name):
    """What the decay added to the first step, and the weights before that step."""
    decayed = kernel_after_one_step(rig, name, lr=LR, weight_decay=DECAY)
    plain = kernel_after_one_step(rig, name, lr=LR)
    return decayed - plain, kernel_after_one_step(rig, "SGD", lr=0)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta"]
)
def test_a_keras_model_shrinks_its_weights_whatever_the_optimizer(rig, name):
    change, before = shrinkage(rig, name)
    torch.testing.assert_close(change, -LR * DECAY * before)


@pytest.mark.parametrize(
    ("name", "arguments"), [("RMSprop", {}), ("NAdam", {"decoupled_weight_decay": True})]
)
def test_our_families_decay_as_torch_does(tmp_path, name, arguments):
    rig, arguments = classes_rig(tmp_path), arguments | {"lr": 0.01, "weight_decay": DECAY}
    stock = StockLoop(rig)
    (ours,) = rig.train([in_order(name, **arguments)], 1)
    stock.train([getattr(torch.optim, name)(stock.net.parameters(), **arguments)], 1)
    stock.assert_matches(ours)
