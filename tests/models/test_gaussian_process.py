from dataclasses import replace

import numpy as np
import pytest
import torch

from pg_automl.common.errors import InvalidParameter
from pg_automl.models.registry import family_named
from tests.support.families import solved, table

NAME = "gaussian_process"
PROCESS = family_named(NAME)
RANDOM = np.random.default_rng(0)
X, CODES = RANDOM.uniform(-1, 1, (300, 8)), RANDOM.integers(1, 3, (300, 1))
Y = np.sin(3 * X[:, 0]) * np.where(CODES[:, 0] == 1, 1, -1)
OLD, NEW = slice(200), slice(200, None)


@pytest.mark.parametrize("anchors", [1024, 100])
def test_it_finds_the_two_columns_that_matter_for_targets_with_gaps(anchors):
    gappy = np.where(X[:, 7] > 0.5, np.nan, -Y)
    schema, batch = table(X[OLD], np.c_[Y, gappy][OLD], CODES[OLD])
    found = solved(NAME, schema, batch, anchors=anchors)(table(X[NEW], Y[NEW], CODES[NEW])[1])
    assert np.abs(found.numpy() - np.c_[Y, -Y][NEW]).mean(0).max() < 0.06


def test_classes_get_confident_odds_and_weights_move_them():
    schema, batch = table(X[OLD, :2], Y[OLD] > 0, CODES[OLD], classes=2)
    new = table(X[NEW, :2], Y[NEW] > 0, CODES[NEW], classes=2)[1]
    chances = solved(NAME, schema, batch)(new).softmax(1)
    assert chances.gather(1, new.targets.long()).log().mean() > -0.15
    schema, noise = table(np.zeros((200, 0)), X[OLD, 7] > 0, CODES[OLD], classes=2)
    chances = solved(NAME, schema, noise, class_weights=[1, 4])(noise).softmax(1)
    assert chances[:, 1].mean().item() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("rows", [1, 20])
def test_inputs_that_never_vary_give_the_mean(rows):
    schema, batch = table(np.ones((rows, 2)), Y[:rows])
    assert solved(NAME, schema, batch)(batch)[0].item() == pytest.approx(Y[:rows].mean(), abs=1e-4)


def test_several_predict_jointly_as_they_do_alone():
    networks = [
        solved(NAME, *table(X[fold::6], Y[fold::6], CODES[fold::6]), anchors=anchors)
        for fold, anchors in enumerate([20, 30, 20])
    ]
    batch = table(X, Y, CODES)[1]
    alone = torch.stack([network(batch) for network in networks])
    torch.testing.assert_close(PROCESS.joint(networks)(batch), alone)


def test_it_keeps_to_small_tables():
    schema = table(X, Y)[0]
    assert PROCESS.portfolio(schema) and not PROCESS.portfolio(replace(schema, rows=10_000))
    with pytest.raises(InvalidParameter, match="at most 512 numbers"):
        PROCESS.check(replace(schema, numbers=600))
