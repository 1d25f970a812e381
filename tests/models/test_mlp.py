from dataclasses import replace

import pytest
import torch
from torch import nn

from pg_automl.common.errors import InvalidParameter
from pg_automl.common.schema import Head, Schema, SignalShape
from pg_automl.hyperparameters import grids
from pg_automl.models.family import PORTFOLIO_ITERATIONS
from pg_automl.models.registry import family_named
from tests.support.families import build, first_row, random_batch

MLP = family_named("mlp")
DIGITS = Schema(1400, (Head("digit", "class", 10),), numbers=64)
MIXED = Schema(500, (Head("a", "number"), Head("b", "number", 2)), 5, (4, 9))
PLAIN = {"depth": 2, "width": 64, "activation": "relu", "dropout": 0, "norm": "none"}
MODERN = {"periodic": 3, "scale_rate": 4, "bins": 8, "init": "he", "sliding_dropout": True}


def stacked(networks, params, schema):
    weights = {
        name: torch.stack([each.get_parameter(name) for each in networks]).detach().requires_grad_()
        for name, _ in networks[0].named_parameters()
    }
    return MLP.stack_type(MLP.resolve(params), schema)(networks, weights)


def initialise(network, schema):
    batch = random_batch(schema, 200)
    batch.targets = batch.numbers[:, :3]
    list(network.initialise(lambda: [batch]))


def test_the_plain_form_is_the_textbook_network():
    network = build("mlp", DIGITS, **PLAIN)
    torch.manual_seed(0)
    textbook = nn.Sequential(
        nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
    )
    batch = random_batch(DIGITS, 32)
    assert torch.equal(network(batch), textbook(batch.numbers))
    assert len(network.state_dict()) == len(textbook.state_dict())


@pytest.mark.parametrize("rows", [100, 1400, 50_000])
def test_pinning_the_five_main_keys_leaves_no_other_model_key(rows):
    arms = MLP.space(replace(DIGITS, rows=rows), {key: [value] for key, value in PLAIN.items()})
    assert all(set(arm.model) <= set(PLAIN) for arm in arms)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"depth": 0},
        {"depth": 3, "norm": "layer", "activation": "gelu"},
        {"bins": 16},
        {"activation": "prelu"},
        {"activation": "pbessel"},
        {"activation": "softexp"},
        MODERN,
    ],
    ids=str,
)
@pytest.mark.parametrize("training", [True, False])
def test_a_stacked_member_matches_its_lone_pass(params, training):
    networks = [
        build("mlp", MIXED, seed, **params, dropout=rate).train(training)
        for seed, rate in enumerate([0.0, 0.2, 0.6])
    ]
    with torch.no_grad():
        for network in networks:
            initialise(network, MIXED)
            for weight in network.parameters():
                weight += 0.05 * torch.randn_like(weight)
    stack, batch = stacked(networks, params, MIXED), random_batch(MIXED, 7)
    torch.manual_seed(9)
    together = stack(batch)
    together.square().sum().backward()
    for index, network in enumerate(networks):
        torch.manual_seed(9)
        alone = network(batch)
        alone.square().sum().backward()
        torch.testing.assert_close(together[index], alone)
        for name, weight in network.named_parameters():
            torch.testing.assert_close(
                stack.weights[name].grad[index], weight.grad, rtol=1e-4, atol=1e-4
            )


def test_networks_of_several_shapes_predict_jointly_as_they_do_alone():
    shapes = [
        MODERN,
        {"width": 8, "activation": "rrelu"},
        {"norm": "batch"},
        {"activation": "prelu"},
    ]
    networks = [
        build("mlp", MIXED, seed, **params, dropout=seed / 20).eval().requires_grad_(False)
        for seed, params in enumerate([*shapes, *shapes, {"depth": 0}])
    ]
    for network in networks:
        initialise(network, MIXED)
        network.output.weight.normal_()
    batch = random_batch(MIXED, 7)
    alone = torch.stack([network(batch) for network in networks])
    torch.testing.assert_close(MLP.joint(networks)(batch), alone)


def test_sliding_dropout_drops_other_units_of_each_row_at_the_rate_asked():
    network = build("mlp", MIXED, width=4000, sliding_dropout=True)
    factors = network.kept(random_batch(MIXED, 5), 0.25)
    assert factors.shape == (4000, 5)
    assert factors.unique().tolist() == pytest.approx([0, 4 / 3])
    assert factors.mean(0).tolist() == pytest.approx([1] * 5, abs=0.05)
    assert (factors.T.corrcoef() - torch.eye(5)).abs().max() < 0.1


def test_a_member_gone_to_nan_harms_no_other():
    networks = [build("mlp", MIXED, seed, norm="layer") for seed in range(2)]
    with torch.no_grad():
        networks[0].hidden[0].weight.fill_(torch.nan)
    stack = stacked(networks, {"norm": "layer"}, MIXED)
    outputs = stack(random_batch(MIXED, 4))
    outputs.sum().backward()
    assert outputs[0].isnan().all() and outputs[1].isfinite().all()
    assert all(weight.grad[1].isfinite().all() for weight in stack.weights.values())


@pytest.mark.parametrize("params", [{"norm": "batch"}, {"activation": "rrelu"}], ids=str)
def test_what_cannot_be_stacked_trains_alone_even_on_one_row(params):
    assert MLP.stack_type(MLP.resolve(params), MIXED) is None
    assert build("mlp", MIXED, **params)(random_batch(MIXED, 1)).isfinite().all()


@pytest.mark.parametrize(
    "schema",
    [
        MIXED,
        replace(MIXED, numbers=0),
        replace(MIXED, image=(3, 4, 5)),
        replace(DIGITS, numbers=0, tensors=((4, 4, 2), (3,))),
    ],
    ids=["mixed", "categories", "image", "packed"],
)
def test_a_row_is_predicted_the_same_in_any_batch(schema):
    network = build("mlp", schema, norm="batch", dropout=0.5).eval()
    batch = random_batch(schema, 6)
    assert network(batch).shape == (6, schema.outputs)
    torch.testing.assert_close(network(batch)[:1], network(first_row(batch)))
    with torch.device("meta"):
        assert build("mlp", schema).output.weight.is_meta


def test_a_signal_is_refused_with_the_family_that_reads_it():
    with pytest.raises(InvalidParameter, match="signal") as caught:
        MLP.check(replace(MIXED, signal=SignalShape(3, 10, 20, 30)))
    assert "signal_net" in caught.value.hint


def test_a_misspelt_key_gets_the_nearest():
    assert MLP.parameter("Dropout").per_member
    with pytest.raises(InvalidParameter, match="widht") as caught:
        MLP.parameter("widht")
    assert "width" in caught.value.hint


@pytest.mark.parametrize(("rows", "epochs"), [(1, 72), (1000, 45), (10_000, 18), (10**8, 0.015)])
def test_the_portfolio_is_single_configurations_sized_to_the_rows(rows, epochs):
    entries = MLP.portfolio(replace(MIXED, rows=rows))
    assert len(entries) == 4
    for entry in entries:
        (arm,) = grids.arms(grids.Grids(), entry, None, lambda key: (key, MLP.parameter(key)))
        assert arm.at(0) == arm.at(1)
        fit = arm.at(0).settings()
        seen = fit["epochs"] * ((fit["steps_per_epoch"] or 0) * fit["batch_size"] or rows)
        assert PORTFOLIO_ITERATIONS * seen / rows == pytest.approx(epochs, rel=0.01)
    assert not MLP.portfolio(replace(MIXED, image=(1, 8, 8)))
