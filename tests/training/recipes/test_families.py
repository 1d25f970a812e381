"""Recipes that mind a weight's shape, or rerun a step, on networks other than a plain mlp."""

import numpy as np
import pytest

from tests.support.training import Rig, config

RANDOM = np.random.default_rng(0)
IMAGES, SIGNALS = RANDOM.normal(size=(24, 4, 4, 3)), RANDOM.normal(size=(24, 16, 2))
FAMILIES = {
    "cnn": ({"x": IMAGES}, {"y": IMAGES.mean((1, 2, 3))}, {"width": 4, "depth": 0}),
    "signal_net": ({"x": SIGNALS}, {"y": SIGNALS.mean((1, 2))}, {"conv_width": 4, "ff_width": 8}),
    "seq_autoencoder": ({"x": SIGNALS + 3 * SIGNALS[:, :1]}, {}, {}),
}
OPTIMIZERS = {"Muon": {"lr": 0.01}, "Adafactor": {"lr": 0.02}, "LBFGS": {"max_iter": 2}}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_learns(tmp_path, family, optimizer):
    features, targets, model = FAMILIES[family]
    rig = Rig(tmp_path, features, targets, family=family, task=None if targets else "embedding")
    keys = {"model": model, "compile": {"l2": 1e-5, "ema_decay": 0.1}, "fit": {"mini_epochs": 1}}
    (run,) = rig.train([config(optimizer, **OPTIMIZERS[optimizer], **keys)], 8)
    losses = [evaluation.training["loss"] for evaluation in run.history]
    assert len(losses) == 8 and losses[-1] < losses[0]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_model_that_is_fitted_in_closed_form_is_unharmed(tmp_path, optimizer):
    rig, model = Rig(tmp_path, *FAMILIES["signal_net"][:2], family="signal_net"), {"preset": "bank"}
    keys = {"compile": {"l1": 1, "ema_decay": 0.5}, "fit": {"min_movement": 0}}
    (plain,) = rig.train([config(model=model)], 1)
    (run,) = rig.train([config(optimizer, model=model, **keys)], 5)
    assert (run.state.outcome, run.state.kept.validation) == (
        "stopped",
        plain.state.kept.validation,
    )
