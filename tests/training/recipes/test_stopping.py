"""Mini-epochs, early stopping, the best weights, convergence and restarts."""

import math
from dataclasses import replace

import pytest
import torch

from tests.support.recipes import LINEAR, SMALL, classes_rig, numbers_rig
from tests.support.training import config


@pytest.fixture
def rig(tmp_path):
    """So noisy that a network soon overfits."""
    return classes_rig(tmp_path, noise=2, frequency=1)


def overfitting(**fit):
    return config(lr=0.01, compile={"metrics": ["accuracy"]}, fit=fit)


def keras_stop(values, patience, min_delta=0.0, start=0):
    """The number of epochs after which Keras's EarlyStopping ends a run with these values."""
    best, wait = math.inf, 0
    for epoch, value in list(enumerate(values, start=1))[start:]:
        best, wait = (value, 0) if value < best - min_delta else (best, wait + 1)
        if wait >= patience:
            return epoch
    raise AssertionError("it would never stop")


def test_mini_epochs_score_more_often_and_train_the_same(tmp_path):
    rig = classes_rig(tmp_path, shard_bytes=4000)
    fit = {"batch_size": 8, "epochs": 2}
    (plain,), (cut,) = (
        rig.train([config(model=SMALL, fit=fit | more)], 2) for more in ({}, {"mini_epochs": 3})
    )
    torch.testing.assert_close(rig.weights(cut), rig.weights(plain), rtol=0, atol=0)
    assert [e.epoch for e in cut.history] == pytest.approx([n / 3 for n in range(1, 13)], abs=0.05)
    assert [e.validation for e in cut.history if e.listed] == [e.validation for e in plain.history]


def test_there_are_no_more_mini_epochs_than_steps(rig):
    (run,) = rig.train([config(model=SMALL, fit={"mini_epochs": 1000})], 1)
    assert [e.epoch for e in run.history] == [0.2, 0.4, 0.6, 0.8, 1.0]


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        ({"patience": 3}, lambda e: e.validation["loss"]),
        ({"patience": 2, "start_epoch": 9}, lambda e: e.validation["loss"]),
        ({"patience": 4, "monitor": "val_accuracy"}, lambda e: -e.validation["accuracy"]),
        (
            {"patience": 1, "monitor": "training_loss", "min_delta": 0.05},
            lambda e: e.training["loss"],
        ),
    ],
)
def test_early_stopping_ends_where_keras_would(rig, keys, value):
    (free,), (stopped,) = (rig.train([overfitting(**fit)], 20) for fit in ({}, keys))
    rule = keys["patience"], keys.get("min_delta", 0), keys.get("start_epoch", 0)
    epochs = keras_stop(list(map(value, free.history)), *rule)
    assert (stopped.state.outcome, len(stopped.history)) == ("stopped", epochs)
    assert stopped.state.kept.validation == free.history[epochs - 1].validation


@pytest.mark.parametrize(("monitor", "pick"), [("loss", min), ("f1:c", max)])
def test_the_best_weights_are_stored_with_their_scores(rig, monitor, pick):
    (run,) = rig.train([overfitting(restore_best=True, monitor=monitor, start_epoch=1)], 15)
    best = pick(run.history[1:], key=lambda e: e.validation[monitor])
    assert best.clock < 15
    assert replace(run.state.kept, confusion=None) == best
    (shorter,) = rig.train([overfitting()], best.clock)
    torch.testing.assert_close(rig.weights(run), rig.weights(shorter), rtol=0, atol=0)


def test_a_refit_runs_its_full_length(rig):
    (run,) = rig.start([overfitting(patience=1, min_delta=10, restore_best=True)], 5)
    run.job = replace(run.job, split=None)
    rig.advance([run], 5)
    assert (run.state.outcome, run.state.kept.clock) == (None, 5)


def test_training_stops_when_the_weights_stop_moving(tmp_path):
    rig, fit = numbers_rig(tmp_path), {"batch_size": 160}
    (run,) = rig.train([config("SGD", lr=0.2, model=LINEAR, fit=fit | {"min_movement": 1e-3})], 200)
    assert run.state.outcome == "stopped"
    last = run.state.kept.clock
    before = [
        rig.weights(rig.train([config("SGD", lr=0.2, model=LINEAR, fit=fit)], n)[0])
        for n in (last - 2, last - 1, last)
    ]
    moves = [max((a[k] - b[k]).abs().max() for k in a) for a, b in (before[:2], before[1:])]
    assert moves[0] > 1e-3 >= moves[1]


def resilient(**compile):
    return config(
        lr=0.01, model=SMALL, compile=compile, fit={"restart_on_nan": True, "shuffle": False}
    )


@pytest.mark.parametrize("keys", [{}, {"ema_decay": 0.5}])
def test_a_restart_goes_on_from_the_best_weights_with_a_fresh_optimizer(tmp_path, poison, keys):
    rig = classes_rig(tmp_path)
    (best,) = rig.train([resilient(**keys)], 2)
    (anew,) = rig.start([resilient(**keys)], 2)
    anew.job = replace(anew.job, initial=best.state.weights)
    rig.advance([anew], 2)
    poison.add(12)  # in the third epoch
    (run,) = rig.train([resilient(**keys)], 5)
    assert run.state.outcome is None
    # A new average forgets where it began, and a restarted one has halved that ten times.
    tolerance = 1e-4 if keys else 0
    torch.testing.assert_close(rig.weights(run), rig.weights(anew), rtol=0, atol=tolerance)


def test_restarts_end_when_they_make_no_progress(tmp_path, poison):
    rig = classes_rig(tmp_path)
    poison.update({12, 22, 27})  # the fourth epoch is sound, the fifth and sixth are not
    (run,) = rig.train([resilient()], 50)
    assert (run.state.outcome, run.state.kept.clock, run.state.position.clock) == ("stopped", 4, 5)
    assert all(weight.isfinite().all() for weight in rig.weights(run).values())


def test_with_nothing_to_go_back_to_a_run_diverges(rig, poison):
    poison.add(2)
    assert rig.train([resilient()], 3)[0].state.outcome == "diverged"
