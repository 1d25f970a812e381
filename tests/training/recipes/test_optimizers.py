"""Optimizers, penalties, clipping, schedules and averaging, against torch and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso, Ridge
from torch.optim import lr_scheduler, swa_utils

from pg_automl.hyperparameters.optimizers import OPTIMIZERS
from tests.support.recipes import LINEAR, StockLoop, classes_rig, in_order, numbers_rig, whole
from tests.support.training import config

STEPS = 5  # in an epoch: 160 training rows, 32 at a time


@pytest.fixture
def rig(tmp_path):
    return classes_rig(tmp_path)


@pytest.fixture
def stock(rig):
    return StockLoop(rig)


def test_every_dense_torch_optimizer_is_offered():
    kinds = {name for name, kind in vars(torch.optim).items() if isinstance(kind, type)}
    assert set(OPTIMIZERS) == kinds - {"Optimizer", "SparseAdam"}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {"lr": 0.01, "amsgrad": True, "betas": [0.8, 0.9]}),
        ("Adam", {"lr": 0.01, "weight_decay": 0.5, "decoupled_weight_decay": True}),
        ("AdamW", {}),
        ("RMSprop", {"centered": True}),
        ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.1}),
        ("Adadelta", {"rho": 0.8}),
        ("Adamax", {}),
        ("NAdam", {"momentum_decay": 0.01}),
        ("RAdam", {"lr": 0.05}),
        ("ASGD", {"lr": 0.1, "lambd": 0.01}),
        ("Rprop", {"etas": [0.4, 1.1]}),
        ("Adafactor", {"lr": 0.05}),
    ],
)
def test_an_optimizer_steps_as_torchs(rig, stock, name, arguments):
    (ours,) = rig.train([in_order(name, **arguments)], 2)
    stock.train([getattr(torch.optim, name)(stock.net.parameters(), **arguments)], 2)
    stock.assert_matches(ours)


def test_muon_takes_the_matrices_and_adamw_the_rest(rig, stock):
    (ours,) = rig.train([in_order("Muon", lr=0.02)], 1)
    layers = stock.net[0], stock.net[2]
    muon = torch.optim.Muon([layer.weight for layer in layers], lr=0.02)
    stock.train(
        [muon, torch.optim.AdamW([layer.bias for layer in layers], 0.02, weight_decay=0)], 1
    )
    stock.assert_matches(ours, atol=2e-3)  # it orthogonalises in bfloat16


def test_keras_names_mean_torchs(rig, stock):
    (ours,) = rig.train([in_order("RMSprop", learning_rate=0.02, rho=0.8, epsilon=1e-3)], 1)
    stock.train([torch.optim.RMSprop(stock.net.parameters(), 0.02, alpha=0.8, eps=1e-3)], 1)
    stock.assert_matches(ours)


def linear_problem(folder):
    rig = numbers_rig(folder)
    rows = whole(rig)
    return rig, rows.numbers.double().numpy(), rows.targets[:, 0].double().numpy()


@pytest.mark.parametrize("l2", [0, 0.3])
def test_lbfgs_finds_the_ridge_optimum_in_one_full_batch_step(tmp_path, l2):
    rig, x, y = linear_problem(tmp_path)
    (run,) = rig.train([config("LBFGS", model=LINEAR, compile={"l2": l2})], 1)
    ridge, weights = Ridge(alpha=l2 * len(y)).fit(x, y), rig.weights(run)
    np.testing.assert_allclose(weights["output.weight"][0], ridge.coef_, atol=1e-3)
    np.testing.assert_allclose(weights["output.bias"][0], ridge.intercept_, atol=1e-3)
    scores = run.state.kept.training
    assert scores["loss"] == pytest.approx(np.mean((ridge.predict(x) - y) ** 2), rel=1e-2)
    assert scores.get("l2_penalty", 0) == pytest.approx(l2 * ridge.coef_ @ ridge.coef_, rel=1e-2)


def test_lbfgs_searches_its_line_unless_told_not_to(tmp_path):
    rig = numbers_rig(tmp_path)
    (searched,) = rig.train([config("LBFGS", model=LINEAR, lr=1000)], 1)
    (blind,) = rig.train([config("LBFGS", model=LINEAR, lr=1000, line_search_fn="none")], 1)
    assert searched.state.kept.training["loss"] < 0.1
    assert blind.state.outcome == "diverged"


def test_l1_finds_the_lasso_optimum(tmp_path):
    rig, x, y = linear_problem(tmp_path)
    settings = {"compile": {"l1": 0.2, "lr_schedule": "cosine"}, "fit": {"batch_size": 160}}
    (run,) = rig.train([config("SGD", lr=0.1, model=LINEAR, **settings)], 300)
    lasso = Lasso(alpha=0.1).fit(x, y)  # it halves the squared error
    assert np.count_nonzero(lasso.coef_) == 3
    np.testing.assert_allclose(rig.weights(run)["output.weight"][0], lasso.coef_, atol=2e-3)
    penalty = run.state.kept.training["l1_penalty"]
    assert penalty == pytest.approx(0.2 * np.abs(lasso.coef_).sum(), rel=1e-2)


@pytest.mark.parametrize(
    ("key", "clip"),
    [
        ("clip_norm", torch.nn.utils.clip_grad_norm_),
        ("clip_value", torch.nn.utils.clip_grad_value_),
    ],
)
def test_clipping(rig, stock, key, clip):
    (ours,) = rig.train([in_order("SGD", lr=0.5, compile={key: 0.02})], 2)
    parameters = list(stock.net.parameters())
    stock.train([torch.optim.SGD(parameters, 0.5)], 2, before_step=lambda: clip(parameters, 0.02))
    stock.assert_matches(ours)


def warmed(scheduler):
    """After one epoch of linear warm-up."""

    def make(sgd):
        warmup = lr_scheduler.LinearLR(sgd, 1 / STEPS, total_iters=STEPS - 1)
        return lr_scheduler.SequentialLR(sgd, [warmup, scheduler(sgd)], [STEPS])

    return make


@pytest.mark.parametrize(
    ("keys", "scheduler"),
    [
        (
            {"lr_schedule": "one_cycle"},
            lambda sgd: lr_scheduler.OneCycleLR(sgd, 0.5, 4 * STEPS, cycle_momentum=False),
        ),
        ({"lr_schedule": "cosine"}, lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 4 * STEPS)),
        (
            {"lr_schedule": "exponential", "decay_rate": 0.3, "decay_epochs": 2},
            lambda sgd: lr_scheduler.ExponentialLR(sgd, 0.3 ** (1 / (2 * STEPS))),
        ),
        (
            {"lr_schedule": "exponential", "decay_rate": 0.3, "staircase": True},
            lambda sgd: lr_scheduler.StepLR(sgd, STEPS, 0.3),
        ),
        (
            {"lr_schedule": "trapezoid", "warmup_epochs": 0},
            lambda sgd: lr_scheduler.LambdaLR(sgd, lambda t: np.interp(t, [10, 20], [1, 0])),
        ),
        ({"warmup_epochs": 1}, warmed(lambda sgd: lr_scheduler.ConstantLR(sgd, 1))),
        (
            {"lr_schedule": "cosine", "warmup_epochs": 1},
            warmed(lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, 3 * STEPS)),
        ),
        (
            {"lr_schedule": "exponential", "decay_rate": 0.5, "warmup_epochs": 1},
            warmed(lambda sgd: lr_scheduler.ExponentialLR(sgd, 0.5 ** (1 / STEPS))),
        ),
    ],
)
def test_a_schedule_follows_torchs(rig, stock, keys, scheduler):
    (ours,) = rig.train([in_order("SGD", lr=0.5, compile=keys)], 4)
    sgd = torch.optim.SGD(stock.net.parameters(), 0.5)
    stock.train([sgd], 4, after_step=scheduler(sgd).step)
    stock.assert_matches(ours)


def test_one_cycle_over_a_single_step_still_learns(rig):
    keys = {"compile": {"lr_schedule": "one_cycle"}, "fit": {"batch_size": 1000}}
    (moved,), (still,) = (rig.train([in_order("SGD", lr=lr, **keys)], 1) for lr in (0.5, 0))
    assert moved.state.kept.training["loss"] < still.state.kept.training["loss"] - 0.01


def test_plateau_follows_torchs(tmp_path):
    rig = classes_rig(tmp_path, noise=2)
    keys = {"lr_schedule": "plateau", "decay_rate": 0.5, "decay_epochs": 2}
    (ours,) = rig.train([in_order("SGD", lr=1, compile=keys, fit={"min_delta": 0.01})], 12)
    stock = StockLoop(rig)
    sgd = torch.optim.SGD(stock.net.parameters(), 1)
    plateau = lr_scheduler.ReduceLROnPlateau(sgd, "min", 0.5, 1, 0.01, "abs")
    for _ in range(12):
        stock.train([sgd], 1)
        plateau.step(stock.loss(whole(rig, "held_out")).item())
    assert sgd.param_groups[0]["lr"] <= 0.25
    stock.assert_matches(ours)


def test_the_moving_average_is_scored_and_stored_and_never_trained(tmp_path):
    rig = classes_rig(tmp_path, frequency=1)
    (ours,), stock = rig.train([in_order(lr=0.05, compile={"ema_decay": 0.9})], 3), StockLoop(rig)
    average = swa_utils.AveragedModel(stock.net, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
    adam = torch.optim.Adam(stock.net.parameters(), 0.05)
    stock.train([adam], 3, after_step=lambda: average.update_parameters(stock.net))
    stock.assert_matches(ours, average.module)
    stock.net = average.module
    expected = stock.loss(whole(rig, "held_out")).item()
    assert ours.state.kept.validation["loss"] == pytest.approx(expected, rel=1e-4)
