import math
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from pg_automl.common.errors import LimitExceeded
from pg_automl.common.schema import Head
from pg_automl.models.batch import Batch
from pg_automl.models.gaussian_process import regression
from pg_automl.models.signal_net.bank import network as bank
from tests.support.signals import ByRange, batch_of, build, padded, schema_of
from tests.support.solving import finished, solve

BANK = {"preset": "bank", "bank_filters": 64, "bank_places": 64}
HEADS = (Head("pitch", "class", 3), Head("loudness", "number"), Head("scalar", "number"))


def tones(rows, seed):
    """Noisy tones. The targets are their pitch, their loudness and a function of the scalars."""
    torch.manual_seed(seed)
    pitch, loudness = torch.arange(rows) % 3, torch.randn(rows)
    numbers, categories = torch.randn(rows, 2), torch.randint(3, (rows, 1))
    signals = []
    for row in range(rows):
        time = torch.arange(int(torch.randint(60, 200, ())))[:, None]
        tone = torch.sin(time * (0.3 + 0.3 * pitch[row]) + 7 * torch.rand(3))
        signals.append((tone + 0.3 * torch.randn_like(tone)) * (loudness[row] / 2).exp())
    targets = torch.stack([pitch, loudness, numbers[:, 0] * (categories[:, 0] - 1)], dim=1)
    return Batch(numbers, categories, padded(signals), targets=targets)


def fitted(batch, heads=HEADS):
    network = build(BANK, schema_of(batch.signal.sizes, heads))
    solve(network, batch)
    return network.eval()


@pytest.mark.parametrize("anchors", [1024, 100])
def test_each_head_finds_what_bears_on_it(monkeypatch, anchors):
    monkeypatch.setattr(bank, "_MOST_ANCHORS", anchors)
    train, test = tones(150, 0), tones(60, 1)
    train.targets[::7, 0] = train.targets[1::7, 1] = math.nan
    outputs = fitted(train)(test)
    assert functional.cross_entropy(outputs[:, :3], test.targets[:, 0].long()) < 0.1
    assert ((outputs[:, 3:] - test.targets[:, 1:]).square().mean(0) < 0.1).all()


def test_noise_gets_no_confidence():
    train, test = tones(150, 0), tones(60, 1)
    train.targets = torch.randint(3, (150, 1)).float()
    assert fitted(train, HEADS[:1])(test).softmax(1).amax(1).mean() < 0.5


def test_rows_of_no_weight_teach_nothing():
    train, test = tones(90, 0), tones(60, 1)
    train.weights = (torch.arange(90) < 30).float()
    train.targets[30:, 0] = (train.targets[30:, 0] + 1) % 3
    assert (fitted(train)(test)[:, :3].argmax(1) == test.targets[:, 0]).all()


def test_the_state_is_the_model_and_a_row_stands_alone():
    train, lengths = tones(40, 0), [700, 1, 8, 333]
    network = fitted(train)
    restored = build(BANK, network.schema, seed=5)
    restored.load_state_dict(network.state_dict())
    together = network(batch_of(lengths))
    for row in range(len(lengths)):
        alone = batch_of(lengths, [row])
        alone = replace(alone, signal=ByRange(alone.signal))
        torch.testing.assert_close(restored(alone)[0], together[row], atol=2e-3, rtol=0)


@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [8, 8, 8], [2, 3000, 2]])
@pytest.mark.parametrize("flat", [False, True])
def test_the_least_data_gives_finite_answers(lengths, flat):
    batch = batch_of(lengths)
    if flat:
        batch.signal = padded([torch.zeros(length, 3) for length in lengths])
    batch.targets = torch.zeros(len(lengths), 3)
    batch.targets[:, 1], batch.targets[0, 0] = math.nan, 1
    assert fitted(batch)(batch_of([5, 50])).isfinite().all()


def test_left_out_scores_are_those_of_fits_without_the_row():
    torch.manual_seed(0)
    points, targets, weights = torch.randn(12, 4), torch.randn(12, 2), torch.rand(12) + 0.5
    likeness = regression.kernel(points, points, torch.full((4,), 0.2))
    left_out = finished(regression.ridge(likeness, likeness, targets, weights, 0.1)).left_out
    fit = finished(regression.ridge(likeness[1:], likeness, targets[1:], weights[1:], 0.1))
    torch.testing.assert_close(left_out[0], likeness[0] @ fit.coefficients + fit.intercept)


def test_a_signal_too_long_to_take_whole_is_refused():
    with pytest.raises(LimitExceeded, match="6000000 readings"):
        build(BANK, schema_of([6_000_000]))
